"""Judges the original module against the user's reference, which cannot be rerun in float64."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from relaywatch.data.dtypes import is_float, narrowest
from relaywatch.data.tensors import Array
from relaywatch.judge.distance import classes, distance, floor
from relaywatch.judge.rule import Evidence, Precision, Ruling, describe_class_change, rule
from relaywatch.results import FindingKind, Status


def rule_on_reference(
    original: Array, reference: Array, computed: str | None, evidence: Evidence
) -> Ruling:
    """Return the ruling on one output of the original.

    `evidence` is about the original. Masked elements of `reference` are not compared.
    """
    masked = np.ma.getmaskarray(reference)
    reference = np.ma.getdata(reference)
    if original.shape != reference.shape:
        note = f"has shape {list(original.shape)}, and the reference {list(reference.shape)}"
        return Ruling(Status.DRIFT, note=note, kind=FindingKind.WRONG_SHAPE)
    if original.dtype == bool:
        reference = reference.astype(bool)
    undefined = evidence.undefined()
    defined = ~masked if undefined is None else ~masked & ~undefined
    flipped = defined & (classes(original) != classes(reference))
    if flipped.any():
        note = describe_class_change(original[flipped])
        return Ruling(Status.DRIFT, flipped, defined, note=note, kind=FindingKind.NOT_FINITE)

    # The reference has rounding errors of its own, taken to be of the original's size.
    kinds = [computed, *(side.dtype.name for side in (original, reference))]
    agreed = np.where(defined, reference, original.astype(reference.dtype))
    ruling = rule(original, agreed, Precision(narrowest(kinds)), evidence)
    status = Status.ROUNDING if ruling.status is Status.LOSSY else ruling.status
    if status is Status.ROUNDING and is_float(original.dtype.name):
        gap = distance(original[defined], reference[defined])
        if not gap <= floor(narrowest(kinds)) * 64:
            note = "the module loses accuracy on these inputs"
            return replace(ruling, status=Status.LOSSY, defined=defined, note=note)
    return replace(ruling, status=status, defined=defined)

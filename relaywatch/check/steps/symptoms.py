"""Tells the kinds of drift apart: a race, uninitialised memory, or a wrong number of results."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from relaywatch.check.executions.snapshot_runs import SnapshotRuns
from relaywatch.check.steps.comparison import Comparison, TensorComparison, varying
from relaywatch.check.steps.outcome import Outcome
from relaywatch.data.execution import POISON_BYTES
from relaywatch.data.tensors import raw_bytes
from relaywatch.data.text import RACE_REASON
from relaywatch.results import FindingKind, OutputFigures, Status


class DriftCause(NamedTuple):
    """The kind of a drift, and the sentence that says it."""

    kind: FindingKind
    reason: str


LIKELY_RACE = DriftCause(FindingKind.RACE, RACE_REASON)


def with_symptom(outcome: Outcome, symptom: DriftCause | None) -> Outcome:
    """Return the outcome with the symptom's kind and reason, if there is a symptom."""
    return (
        outcome if symptom is None else replace(outcome, kind=symptom.kind, reason=symptom.reason)
    )


def mismatch_symptom(comparison: Comparison) -> DriftCause | None:
    """Return the symptom of a snapshot that gives another number of tensors, if it does."""
    return DriftCause(FindingKind.WRONG_SHAPE, comparison.mismatch) if comparison.mismatch else None


def memory_symptom(snapshot: SnapshotRuns, compared: TensorComparison) -> DriftCause | None:
    """Rerun a wrong snapshot, to see if its wrong elements come from a race or stray memory."""
    wrong = compared.ruling.wrong
    if wrong is None or not wrong.any():
        return None
    if snapshot.differs_when_rerun(compared.slot):
        return LIKELY_RACE
    undefined = varying(snapshot, compared.slot)
    if undefined is None or not (undefined & wrong).any():
        return None
    unwritten = np.isin(raw_bytes(compared.after.array[undefined & wrong]), POISON_BYTES).all()
    count = np.count_nonzero(undefined & wrong)
    cause = (
        "hold memory that is never written"
        if unwritten
        else "depend on uninitialised or stray memory"
    )
    return DriftCause(FindingKind.UNINITIALISED, f"{count} of the wrong elements {cause}")


def figures_of(comparison: Comparison) -> tuple[OutputFigures, ...]:
    """Return the figures of every tensor of the worst call, or nothing if all are exact."""
    if comparison.status is Status.EXACT:
        return ()
    return tuple(compared.figures for compared in comparison.worst_call)

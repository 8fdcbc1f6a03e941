"""Computes the error figures that a report shows for one tensor."""

from __future__ import annotations

import numpy as np

from relaywatch.data.tensors import Array
from relaywatch.judge.distance import as_numbers, relative_l2
from relaywatch.judge.location import locate
from relaywatch.judge.rule import Ruling
from relaywatch.results import OutputFigures, Status


def figures(name: str, got: Array, want: Array, ruling: Ruling) -> OutputFigures:
    """Return a tensor's relative L2, cosine and other figures, over the elements compared."""
    kind = ruling.kind if ruling.status is Status.DRIFT else None
    if got.shape != want.shape:
        return OutputFigures(
            name, got.dtype.name, got.shape, ruling.status, note=ruling.note, kind=kind
        )
    defined = np.ones(got.shape, bool) if ruling.defined is None else ruling.defined
    a, b = as_numbers(got)[defined], as_numbers(want)[defined]
    finite = np.isfinite(a) & np.isfinite(b)
    a, b = a[finite], b[finite]
    with np.errstate(over="ignore"):
        max_abs_error = float(np.abs(a - b).max()) if a.size else None
    return OutputFigures(
        name=name,
        dtype=got.dtype.name,
        shape=got.shape,
        status=ruling.status,
        wrong_elements=0 if ruling.wrong is None else int(np.count_nonzero(ruling.wrong)),
        elements=int(np.count_nonzero(defined)),
        max_abs_error=_finite(max_abs_error),
        relative_l2=_finite(relative_l2(a, b)),
        cosine=_cosine(a, b),
        rounding_l2=_finite(ruling.rounding_l2),
        where=None if ruling.wrong is None else locate(ruling.wrong),
        note=ruling.note,
        kind=kind,
    )


def _finite(value: float | None) -> float | None:
    return value if value is not None and np.isfinite(value) else None


def _cosine(a: Array, b: Array) -> float | None:
    if not a.any() or not b.any():
        return None
    a, b = a / np.abs(a).max(), b / np.abs(b).max()  # their squares might overflow
    return float(np.clip(np.dot(a, b) / (np.linalg.norm(a) * np.linalg.norm(b)), -1, 1))

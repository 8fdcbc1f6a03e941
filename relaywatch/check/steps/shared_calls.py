"""Looks again at a large difference that the rounding of earlier layers has excused.

If both sides of a step make a kernel call alike, its rounding is the same on both, and so explains
no difference between them. Only the other calls are run in float64 here.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from relaywatch.check.executions.snapshot_runs import Slot, SnapshotRuns
from relaywatch.data.dtypes import is_float
from relaywatch.data.execution import WIDE, Run
from relaywatch.data.tensors import Array
from relaywatch.judge.distance import as_numbers, differs, scaled_errors
from relaywatch.judge.rule import NOISE_MARGIN, Precision, Ruling
from relaywatch.results import Status

_LEAST_ERROR = 1e-3


def without_shared_rounding(
    ruling: Ruling, precision: Precision, slot: Slot, *sides: SnapshotRuns
) -> Ruling:
    """Return `ruling`, or a drift if float64 leaves both sides of a large difference in place."""
    if ruling.status not in (Status.ROUNDING, Status.LOSSY) or ruling.defined is None:
        return ruling
    # A narrower type has large differences at every step, and a rounded constant has its own error.
    if precision.computed != "float32" or precision.has_rounded_constants:
        return ruling
    before, after = (side.tensors()[slot].array for side in sides)
    has_floats = is_float(before.dtype.name)
    is_far = scaled_errors(after, before) > _LEAST_ERROR if has_floats else differs(before, after)
    is_far = is_far & ruling.defined
    shared = sides[0].result.call_digests & sides[1].result.call_digests
    if not (shared and is_far.any()):
        return ruling
    wide = [_in_float64(side, slot, shared) for side in sides]
    if wide[0] is None or wide[1] is None or not wide[0].shape == wide[1].shape == before.shape:
        return ruling
    with np.errstate(invalid="ignore"):
        rounding = _gap(wide[0], before) + _gap(wide[1], after)
        wrong = is_far & (_gap(after, before) > NOISE_MARGIN * rounding)
    return Ruling(Status.DRIFT, wrong, ruling.defined) if wrong.any() else ruling


def _in_float64(runs: SnapshotRuns, slot: Slot, shared: frozenset[str]) -> Array | None:
    variation = replace(WIDE, narrow_calls=shared)
    run, tensor = runs.run(variation), runs.tensors(variation).get(slot)
    return tensor.array if tensor and isinstance(run, Run) and not run.narrow_kernels else None


def _gap(a: Array, b: Array) -> Array:
    return np.asarray(np.abs(as_numbers(a) - as_numbers(b)))

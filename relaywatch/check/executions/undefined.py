"""Finds the results that depend on an undefined operation, such as a cast out of range.

Such an operation may give the same value in every run, so rerunning would not show it.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from relaywatch.check.executions.snapshot_runs import Slot, SnapshotRuns
from relaywatch.data.dtypes import is_float
from relaywatch.data.execution import Run, UndefinedKind, UndefinedOperation, Variation
from relaywatch.data.tensors import Array
from relaywatch.judge.distance import differs

# A `max`, a `min` or a comparison may ignore any one of these values, but not all three.
CHECKED, _OTHER_VALUES = Variation(stray_values=(1e4, 1)), ((-1e4, 0), (math.nan, 100))
STRICTLY_CHECKED = replace(CHECKED, is_strict=True, keeps_ties=True)
TIES_CHECKED = replace(STRICTLY_CHECKED, keeps_ties=False)


@dataclass(frozen=True)
class Undefined:
    """An undefined operation, and a mask of the elements that depend on any such operation."""

    operation: UndefinedOperation
    elements: Mapping[Slot, Array]
    call: int  # the first whose results are affected


def undefined_by(
    runs: SnapshotRuns, kinds: set[UndefinedKind], checked: Variation = CHECKED
) -> Undefined | None:
    """Run a snapshot with checks. Return None unless a result depends on one of these kinds."""
    run = runs.run(checked)
    found = [run.undefined[k] for k in run.undefined if k in kinds] if isinstance(run, Run) else []
    if not found or not isinstance(run, Run):
        return None
    others = [runs.tensors(replace(checked, stray_values=each)) for each in _OTHER_VALUES]
    plain, elements = runs.tensors(), {}
    for slot, tensor in runs.slots_of(run):
        mask = np.zeros(tensor.shape, bool)
        # The plain run's floats may be rounded in another way, as on a device.
        compared = others if is_float(tensor.dtype) or not plain else [*others, plain]
        for other in (tensors.get(slot) for tensors in compared):
            is_comparable = other is not None and other.shape == tensor.shape
            mask |= differs(tensor.array, other.array) if other and is_comparable else True
        if mask.any():
            elements[slot] = mask
    return Undefined(found[0], elements, min(s.call for s in elements)) if elements else None


def undefined_arithmetic(runs: SnapshotRuns) -> Undefined | None:
    """Return what depends on a cast out of range, signed overflow, a zero divisor or a shift."""
    return undefined_by(runs, set(UndefinedKind) - {UndefinedKind.READ})

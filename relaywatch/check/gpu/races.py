"""Finds races. On a GPU, one right result does not show that a kernel is right."""

from __future__ import annotations

import numpy as np

from relaywatch.check.executions.snapshot_runs import SnapshotRuns
from relaywatch.check.steps.comparison import Comparison, History, compare
from relaywatch.judge.distance import differs
from relaywatch.judge.tolerance import Tolerance

KNOWN_FAULT = "its results cannot be told from those of the earlier fault"
_FURTHER_RUNS = 2


def may_be_known_fault(history: History, comparison: Comparison) -> bool:
    """Whether the wrong elements may all come from an earlier step's race or stray read.

    Such a fault gives other wrong values in each later build, which is no new bug.
    """
    if not (history.is_tainted and comparison.wrong):
        return False
    if _varies(history.runs[-1]):
        return True
    right = history.runs[0].tensors()
    for compared in comparison.wrong:
        wrong, want = compared.ruling.wrong, right.get(compared.slot)
        if wrong is None or want is None or want.shape != compared.before.shape:
            return False
        earlier = (snapshot.tensors().get(compared.slot, want) for snapshot in history.runs)
        known = [differs(t.array, want.array) for t in earlier if t.shape == want.shape]
        if (wrong & ~np.logical_or.reduce(known)).any():
            return False
    return True


def _varies(snapshot: SnapshotRuns) -> bool:
    return snapshot.rerun(1).tensors() != snapshot.tensors()


def racing(
    history: History, after: SnapshotRuns, tolerance: Tolerance | None = None
) -> Comparison | None:
    """Run the snapshot twice more. If the results differ, return the comparison of a wrong one.

    Atomic sums differ too, but only by rounding. A float64 rerun is no evidence here, since the
    race may happen to go well in it.
    """
    runs = [after.rerun(number + 1) for number in range(_FURTHER_RUNS)]
    others = [run for run in runs if run.failure is None and run.tensors() != after.tensors()]
    comparisons = (compare(history, run.narrow_only(), tolerance) for run in (after, *others))
    return next((found for found in comparisons if found.status.is_wrong), None) if others else None

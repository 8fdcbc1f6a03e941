"""On a GPU, one right result does not clear a kernel."""

from __future__ import annotations

import numpy as np

from relaywatch.check.comparison import Comparison, History, compare
from relaywatch.check.version import Version
from relaywatch.judge.budget import Budget
from relaywatch.judge.distance import differs

LIKELY_RACE = "the result differs from run to run, which suggests a race or a stray read"
KNOWN_FAULT = "its results cannot be told from those of the earlier fault"
_FURTHER_RUNS = 2


def may_be_known_fault(history: History, comparison: Comparison) -> bool:
    """A race or a stray read gives other wrong values in each later build. That is no new bug."""
    if not (history.is_tainted and comparison.wrong):
        return False
    if _varies(history.versions[-1]):
        return True
    right = history.versions[0].tensors()
    for ruled in comparison.wrong:
        wrong, want = ruled.ruling.wrong, right.get(ruled.slot)
        if wrong is None or want is None or want.shape != ruled.before.shape:
            return False
        earlier = (version.tensors().get(ruled.slot, want) for version in history.versions)
        known = [differs(t.array, want.array) for t in earlier if t.shape == want.shape]
        if (wrong & ~np.logical_or.reduce(known)).any():
            return False
    return True


def _varies(version: Version) -> bool:
    return version.rerun(1).tensors() != version.tensors()


def racing(history: History, after: Version, budget: Budget | None = None) -> Comparison | None:
    """The comparison of a run that is wrong, if the runs differ.

    Atomic sums differ too, but only by rounding. A float64 rerun is no evidence here, since the
    race may happen to go well in it.
    """
    runs = [after.rerun(number + 1) for number in range(_FURTHER_RUNS)]
    others = [run for run in runs if run.failure is None and run.tensors() != after.tensors()]
    comparisons = (compare(history, run.narrow_only(), budget) for run in (after, *others))
    return next((found for found in comparisons if found.status.is_wrong), None) if others else None

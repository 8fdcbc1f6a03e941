"""On a GPU, one right result does not clear a kernel."""

from __future__ import annotations

from relaywatch.check.comparison import Comparison, History, compare
from relaywatch.check.version import Version
from relaywatch.judge.budget import Budget

LIKELY_RACE = "the result differs from run to run, which suggests a race or a stray read"
_FURTHER_RUNS = 2


def racing(history: History, after: Version, budget: Budget | None = None) -> Comparison | None:
    """The comparison of a run that is wrong, if the runs differ.

    Atomic sums differ too, but only by rounding. A float64 rerun is no evidence here, since the
    race may happen to go well in it.
    """
    runs = [after.rerun(number + 1) for number in range(_FURTHER_RUNS)]
    others = [run for run in runs if run.failure is None and run.tensors() != after.tensors()]
    comparisons = (compare(history, run.narrow_only(), budget) for run in (after, *others))
    return next((found for found in comparisons if found.status.is_wrong), None) if others else None

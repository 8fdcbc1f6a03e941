"""Runs a wrong snapshot with some of its inner tensors put right, for `explain/diff/rewrites`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from relaywatch.check.executions.runner import FunctionRunner
from relaywatch.check.steps.comparison import Comparison
from relaywatch.data.execution import Corrections, Run
from relaywatch.data.graph import Event
from relaywatch.data.tensors import Array
from relaywatch.explain.diff.rewrites import Rerun
from relaywatch.judge.distance import Distance, classes, distance

_MOST_RUNS = {False: 12, True: 2}  # by whether a run is slow


def corrected_runs(
    runner: FunctionRunner, position: int, comparison: Comparison, tolerance: Distance
) -> Rerun:
    """Return the way to repeat the call in which a step is wrong."""
    call, program = comparison.call, runner.program

    def agree(got: Array, want: Array) -> bool:
        is_alike = got.shape == want.shape and np.array_equal(classes(got), classes(want))
        return is_alike and distance(got, want) <= tolerance

    def run(corrections: Corrections) -> tuple[Sequence[Event], bool]:
        if not corrections:
            return runner.events(position, call), False
        calls = program.calls(position)[: call + 1]
        made = program.run_calls(position, calls, traced=True, corrections=corrections)
        if not isinstance(made, Run):
            return (), False
        now = dict(runner.runs_at(position).slots_of(made))
        is_right = all(agree(now[each.slot].array, each.before.array) for each in comparison.wrong)
        return made.calls[call].events, is_right

    return Rerun(run, agree, _MOST_RUNS[runner.is_slow])

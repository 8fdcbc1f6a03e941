"""Finds the first case that reproduces a saved run's failure."""

from __future__ import annotations

from collections.abc import Iterable
from time import monotonic

from relaywatch.reduce.case import Case, Symptom
from relaywatch.reduce.oracle import REPEATS, Oracle
from relaywatch.reduce.replay.saved_run import SavedRun
from relaywatch.reduce.runner import CaseRunner

_LEAST_CASES = 4  # tried even with no time left, since without one there is no script


def first_failure(
    run: SavedRun, runner: CaseRunner, cases: Iterable[Case], deadline: float
) -> Oracle | None:
    """Return an oracle whose best case is the first of `cases` that has the run's own symptom.

    Failing that, it is one with the run's pass and status. If there is none, the first case is
    replayed a few more times, in case the failure is flaky.
    """
    name, wanted, close = run.finding.pass_name, Symptom.of(run.report, run.finding), None
    tried: list[Case] = []
    for case in cases:
        if len(tried) >= _LEAST_CASES and monotonic() > deadline:
            return None if close is None else Oracle(runner, close, deadline)
        tried.append(case)
        found = runner.failure(case, name)
        if found is not None and found.symptom == wanted:
            return Oracle(runner, found, deadline)
        if found is not None and found.finding.status is wanted.status:
            close = close or found
        if close is not None and case.passes != close.case.passes:
            break
    if close is not None:
        return Oracle(runner, close, deadline)
    again = [case for case in tried[:1] if case.passes and not case.passes[-1].is_whole_build]
    for misses, case in enumerate(again * 2 * REPEATS, 1):
        if (found := runner.failure(case, name)) and found.symptom == wanted:
            return Oracle(runner, found, deadline, [False] * misses + [True])
    return None

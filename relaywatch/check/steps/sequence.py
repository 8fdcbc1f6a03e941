"""Checks all the changes of one function: graph steps as programs, TIR steps kernel by kernel."""

from __future__ import annotations

from itertools import groupby

from relaywatch.check.executions.runner import FunctionRunner
from relaywatch.check.steps.graph import GraphSteps
from relaywatch.check.steps.outcome import Outcome, skipped
from relaywatch.check.steps.search import ALREADY_BROKEN, StepSearch, check_last_only
from relaywatch.check.steps.tir import TirSteps
from relaywatch.data.recording import Skip
from relaywatch.results import SkipCode


def check_steps(runner: FunctionRunner) -> dict[int, Outcome]:
    """Return the outcome of each change after the baseline, by position."""
    base, *changes = runner.program.changes.values()
    mode = runner.context.options.mode
    if mode == "bisect":
        if outcomes := check_last_only(runner):
            return outcomes
    elif graph_steps := [change.position for change in changes if not change.is_tir_only]:
        runner.run_ahead(graph_steps)
    outcomes, search = {}, StepSearch(GraphSteps(runner), runner.original, mode)
    for is_tir_only, group in groupby(changes, lambda change: change.is_tir_only):
        series = list(group)
        positions = [change.position for change in series]
        if not is_tir_only:
            search.visit(positions)
            outcomes |= search.outcomes
        elif search.history.runs[-1] is not runner.runs_at(base.position):
            # The graph that calls these kernels did not run, so their arguments are unknown.
            outcomes |= dict.fromkeys(positions, _skipped_after(outcomes[base.position]))
        else:
            found = TirSteps(runner, base, series).check(search.history)
            outcomes |= found
            if series[-1] is not changes[-1]:
                search.resume_from(runner.runs_at(positions[-1]), found.values())
        base = series[-1]
    return outcomes


def _skipped_after(earlier: Outcome) -> Outcome:
    if earlier.status.is_wrong:
        return skipped(ALREADY_BROKEN)
    return skipped(Skip(earlier.skip_code or SkipCode.BASELINE_FAILED, earlier.reason or ""))

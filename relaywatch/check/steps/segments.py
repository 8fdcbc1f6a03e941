"""Divides a function's steps at those that are `intended`, and checks each part by itself."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from relaywatch.check.executions.runner import FunctionRunner
from relaywatch.check.steps.comparison import History, compare, largest_error
from relaywatch.check.steps.outcome import Outcome, skipped
from relaywatch.check.steps.symptoms import figures_of
from relaywatch.data.recording import Skip
from relaywatch.results import SkipCode, Status

INTENDED = "later steps are compared with its result"
_AFTER_INTENDED = Skip(SkipCode.BASELINE_FAILED, "the `intended` step before it could not be run")


@dataclass
class Segments:
    """A runner for each part, whose baseline is its first snapshot. `outcomes` are of those."""

    runners: list[FunctionRunner] = field(default_factory=list)
    outcomes: dict[int, Outcome] = field(default_factory=dict)


def segments_of(runner: FunctionRunner) -> Segments:
    """Return the parts to check. An intended step that fails to run is checked as any other."""
    changes, found = runner.program.changes, Segments()
    first = max(
        [runner.program.start, *(at for at in changes if at <= runner.context.checked_from)]
    )
    if runner.runs_at(first).failure is not None:
        return found
    ran, is_waiting = first, False
    for earlier, position in zip(changes, list(changes)[1:], strict=False):
        change = changes[position]
        if position <= first or not (change.is_intended or is_waiting):
            continue
        if not is_waiting and runner.runs_at(earlier).failure is None:
            ran = earlier
        was_waiting = is_waiting
        is_waiting = bool(change.well_formed_error or runner.runs_at(position).failure)
        if not is_waiting:
            found.runners.append(runner.between(first, earlier))
            is_measured = change.is_intended or not was_waiting
            outcome = _measured(runner, ran, position) if is_measured else skipped(_AFTER_INTENDED)
            found.outcomes[position], first, ran = outcome, position, position
    found.runners.append(runner.between(first, max(changes)))
    return found


def _measured(runner: FunctionRunner, before: int, position: int) -> Outcome:
    """How much an intended step changes the results."""
    old, new = runner.runs_at(before), runner.runs_at(position)
    comparison, error = compare(History([old]), new), largest_error(old, new)
    runner.context.progress.advance(1, runner.program.changes[position].pass_name)
    outputs = tuple(
        replace(each, status=Status.LOSSY, kind=None) if each.status.is_wrong else each
        for each in figures_of(comparison)
    )
    outcome = Outcome(comparison.status, None, outputs, error, largest_error(runner.original, new))
    if comparison.status in (Status.EXACT, Status.ROUNDING):
        return outcome
    return replace(outcome, status=Status.LOSSY, reason=INTENDED, is_intended=True)

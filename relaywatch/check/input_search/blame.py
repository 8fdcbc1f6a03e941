"""Finds the step at which a trial goes wrong, and gives that step its outcome."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise

from relaywatch.check.executions.runner import FunctionRunner
from relaywatch.check.input_search.judging import Judge, Judgement, UsualStep
from relaywatch.check.input_search.trial import Trial
from relaywatch.check.steps.graph import GraphSteps
from relaywatch.check.steps.operators import check_steps_and_operators
from relaywatch.check.steps.outcome import Outcome
from relaywatch.results import SkipCode, Status

_COULD_HAVE_RUN = (SkipCode.BISECTED, SkipCode.NEVER_CALLED)
_MOST_FALSE_LEADS = 8


class StepFinder:
    """Compares a trial's first and last snapshots, and bisects if they differ.

    `outcomes` are those of the ordinary inputs. A lossy step is compared by itself, so that its
    error hides no other.
    """

    def __init__(self, usual: FunctionRunner, outcomes: Mapping[int, Outcome]) -> None:
        self._usual, self._outcomes = usual, outcomes
        start, *later = usual.program.changes
        self._positions = [start, *(at for at in later if _can_run(outcomes.get(at)))]
        self._ends = {start, self._positions[-1]}
        for before, after in pairwise(self._positions):
            self._ends |= {before, after} if outcomes[after].status is Status.LOSSY else set()
        self._steps: dict[tuple[int, int], UsualStep] = {}
        self._false_leads = 0

    @property
    def last(self) -> int | None:
        """The position of the last step that can be compared, if there is any."""
        return self._positions[-1] if len(self._positions) > 1 else None

    def suspects(self, trial: Trial) -> Iterator[tuple[UsualStep, Judgement]]:
        """Yield each step that is lossy or wrong on a trial, in order."""
        judge = Judge(trial, self._usual)
        for first, last in pairwise(sorted(self._ends)):
            while first != last and (step := self._first_to_differ(judge, first, last)):
                if (judgement := judge.judge(step)) is Judgement.RIGHT:
                    self._false_leads += 1
                else:
                    yield step, judgement
                    self._ends |= {step.before, step.after}
                if trial.runner.runs_at(first := step.after).failure is not None:
                    return

    def outcome(self, trial: Trial, step: UsualStep) -> Outcome:
        """Return the outcome of a wrong step, as the whole check of the witness gives it."""
        judge = Judge(trial, self._usual)
        failed = judge.failure(step.before, step.after)
        options = replace(trial.runner.context.options, mode="every")
        changes = {at: c for at, c in trial.runner.program.changes.items() if at <= step.after}
        program = replace(
            trial.runner.program,
            changes=changes,
            context=replace(trial.runner.context, options=options),
        )
        runner = FunctionRunner(program, program.run(program.start), trial.runner.updated)
        if runner.original.failure is None:
            found = check_steps_and_operators(runner)[1][step.after]
            if found.status.is_wrong:
                return found
        return failed or GraphSteps(trial.runner).judge(step.after, judge.history(step.before))

    def _first_to_differ(self, judge: Judge, first: int, last: int) -> UsualStep | None:
        positions = [at for at in self._positions if first <= at <= last]
        if len(positions) > 2:
            # Small differences are followed up too, until too many have come from rounding.
            is_exact = self._false_leads < _MOST_FALSE_LEADS or self._step(first, last).is_exact
            if not judge.differ(first, last, is_exact=is_exact):
                return None
        while len(positions) > 2:
            middle = len(positions) // 2
            differs = judge.differ(first, positions[middle], is_exact=is_exact)
            positions = positions[: middle + 1] if differs else positions[middle:]
        return self._step(*positions)

    def _step(self, before: int, after: int) -> UsualStep:
        if (before, after) not in self._steps:
            statuses = (o.status for at, o in self._outcomes.items() if before < at <= after)
            self._steps[before, after] = UsualStep(self._usual, before, after, frozenset(statuses))
        return self._steps[before, after]


def _can_run(outcome: Outcome | None) -> bool:
    return outcome is not None and outcome.skip_code in (None, *_COULD_HAVE_RUN)

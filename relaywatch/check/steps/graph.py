"""Checks the steps that change the graph, by the results of the whole function."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from relaywatch.check.executions.runner import FunctionRunner
from relaywatch.check.executions.snapshot_runs import SnapshotRuns
from relaywatch.check.gpu.races import racing
from relaywatch.check.steps.comparison import (
    Comparison,
    History,
    compare,
    largest_error,
    restores_original,
)
from relaywatch.check.steps.inner_fault import with_divergence, with_inner_fault
from relaywatch.check.steps.outcome import ComparedValues, Outcome, confirmed, outcome_of, skipped
from relaywatch.check.steps.symptoms import (
    LIKELY_RACE,
    DriftCause,
    figures_of,
    memory_symptom,
    mismatch_symptom,
    with_symptom,
)
from relaywatch.data.device import real
from relaywatch.data.execution import PLAIN, WIDE, Run, Variation
from relaywatch.data.graph import Event
from relaywatch.data.recording import Skip
from relaywatch.execute.failure import Failure, FailureKind
from relaywatch.explain.localize.first_wrong import Divergence
from relaywatch.explain.localize.hidden_faults import HiddenFaults, has_discontinuous_op
from relaywatch.judge.distance import distance, floor
from relaywatch.results import FindingKind, SkipCode, Status

RESTORED = "it restores the original's results"
_LEAK = DriftCause(
    FindingKind.LEAKED_STATE,
    "the first call is right and the second is not: the first leaves state behind",
)
_INTERIM = Skip(
    SkipCode.INTERIM_MODULE, "it is a half-made module inside a pass, not a runnable program"
)
_DILUTED = "an inner tensor is wrong, and later layers dilute the error to the size of rounding"
_FLOAT64_NOISE = 1e-12


class GraphSteps:
    """Implements `search.StepSubject` for the snapshots of an entry function."""

    def __init__(self, runner: FunctionRunner) -> None:
        self._runner = runner

    def runs_at(self, position: int) -> SnapshotRuns:
        """Return the runs of the snapshot at `position`."""
        return self._runner.runs_at(position)

    def run_failure(self, position: int, history: History) -> Outcome | None:
        """Return the step's outcome if its snapshot is ill-formed or fails to run."""
        runner, change = self._runner, self._runner.program.changes[position]
        runner.context.progress.advance(0, change.pass_name)
        is_ill_formed = change.well_formed_error is not None
        well_formed_error = Failure(FailureKind.ILL_FORMED, change.well_formed_error or "")
        failure = well_formed_error if is_ill_formed else self.runs_at(position).failure
        if failure is None:
            return None
        outcome = outcome_of(failure, runner.program.usual_seconds, runner.context)
        outcome = replace(outcome, call=failure.call)
        if change.is_interim and outcome.status is Status.CRASH:
            return skipped(_INTERIM)
        if is_ill_formed or real(runner.program.device):  # the first is TVM's own word
            return outcome
        return confirmed(outcome, history, self.runs_at(position))

    def judge(self, position: int, history: History) -> Outcome:
        """Compare the snapshot with the one before, and find the first wrong tensor of a drift."""
        runner, after = self._runner, self.runs_at(position)
        tolerance = runner.context.options.tolerance
        device = real(runner.program.device)
        race = racing(history, after, tolerance) if device and device.is_gpu else None
        comparison = race or compare(history, after, tolerance)
        outcome = Outcome(
            comparison.status,
            None,
            figures_of(comparison),
            largest_error(history.runs[-1], after),
            largest_error(runner.original, after),
            call=comparison.call,
        )
        outcome = with_symptom(outcome, LIKELY_RACE if race else mismatch_symptom(comparison))
        before = runner.position_of(history.runs[-1])
        if before is not None and comparison.compared:
            traces = partial(self._traces, before, position, comparison.worst_call[0].slot.call)
            outcome = replace(
                outcome, compared_values=ComparedValues(comparison.worst_call, traces)
            )
        runner.context.progress.advance(1, runner.program.changes[position].pass_name)
        if comparison.status is Status.DRIFT:
            if not race and restores_original(history, after, tolerance):
                return replace(outcome, status=Status.ROUNDING, reason=RESTORED, outputs=())
            return self._explain_drift(outcome, comparison, before, position)
        if comparison.status is not Status.EXACT and tolerance is None and before is not None:
            return self._look_inside(outcome, comparison, before, position)
        return outcome

    def _explain_drift(
        self, outcome: Outcome, comparison: Comparison, before: int | None, position: int
    ) -> Outcome:
        if not comparison.wrong:
            return outcome
        first = comparison.wrong[0]
        if outcome.kind is None:
            outcome = with_symptom(outcome, memory_symptom(self.runs_at(position), first))
        if outcome.kind is None and self._leaks_state(position, first.slot.call):
            outcome = with_symptom(outcome, _LEAK)
        if before is None:
            return outcome
        return with_inner_fault(outcome, comparison, self._runner, before, position)

    def _traces(
        self, before: int, after: int, call: int, variation: Variation = PLAIN
    ) -> tuple[Sequence[Event], Sequence[Event]]:
        events = self._runner.events
        return events(before, call, variation), events(after, call, variation)

    def _leaks_state(self, position: int, call: int) -> bool:
        program = self._runner.program
        if call == 0 or program.has_state:
            return False
        alone = program.run_calls(position, (program.calls(position)[call],))
        in_turn = self.runs_at(position).result.calls[call]
        return isinstance(alone, Run) and alone.calls[0].outputs != in_turn.outputs

    def _look_inside(
        self, outcome: Outcome, comparison: Comparison, before: int, position: int
    ) -> Outcome:
        """Looks for an inner tensor that is wrong, although the outputs only show rounding."""
        call, rounding = comparison.worst_call[0].slot.call, floor(comparison.precision.computed)

        def search(variation: Variation) -> Divergence | None:
            old, new = self._traces(before, position, call, variation)
            run = self.runs_at(position).run(variation)
            if not isinstance(run, Run):
                return None
            faults = HiddenFaults(old, new, rounding)
            rounded = self._runner.events(before, call) if variation.wide else ()
            return faults.sparse_error() or faults.lasting_error(run.calls[call].outputs, rounded)

        if comparison.precision.new_constants and has_discontinuous_op(
            self._runner.events(position, call)
        ):
            return outcome  # constants that are rounded anew tip near ties in float64 too
        if search(PLAIN) is None or not self._differs_in_float64(before, position):
            return outcome
        divergence = search(WIDE)
        if divergence is None:
            return outcome
        outcome = replace(outcome, status=Status.DRIFT, reason=_DILUTED)
        return with_divergence(outcome, divergence, rounding)

    def _differs_in_float64(self, before: int, after: int) -> bool:
        snapshots = [self.runs_at(position) for position in (before, after)]
        if not all(isinstance(r := v.run(WIDE), Run) and not r.narrow_kernels for v in snapshots):
            return False  # an approximation, such as fast math, cannot be told from a fault
        old, new = (snapshot.tensors(WIDE) for snapshot in snapshots)
        gaps = (distance(new[slot].array, old[slot].array) for slot in old.keys() & new.keys())
        return any(gap.worst > _FLOAT64_NOISE for gap in gaps)

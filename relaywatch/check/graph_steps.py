"""Steps that change the graph, judged by the whole program's results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from relaywatch.check.comparison import (
    Comparison,
    History,
    compare,
    largest_error,
    restores_original,
)
from relaywatch.check.outcome import Exhibits, Outcome, outcome_of, skipped
from relaywatch.check.programs import Programs
from relaywatch.check.races import LIKELY_RACE, racing
from relaywatch.check.symptoms import figures_of, memory_symptom
from relaywatch.check.version import PLAIN, WIDE, Version
from relaywatch.data.graph import Event, plain_op_name
from relaywatch.execute.jobs import Failure, Run, Trouble, Variation
from relaywatch.explain.first_wrong import Divergence, first_wrong
from relaywatch.explain.hidden_faults import HiddenFaults, has_jumps
from relaywatch.judge.distance import Distance, classes, distance, floor, scaled_errors
from relaywatch.judge.figures import figures
from relaywatch.judge.rule import Ruling, describe_class_change
from relaywatch.results import Status, WrongTensor

RESTORED = "it restores the original's results"
_LEAK = "the first call is right and the second is not: the first leaves state behind"
_DILUTED = "an inner tensor is wrong, and later layers dilute the error to the size of rounding"
_FLOAT64_NOISE = 1e-12
_INNER_MARGIN = 8  # inner tensors are noisier than outputs


class GraphSteps:
    """Implements `walk.Subject`."""

    def __init__(self, programs: Programs) -> None:
        self._programs = programs

    def version(self, position: int) -> Version:
        return self._programs.version(position)

    def obstacle(self, position: int, history: History) -> Outcome | None:
        programs, stage = self._programs, self._programs.stages[position]
        programs.context.progress.advance(0, stage.pass_name)
        is_flawed = stage.flaw is not None
        flaw = Failure(Trouble.ILL_FORMED, stage.flaw or "")
        failure = flaw if is_flawed else self.version(position).failure
        if failure is None:
            return None
        outcome = outcome_of(failure, programs.usual_seconds or 0.0, programs.seconds_allowed)
        if stage.is_interim and outcome.status is Status.CRASH:
            return skipped("it is a half-made module inside a pass, not a runnable program")
        return outcome

    def judge(self, position: int, history: History) -> Outcome:
        programs, after = self._programs, self.version(position)
        budget = programs.context.options.budget
        race = racing(history, after, budget) if programs.is_on_gpu else None
        comparison = race or compare(history, after, budget)
        outcome = Outcome(
            comparison.status,
            LIKELY_RACE if race else comparison.mismatch,
            figures_of(comparison),
            largest_error(history.versions[-1], after),
            largest_error(programs.original, after),
        )
        before = programs.position_of(history.versions[-1])
        if before is not None and comparison.ruled:
            traces = partial(self._traces, before, position, comparison.telling[0].slot.call)
            outcome = replace(outcome, exhibits=Exhibits(comparison.telling, traces))
        programs.context.progress.advance(1, programs.stages[position].pass_name)
        if comparison.status is Status.DRIFT:
            if not race and restores_original(history, after, budget):
                return replace(outcome, status=Status.ROUNDING, reason=RESTORED, outputs=())
            return self._explain_drift(outcome, comparison, before, position)
        if comparison.status is not Status.EXACT and budget is None and before is not None:
            return self._look_inside(outcome, comparison, before, position)
        return outcome

    def _explain_drift(
        self, outcome: Outcome, comparison: Comparison, before: int | None, position: int
    ) -> Outcome:
        if not comparison.wrong:
            return outcome
        first = comparison.wrong[0]
        reason = outcome.reason or memory_symptom(self.version(position), first)
        if reason is None and first.slot.call > 0 and self._leaks_state(position):
            reason = _LEAK
        outcome = replace(outcome, reason=reason)
        if before is None:
            return outcome
        return with_first_wrong(
            outcome, comparison, *self._traces(before, position, first.slot.call)
        )

    def _traces(
        self, before: int, after: int, call: int, variation: Variation = PLAIN
    ) -> tuple[Sequence[Event], Sequence[Event]]:
        events = self._programs.events
        return events(before, call, variation), events(after, call, variation)

    def _leaks_state(self, position: int) -> bool:
        alone = self._programs.run_calls(position, self._programs.calls(position)[1:])
        second = self.version(position).result.calls[1]
        return isinstance(alone, Run) and alone.calls[0].outputs != second.outputs

    def _look_inside(
        self, outcome: Outcome, comparison: Comparison, before: int, position: int
    ) -> Outcome:
        """The outputs moved by no more than rounding. Did something inside move by far more?"""
        call, rounding = comparison.telling[0].slot.call, floor(comparison.precision.computed)

        def search(variation: Variation) -> Divergence | None:
            old, new = self._traces(before, position, call, variation)
            run = self.version(position).run(variation)
            if not isinstance(run, Run):
                return None
            faults = HiddenFaults(old, new, rounding)
            rounded = self._programs.events(before, call) if variation.wide else ()
            return faults.pinprick() or faults.lasting_error(run.calls[call].outputs, rounded)

        if comparison.precision.new_constants and has_jumps(self._programs.events(position, call)):
            return outcome  # constants that are rounded anew tip near ties in float64 too
        if search(PLAIN) is None or not self._differs_in_float64(before, position):
            return outcome
        divergence = search(WIDE)
        if divergence is None:
            return outcome
        outcome = replace(outcome, status=Status.DRIFT, reason=_DILUTED)
        return _with_divergence(outcome, divergence, rounding)

    def _differs_in_float64(self, before: int, after: int) -> bool:
        versions = [self.version(position) for position in (before, after)]
        if not all(isinstance(r := v.run(WIDE), Run) and not r.narrow_kernels for v in versions):
            return False  # an approximation, such as fast math, cannot be told from a fault
        old, new = (version.tensors(WIDE) for version in versions)
        gaps = (distance(new[slot].array, old[slot].array) for slot in old.keys() & new.keys())
        return any(gap.worst > _FLOAT64_NOISE for gap in gaps)


def with_first_wrong(
    outcome: Outcome, comparison: Comparison, old: Sequence[Event], new: Sequence[Event]
) -> Outcome:
    if not comparison.wrong:
        return outcome
    # Tight enough for the error that the outputs show, and no tighter than rounding.
    first, rounding = comparison.wrong[0], floor(comparison.precision.computed)
    shown = first.before.shape == first.after.shape and distance(
        first.after.array, first.before.array
    )
    scale = shown.typical / 10 / rounding.typical if shown and rounding.typical else 0
    tolerance = rounding * min(max(scale or _INNER_MARGIN, 1), _INNER_MARGIN)
    pairs = [(ruled.before, ruled.after) for ruled in comparison.wrong]
    return _with_divergence(outcome, first_wrong(old, new, pairs, tolerance), tolerance)


def _with_divergence(outcome: Outcome, found: Divergence | None, tolerance: Distance) -> Outcome:
    if found is None:
        return outcome
    site, got, want = found.site, found.got, found.want
    if got.shape == want.shape:
        errors = scaled_errors(got, want)
        limit = tolerance.worst if (errors > tolerance.worst).any() else tolerance.typical
        flipped = classes(got) != classes(want)
        note = describe_class_change(got[flipped]) or None
        ruling = Ruling(Status.DRIFT, flipped if note else errors > limit, note=note)
    else:
        ruling = Ruling(Status.DRIFT, note=f"its shape was {list(want.shape)}")
    numbers = figures(site.name, got, want, ruling)
    tensor = WrongTensor(site.name, site.expression, numbers, found.cause)
    op = site.op if site.kernel is None else plain_op_name(site.op)
    return replace(outcome, op=op, kernel=site.kernel, tensor=tensor)

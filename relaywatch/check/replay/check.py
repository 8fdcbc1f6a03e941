"""Checks one sequence of real calls, from the original to the last snapshot."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from relaywatch.check.context import Context
from relaywatch.check.coverage import function_replayed
from relaywatch.check.executions.runner import FunctionRunner
from relaywatch.check.executions.undefined import Undefined
from relaywatch.check.function import FunctionResult, check_all_steps
from relaywatch.check.gpu.simulator_budget import fitted_to_calls
from relaywatch.check.original.baseline import Baseline, first_run
from relaywatch.check.plan import ModulePlan
from relaywatch.check.replay.budget import affordable
from relaywatch.check.replay.program import ReplayProgram
from relaywatch.check.replay.sequences import CallSequence
from relaywatch.check.replay.wording import describe_call
from relaywatch.check.steps.outcome import Outcome, baseline_skip
from relaywatch.data.calls import RecordedCall, without
from relaywatch.data.recording import Skip
from relaywatch.data.signature import Signature
from relaywatch.data.tensors import Computed, LazyInputs, LazyOutputs, Narrowed, leaves
from relaywatch.execute.failure import OUT_OF_MEMORY, Failure, FailureKind
from relaywatch.inputs.argument_sets import ArgumentSets
from relaywatch.inputs.signature_changes import ArgumentMap
from relaywatch.judge.distance import classes
from relaywatch.results import FunctionCoverage, SkipCode, Status

_SCRIPT = Signature("the script's calls", ())
_MOST_DROPPED = 3
_TOO_COSTLY = (FailureKind.TIMED_OUT, FailureKind.BUILD_TIMED_OUT, FailureKind.OUT_OF_MEMORY)


@dataclass
class ReplayResult(FunctionResult):
    """`functions` are those that were replayed, and `left_out` says why others were not."""

    functions: dict[str, FunctionCoverage] = field(default_factory=dict)
    left_out: dict[str, Skip] = field(default_factory=dict)
    without_results: frozenset[str] = frozenset()  # the functions that give only objects
    has_state: bool = False


class ReplayCheck:
    """The check of one sequence."""

    def __init__(self, context: Context, plan: ModulePlan, sequence: CallSequence) -> None:
        self._context, self._plan, self._sequence = context, plan, sequence
        self._result = ReplayResult()

    def run(self) -> ReplayResult:
        """Check each step. If the original cannot make these calls, no step is judged by them."""
        sequence, result = self._sequence, self._result
        misfit = Skip(SkipCode.NO_INPUTS, "their arguments do not fit it")
        result.left_out = {call.function: sequence.gap or misfit for call in sequence.misfits}
        names = [call.function for call in sequence.calls if not call.is_runtime]
        try:
            problem = self._check() if names else None
        except MemoryError:
            problem = Skip(SkipCode.TOO_LARGE, OUT_OF_MEMORY.reason)
        if problem is None:
            return result
        return ReplayResult(left_out=result.left_out | dict.fromkeys(names, problem))

    def _check(self) -> Skip | None:
        sequence = affordable(self._context, self._sequence, self._plan.device)
        return sequence if isinstance(sequence, Skip) else self._check_calls(sequence)

    def _check_calls(self, sequence: CallSequence) -> Skip | None:
        if isinstance(baseline := self._baseline(sequence), Skip):
            return baseline
        runner, result, undefined = baseline.runner, self._result, baseline.undefined
        if not any((classes(t.array) != 1).any() for t in runner.original.tensors().values()):
            return Skip(SkipCode.NOTHING_TO_COMPARE, "the original gives no result but NaN")
        if undefined is None:
            parts, outcomes, undefined = check_all_steps(runner)
        program = runner.program
        assert isinstance(program, ReplayProgram)
        if undefined is not None:
            return self._check_before(undefined, program, sequence)
        result.outcomes = {at: self._named(program, at, found) for at, found in outcomes.items()}
        if program.start == 0:
            result.outcomes[0] = Outcome(Status.UNCHANGED, "no reference was given")
        result.kernels_called = runner.kernels_called.union(*(p.kernels_called for p in parts))
        result.has_state = program.has_state
        result.inconclusive_reason = self._sequence.gap if program.has_state else None
        result.without_results = _without_results(runner)
        for name in program.functions:
            calls = [call for call in program.recorded if call.function == name]
            result.functions[name] = function_replayed(
                self._plan,
                self._sequence.signature(name),
                [self._sequence.sizes[call.key] for call in calls],
                self._sequence.source,
                baseline.operators,
            )
        return None

    def _check_before(
        self, undefined: Undefined, program: ReplayProgram, sequence: CallSequence
    ) -> Skip | None:
        """Checks the calls before the first that is undefined, which may spoil the state."""
        where = self._described(program, undefined.call)
        reason = f"the original is undefined in {where}, since {undefined.operation}"
        why, earlier = Skip(SkipCode.UNDEFINED_ORIGINAL, reason), program.recorded[: undefined.call]
        if all(call.is_runtime for call in earlier):
            return why
        if self._check_calls(replace(sequence, calls=earlier)) is not None:
            return why
        self._result.inconclusive_reason = self._result.inconclusive_reason or why
        return None

    def _baseline(self, sequence: CallSequence) -> Baseline | Skip:
        """Runs the original. A call that it fails is no witness, and is dropped."""
        changes = {change.position: change for change in sequence.changes}
        calls = [(c.function, sequence.sizes[c.key]) for c in sequence.calls if not c.is_runtime]
        program = ReplayProgram(
            self._context,
            changes,
            dict.fromkeys(changes, ArgumentMap.of_original(_SCRIPT)),
            ArgumentSets(_SCRIPT, (), frozenset(), (), {}),
            fitted_to_calls(self._context, self._plan.device, sequence.changes[0].snapshot, calls),
            recorded=sequence.calls,
            maps=sequence.maps,
        )
        self._context.progress.advance(0, "the original")
        problems: list[Skip] = []
        while isinstance(found := first_run(program), Failure):
            call = None if found.call is None else program.recorded[found.call]
            what = "them" if found.call is None else self._described(program, found.call)
            problems.append(baseline_skip(found, f"the original could not run {what}"))
            if call is None or found.kind in _TOO_COSTLY or len(problems) > _MOST_DROPPED:
                return problems[0]
            self._result.left_out.setdefault(call.function, problems[-1])
            program = replace(program, recorded=without(program.recorded, {call.key}))
            if not program.functions:
                return problems[0]
        if problems and not found.runner.original.tensors():
            return problems[0]
        return found

    def _described(self, program: ReplayProgram, call: int) -> str:
        return describe_call(program.recorded[: call + 1], self._sequence.sizes)

    def _named(self, program: ReplayProgram, position: int, outcome: Outcome) -> Outcome:
        """Adds the function and the call in which a wrong step shows, and the calls up to it."""
        if not outcome.status.is_wrong or outcome.call is None:
            return outcome
        calls = program.recorded[: outcome.call + 1]
        own = [call.function for call in calls if not call.is_runtime] or program.functions
        return replace(
            outcome,
            function=own[-1],
            call_text=self._described(program, outcome.call),
            witness_calls=_as_made_before(program, position, outcome.call),
        )


def _without_results(runner: FunctionRunner) -> frozenset[str]:
    program = runner.program
    with_results = {program.function_of(slot.call) for slot in runner.original.tensors()}
    return frozenset(program.functions) - with_results


def _as_made_before(program: ReplayProgram, position: int, last: int) -> Sequence[RecordedCall]:
    """The calls that `last` needs, for the step's own input if that takes only plain data."""
    before = max(at for at in program.changes if at < position)
    made = [
        replace(recorded, arguments=call.arguments)
        for recorded, call in zip(program.recorded, program.calls(before), strict=True)
    ]
    values = leaves(tuple(call.arguments for call in made))
    if any(isinstance(v, Computed | Narrowed | LazyInputs | LazyOutputs) for v in values):
        made = list(program.recorded)
    return tuple(made[0 if made[last].objects else last : last + 1])

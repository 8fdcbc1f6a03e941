"""Checks one entry function of one module, from the original to the last snapshot."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from relaywatch.check.argument_maps import map_arguments
from relaywatch.check.context import Context
from relaywatch.check.coverage import function_run, with_search
from relaywatch.check.entries import Entry, fitted_entry
from relaywatch.check.executions.program import ChangedStep
from relaywatch.check.executions.runner import FunctionRunner
from relaywatch.check.executions.undefined import Undefined
from relaywatch.check.gpu.host_crosscheck import crosscheck_on_host
from relaywatch.check.input_search import input_space, search_inputs, start_search
from relaywatch.check.original.baseline import run_baseline
from relaywatch.check.original.reference import Compared, check_input
from relaywatch.check.original.sanity import check_arithmetic, check_comparable
from relaywatch.check.original.stray_reads import (
    stray_read_in_blamed_kernel,
    stray_read_skip,
    undefined_by_stray_reads,
)
from relaywatch.check.plan import ModulePlan
from relaywatch.check.steps.operators import check_steps_and_operators
from relaywatch.check.steps.outcome import Outcome, skipped
from relaywatch.check.steps.result_types import warn_of_changed_types
from relaywatch.check.steps.segments import INTENDED, segments_of
from relaywatch.data.recording import Skip
from relaywatch.data.tensors import Tensor
from relaywatch.execute.failure import OUT_OF_MEMORY, FailureKind
from relaywatch.inputs.argument_sets import ArgumentSets, arrays_by_name
from relaywatch.inputs.search.space import InputSpace
from relaywatch.results import FunctionCoverage, SkipCode, Status, WarningCode

_MOST_RESTARTS = 3
# A later snapshot would have the same problem, and its stray reads may be harder to see.
_LASTING = (SkipCode.TOO_LARGE, SkipCode.TOO_SLOW, SkipCode.TIMED_OUT, SkipCode.UNDEFINED_ORIGINAL)
_SUSPICIOUS_ERROR = 1e-2  # as a relative L2


@dataclass
class FunctionResult:
    """The outcome of each changed step, by position."""

    outcomes: dict[int, Outcome] = field(default_factory=dict)
    inconclusive_reason: Skip | None = None  # why it is not clean, even if no step is wrong
    coverage: FunctionCoverage | None = None  # None if no snapshot of it ran
    kernels_called: frozenset[str] = frozenset()


class FunctionCheck:
    """The check of one entry function."""

    def __init__(self, context: Context, plan: ModulePlan, entry: Entry) -> None:
        self._context, self._plan, self._entry = context, plan, entry
        self._result = FunctionResult()

    def run(self) -> FunctionResult:
        """Check each step that changed the module.

        If a snapshot cannot serve as the baseline, or the inputs cannot be mapped across a change
        of signature, restart from the next snapshot that can. The run is then not clean.
        """
        result, changes = self._result, self._entry.changes
        for restarts in range(1 + _MOST_RESTARTS):
            try:
                changes, problem = self._check_from(changes, is_first=restarts == 0)
            except MemoryError:
                changes, problem = changes[1:], Skip(SkipCode.TOO_LARGE, OUT_OF_MEMORY.reason)
            if problem is None:
                return result
            usable = [i for i, change in enumerate(changes) if self._can_start_at(change)]
            is_last_try = not usable or restarts == _MOST_RESTARTS or problem.code in _LASTING
            is_excused = problem.code is SkipCode.SIGNATURE_CHANGED and changes[0].is_intended
            if is_excused and not is_last_try and usable[0] == 0:
                reason = f"it changes the parameters, so {INTENDED} on new inputs"
                result.outcomes[changes[0].position] = Outcome(
                    Status.LOSSY, reason, is_intended=True
                )
                continue
            result.inconclusive_reason = result.inconclusive_reason or problem
            for change in changes if is_last_try else changes[: usable[0] + 1]:
                result.outcomes[change.position] = skipped(problem)
            if is_last_try:
                break
            changes = changes[usable[0] :]
        return result

    def _can_start_at(self, change: ChangedStep) -> bool:
        signature = self._plan.signatures.get(change.position, {}).get(self._entry.name)
        return signature is not None and (signature.is_kernel or not change.is_tir_only)

    def _check_from(
        self, changes: Sequence[ChangedStep], *, is_first: bool
    ) -> tuple[Sequence[ChangedStep], Skip | None]:
        """Returns the changes that it could not reach, and why."""
        context, result, start = self._context, self._result, changes[0].position
        mapped = map_arguments(context, self._plan, self._entry.signature, changes)
        maps, bindings = mapped.by_position, mapped.bindings
        reached = [change for change in changes if change.position in maps]
        entry = self._entry
        if not is_first:
            entry = fitted_entry(context, entry.number, maps[start].signature, changes)
        baseline = run_baseline(
            context, reached, maps, bindings, entry.user_inputs, self._plan.device
        )
        if isinstance(baseline, Skip):
            if start == 0 or not is_first:  # the step that adds a function is not judged by it
                result.outcomes.setdefault(start, skipped(baseline))
            return changes[1:], baseline
        runner, undefined, compared = baseline.runner, baseline.undefined, Compared()
        if is_first:
            self._save_inputs(runner.program.argument_sets)
        if made_up := _made_up(runner):
            result.inconclusive_reason = result.inconclusive_reason or made_up
            result.outcomes.setdefault(start, skipped(made_up, is_harmless=True))
        elif start == 0:
            runner, outcome = (runner, None) if undefined else crosscheck_on_host(runner)
            if outcome is None:
                outcome, compared = check_input(runner, self._entry, undefined)
            result.outcomes[0] = outcome
        result.coverage = result.coverage or function_run(self._plan, baseline, compared)
        parts = [runner]
        space = partial(input_space, replace(baseline, runner=runner), entry, bindings)
        may_search = (is_first or changes[0].is_intended) and not made_up
        may_search &= context.options.effort != "quick"
        if undefined is None:
            if runner.shares_work and reached[1:] and not context.options.intended:
                runner.start_last()
                if may_search:
                    start_search(runner, space())
            parts, undefined = self._check_steps(runner)
        result.kernels_called = result.kernels_called.union(*(p.kernels_called for p in parts))
        if undefined is None and may_search:
            for part in parts:
                self._search(part, space, bool(compared.names) and part.program.start == 0)
        uncalled = {name for part in parts for name in part.uncalled_kernels}
        self._warn_of_uncalled(sorted(uncalled - result.kernels_called))
        if undefined is not None:
            return changes[1:], stray_read_skip(undefined, runner)
        rest = _from_other_stand_ins(runner, changes, result.outcomes) if made_up else None
        return rest or (changes[len(reached) :], mapped.failure)

    def _check_steps(self, runner: FunctionRunner) -> tuple[list[FunctionRunner], Undefined | None]:
        """Records each step's outcome. Returns each segment's runner, and what voids those."""
        result, problem = self._result, check_comparable(runner)
        # A function that only makes state, such as a cache, has no tensor to compare.
        if runner.original.tensors() or not self._entry.is_secondary:
            result.inconclusive_reason = result.inconclusive_reason or problem
        parts, outcomes, undefined = check_all_steps(runner)
        result.outcomes |= outcomes
        if _are_suspect(outcomes) or runner.is_worth_rerunning:
            result.inconclusive_reason = result.inconclusive_reason or check_arithmetic(runner)
        return parts, undefined

    def _search(
        self, runner: FunctionRunner, find_space: Callable[[], InputSpace], has_reference: bool
    ) -> None:
        """Looks for other inputs on which a step is wrong, unless one is already known to be."""
        result = self._result
        is_wrong = any(outcome.status.is_wrong for outcome in result.outcomes.values())
        if is_wrong or not runner.original.tensors():
            return
        space = find_space()
        found = search_inputs(
            runner, space, result.outcomes, self._entry if has_reference else None
        )
        result.outcomes |= found.outcomes
        result.kernels_called |= found.kernels_called
        result.coverage = result.coverage and with_search(result.coverage, found)
        if found.witness is not None and (save := self._context.save_inputs) is not None:
            arrays = arrays_by_name(space.signature, found.witness)
            save(self._plan.number, self._entry.number, None, arrays)

    def _warn_of_uncalled(self, kernels: Sequence[str]) -> None:
        if kernels:
            listed = ", ".join(kernels[:5]) + (" and others" if len(kernels) > 5 else "")
            message = f"These inputs never call {listed}, so those kernels were not checked."
            self._context.warnings.add(WarningCode.UNCALLED_KERNELS, message)

    def _save_inputs(self, sets: ArgumentSets) -> None:
        """Saves the first call's arrays, and those of the second that differ."""
        save = self._context.save_inputs
        for call, inputs in enumerate(sets.inputs):
            triples = zip(sets.signature.parameters, inputs, sets.inputs[0], strict=True)
            arrays = {
                parameter.name: value.array
                for parameter, value, first in triples
                if isinstance(value, Tensor) and (call == 0 or value != first)
            }
            if save is not None:
                save(self._plan.number, self._entry.number, call, arrays)


def check_all_steps(
    runner: FunctionRunner,
) -> tuple[list[FunctionRunner], dict[int, Outcome], Undefined | None]:
    """Return each segment's runner, each step's outcome, and any stray read that voids those."""
    segments, parts, undefined = segments_of(runner), [], None
    outcomes = segments.outcomes
    for segment in segments.runners:
        part, found = check_steps_and_operators(segment)
        parts.append(part)
        outcomes |= found
        warn_of_changed_types(part, found)
        undefined = undefined or (undefined_by_stray_reads(part) if _are_suspect(found) else None)
        undefined = undefined or stray_read_in_blamed_kernel(part, found)
        if runner.context.on_checked is not None:
            runner.context.on_checked(part, found)
    return parts, outcomes, undefined


def _made_up(runner: FunctionRunner) -> Skip | None:
    """Why the baseline's results are not the real ones, if they are not."""
    problems = sorted({problem for problem, _ in runner.program.stand_ins or ()})
    reason = f"{'; '.join(problems)}, so the rest was checked on made-up results"
    return Skip(SkipCode.UNSUPPORTED, reason) if problems else None


def _from_other_stand_ins(
    runner: FunctionRunner, changes: Sequence[ChangedStep], outcomes: Mapping[int, Outcome]
) -> tuple[Sequence[ChangedStep], Skip] | None:
    """The changes from the first graph step that changes a made-up call, and why it is skipped."""
    for index, change in enumerate(changes):
        outcome = outcomes.get(change.position)
        is_skipped = outcome is not None and outcome.skip_code is SkipCode.UNSUPPORTED
        if index and is_skipped and not change.is_tir_only:
            failure = runner.runs_at(change.position).failure
            if failure is not None and failure.kind is FailureKind.OTHER_STAND_INS:
                return changes[index:], Skip(SkipCode.UNSUPPORTED, failure.reason)
    return None


def _are_suspect(outcomes: Mapping[int, Outcome]) -> bool:
    return any(o.status.is_wrong or (o.error or 0) > _SUSPICIOUS_ERROR for o in outcomes.values())

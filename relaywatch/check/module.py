"""Checks one recorded module, and merges the outcomes of its entry functions step by step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from relaywatch.check.context import Context
from relaywatch.check.entries import Entry
from relaywatch.check.function import FunctionCheck
from relaywatch.check.gpu.lowering_history import codegen_hint
from relaywatch.check.plan import ModulePlan
from relaywatch.check.steps.outcome import Outcome, crashed, skipped, worst
from relaywatch.data.device import Device
from relaywatch.data.recording import Interruption, RecordedStep, Skip
from relaywatch.data.snapshot import Engine, Snapshot
from relaywatch.execute.failure import FailureKind
from relaywatch.execute.jobs import RunCodegen
from relaywatch.results import FindingKind, SkipCode, Status, StepDiff, StepKind

_BUILD_FAILURES = (FailureKind.NOT_BUILT, FailureKind.ILL_FORMED)
_NO_FUNCTION = Skip(SkipCode.NO_FUNCTION, "the module has no function that can be run")
_NOT_REACHED = Skip(SkipCode.INTERNAL_ERROR, "it was not reached")


@dataclass(frozen=True)
class CheckedStep:
    """A recorded step, with its outcome over all the entry functions."""

    recorded: RecordedStep | Interruption
    outcome: Outcome
    kernels: tuple[str, ...] = ()  # those that a TIR step changed
    before: Snapshot | None = None
    after: Snapshot | None = None  # None unless the step changed the module


@dataclass(frozen=True)
class CheckedModule:
    """All the steps of one module."""

    steps: Sequence[CheckedStep]
    device: Device | None = None  # where it ran, if not on this machine's CPU
    inconclusive_reason: Skip | None = None  # why it is not clean, even if no step is wrong
    diffs: Mapping[int, StepDiff] = field(default_factory=dict)  # by index in the report


def check_module(
    context: Context, plan: ModulePlan, entries: Sequence[Entry], ended_in_error: bool
) -> CheckedModule:
    """Run each entry function through the steps. `ended_in_error` is about the watched block."""
    if plan.is_ignored:
        return CheckedModule([CheckedStep(step, Outcome(Status.UNCHANGED)) for step in plan.steps])
    found: dict[int, list[Outcome]] = defaultdict(list)
    unchecked_reason = plan.problem or (None if entries else _NO_FUNCTION)
    for entry in entries:
        result = FunctionCheck(context, plan, entry).run()
        unchecked_reason = (
            unchecked_reason or result.inconclusive_reason or _unchecked_end(plan, result.outcomes)
        )
        for position, outcome in result.outcomes.items():
            found[position].append(outcome)
    unchecked_reason = _missing_device(context, plan, unchecked_reason) or unchecked_reason
    if ended_in_error and (crash := _codegen_crash(context, plan)):
        found[plan.changes[-1].position].append(crash)
    steps = list(_checked_steps(plan, found, unchecked_reason or _NOT_REACHED))
    return CheckedModule(steps, plan.device if entries else None, unchecked_reason)


def _checked_steps(
    plan: ModulePlan, found: Mapping[int, list[Outcome]], otherwise: Skip
) -> Iterator[CheckedStep]:
    changes, previous = {change.position: change for change in plan.changes}, plan.original
    for position, step in enumerate(plan.steps):
        outcome = Outcome(Status.UNCHANGED)
        if isinstance(step, Interruption):
            outcome = crashed(step.cause, step.reason, step.kernel, step.error_text)
        elif position in changes or position == 0:
            outcome = _merge(found.get(position, [])) or skipped(otherwise)
        after = changes[position].snapshot if position and position in changes else None
        if position in plan.same_module and not outcome.status.is_wrong:
            previous, after, outcome = after or previous, None, Outcome(Status.UNCHANGED)
        if step.kind is StepKind.CODEGEN and outcome.status.is_wrong:
            outcome = _with_codegen_hint(plan, outcome)
        kernels: tuple[str, ...] = ()
        if after is not None and previous is not None and changes[position].is_tir_only:
            kernels = tuple(after.kernels_changed_since(previous))
        yield CheckedStep(step, outcome, kernels, previous, after)
        previous = after or previous


def _merge(outcomes: list[Outcome]) -> Outcome | None:
    """The worst outcome among the entry functions. Harmless skips count only if all are."""
    relevant = [outcome for outcome in outcomes if not outcome.is_harmless_skip] or outcomes
    return worst(relevant) if relevant else None


def _unchecked_end(plan: ModulePlan, outcomes: Mapping[int, Outcome]) -> Skip | None:
    """Why the last snapshot was not executed, if it was not."""
    for change in reversed(plan.changes):
        outcome = outcomes.get(change.position)
        if outcome is not None and not outcome.is_harmless_skip:
            if outcome.status is not Status.SKIPPED or outcome.skip_code is None:
                return None
            return Skip(outcome.skip_code, f"the last snapshot was not run: {outcome.reason}")
    return None


def _missing_device(
    context: Context, plan: ModulePlan, unchecked_reason: Skip | None
) -> Skip | None:
    """Why a missing device limited the check, if it did. Only GPU code needs a GPU."""
    if plan.device_problem is None:
        return None
    if context.options.device.remote is not None:
        effect = "snapshots ran on this machine's CPU"
    elif unchecked_reason is not None and unchecked_reason.code is SkipCode.NEEDS_GPU:
        effect = "only the steps that a CPU can run were checked"
    else:
        return None
    return Skip(SkipCode.NO_DEVICE, f"{plan.device_problem}, so {effect}")


def _with_codegen_hint(plan: ModulePlan, outcome: Outcome) -> Outcome:
    kernel = plan.changes[-1].snapshot.kernels.get(outcome.kernel or "")
    is_on_gpu = plan.device is not None and plan.device.is_gpu
    hint = codegen_hint(kernel, plan.steps) if is_on_gpu and kernel else None
    return replace(outcome, reason="; ".join(filter(None, [outcome.reason, hint])) or None)


def _codegen_crash(context: Context, plan: ModulePlan) -> Outcome | None:
    """Runs code generation again, and returns its crash. No hook sees it fail the first time."""
    for name, kernel in plan.changes[-1].snapshot.kernels.items() if plan.changes else ():
        if kernel.engine is Engine.CODEGEN:
            failure = context.pool.ask(RunCodegen(name, kernel))
            if failure is not None and failure.kind in _BUILD_FAILURES:
                return crashed(FindingKind.BUILD_FAILED, failure.reason, name, failure.reason)
    return None

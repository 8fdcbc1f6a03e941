"""Checks one recorded module, and merges the outcomes of its entry functions step by step."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from relaywatch.check.codegen import executor_codegen_errors, kernel_codegen_failure
from relaywatch.check.context import Context
from relaywatch.check.entries import Entries
from relaywatch.check.functions import NOT_REACHED, FunctionResults, check_functions
from relaywatch.check.gpu.lowering_history import codegen_hint
from relaywatch.check.plan import ModulePlan
from relaywatch.check.replay.module import ModuleCalls
from relaywatch.check.steps.outcome import Outcome, crashed, skipped, worst
from relaywatch.data.device import Device
from relaywatch.data.recording import CODEGEN, Interruption, RecordedStep, Skip
from relaywatch.data.snapshot import Snapshot
from relaywatch.results import (
    Coverage,
    FindingKind,
    SkipCode,
    Status,
    StepDiff,
    StepKind,
)


@dataclass(frozen=True)
class CheckedStep:
    """A recorded step, with its outcome over all the entry functions."""

    recorded: RecordedStep | Interruption
    outcome: Outcome
    kernels: tuple[str, ...] = ()  # those that a TIR step changed
    before: Snapshot | None = None
    after: Snapshot | None = None  # None unless the step changed the module
    suspects: tuple[int, ...] = ()  # as in `Finding`, but by position


@dataclass(frozen=True)
class CheckedModule:
    """All the steps of one module."""

    steps: Sequence[CheckedStep]
    device: Device | None = None  # where it ran, if not on this machine's CPU
    inconclusive_reason: Skip | None = None  # why it is not clean, even if no step is wrong
    coverage: Coverage = field(default_factory=Coverage)
    diffs: Mapping[int, StepDiff] = field(default_factory=dict)  # by index in the report
    name: str = ""
    is_named: bool = False  # in messages, since the run has others


def check_module(
    context: Context,
    plan: ModulePlan,
    entries: Entries,
    calls: ModuleCalls,
    stray_error: str | None,
) -> CheckedModule:
    """Run the real calls and each entry through the steps. `stray_error` ended the compile."""
    if plan.is_ignored:
        return CheckedModule([CheckedStep(step, Outcome(Status.UNCHANGED)) for step in plan.steps])
    results = check_functions(context, plan, entries, calls)
    unchecked_reason = plan.problem or results.inconclusive_reason()
    unchecked_reason = _missing_device(context, plan, unchecked_reason) or unchecked_reason
    steps = list(_checked_steps(plan, results.outcomes(), unchecked_reason or NOT_REACHED))
    if stray_error is not None:
        steps = _with_codegen_crash(context, plan, steps, stray_error)
    steps = [_with_suspects(steps, at, results) for at in range(len(steps))]
    device = plan.device if entries.chosen else None
    coverage = results.coverage()
    simulated = tuple(name for name in coverage.kernels_run if name in context.simulated)
    context.simulated.clear()
    coverage = replace(coverage, kernels_simulated=simulated)
    return CheckedModule(steps, device, unchecked_reason, coverage)


def _with_suspects(
    steps: Sequence[CheckedStep], wrong: int, results: FunctionResults
) -> CheckedStep:
    """Adds to a wrong step those just before it that were skipped for its function and kernel."""
    step, unchecked = steps[wrong], []
    if not step.outcome.status.is_wrong:
        return step
    result = results.behind(step.outcome, wrong)
    for position in reversed(range(wrong)):
        outcome = steps[position].outcome
        if result is not None and outcome.status is not Status.UNCHANGED:
            outcome = result.outcomes.get(position, outcome)
        if outcome.by_kernel and step.outcome.by_kernel and step.outcome.kernel:
            outcome = outcome.by_kernel.get(step.outcome.kernel, outcome)
        if outcome.status not in (Status.SKIPPED, Status.UNCHANGED):
            break
        if outcome.status is Status.SKIPPED and not outcome.is_harmless_skip:
            unchecked.append(position)
    return replace(step, suspects=(*reversed(unchecked), wrong)) if unchecked else step


def _checked_steps(
    plan: ModulePlan, found: Mapping[int, list[Outcome]], otherwise: Skip
) -> Iterator[CheckedStep]:
    changes, previous = {change.position: change for change in plan.changes}, plan.original
    is_ill_formed = False
    for position, step in enumerate(plan.steps):
        outcome = Outcome(Status.UNCHANGED)
        if isinstance(step, Interruption) and is_ill_formed:
            reason = f"it was given the ill-formed module, and {step.reason}"
            outcome = skipped(Skip(SkipCode.ALREADY_BROKEN, reason))
        elif isinstance(step, Interruption):
            outcome = crashed(step.cause, step.reason, step.kernel, step.error_text)
        elif position in changes or position == 0:
            outcome = _merge(found.get(position, [])) or skipped(otherwise)
        after = changes[position].snapshot if position and position in changes else None
        if position in plan.same_module and not outcome.status.is_wrong:
            previous, after, outcome = after or previous, None, Outcome(Status.UNCHANGED)
        if step.kind is StepKind.CODEGEN and outcome.status.is_wrong:
            outcome = _with_codegen_hint(plan, outcome)
        if outcome.status not in (Status.UNCHANGED, Status.SKIPPED):
            is_ill_formed = outcome.kind is FindingKind.ILL_FORMED
        kernels: tuple[str, ...] = ()
        if after is not None and previous is not None and changes[position].is_tir_only:
            kernels = tuple(after.kernels_changed_since(previous))
        yield CheckedStep(step, outcome, kernels, previous, after)
        previous = after or previous


def _merge(outcomes: list[Outcome]) -> Outcome | None:
    """The worst outcome among the entry functions. Harmless skips count only if all are."""
    relevant = [outcome for outcome in outcomes if not outcome.is_harmless_skip] or outcomes
    return worst(relevant) if relevant else None


def _missing_device(
    context: Context, plan: ModulePlan, unchecked_reason: Skip | None
) -> Skip | None:
    """Why a missing device limited the check, if it did. Only GPU code needs a GPU."""
    if plan.device_problem is None:
        return None
    if context.options.device.remote is not None:
        reason = f"{plan.device_problem}, so snapshots ran on this machine's CPU"
    elif unchecked_reason is not None and unchecked_reason.code is SkipCode.NEEDS_GPU:
        reason = f"{plan.device_problem}, and {unchecked_reason.reason}"
    else:
        return None
    return Skip(SkipCode.NO_DEVICE, reason)


def _with_codegen_hint(plan: ModulePlan, outcome: Outcome) -> Outcome:
    kernel = plan.changes[-1].snapshot.kernels.get(outcome.kernel or "")
    is_on_gpu = plan.device is not None and plan.device.is_gpu
    hint = codegen_hint(kernel, plan.steps) if is_on_gpu and kernel else None
    return replace(outcome, reason="; ".join(filter(None, [outcome.reason, hint])) or None)


def _with_codegen_crash(
    context: Context, plan: ModulePlan, steps: list[CheckedStep], error: str
) -> list[CheckedStep]:
    """Runs code generation again, and blames it if it raises. No hook saw it fail."""
    if not plan.changes:
        return steps
    last, has_step = plan.changes[-1].snapshot, steps[-1].recorded.kind is StepKind.CODEGEN
    is_suspect = has_step and not steps[-1].outcome.status.is_wrong
    if is_suspect and (failure := kernel_codegen_failure(context.pool, last)):
        crash = crashed(FindingKind.BUILD_FAILED, failure.reason, failure.kernel, failure.reason)
        return [*steps[:-1], replace(steps[-1], outcome=crash)]
    has_crash = any(step.outcome.status is Status.CRASH for step in steps)
    if has_crash or error not in executor_codegen_errors(context.pool, last):
        return steps
    reason = f"generating the VM's code raises {error}"
    step = CheckedStep(
        RecordedStep(CODEGEN, kind=StepKind.CODEGEN),
        crashed(FindingKind.BUILD_FAILED, reason, None, error),
        before=last,
    )
    return [*(steps[:-1] if has_step else steps), step]

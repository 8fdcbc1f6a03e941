"""Finds the step that lowers an operator wrongly.

Such an operator runs by its definition for as long as a snapshot has it, so the step that lowers it
usually shows as a drift by itself. This adds the operator to that outcome, and covers the rest.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, pairwise

from relaywatch.check.executions.runner import FunctionRunner
from relaywatch.check.steps.outcome import Outcome
from relaywatch.check.steps.sequence import check_steps
from relaywatch.data.execution import Run
from relaywatch.data.graph import Event, plain_op_name
from relaywatch.data.operator_checks import WrongLowering
from relaywatch.results import Status, WarningCode, WrongTensor


def check_steps_and_operators(runner: FunctionRunner) -> tuple[FunctionRunner, dict[int, Outcome]]:
    """Return the runner that was used in the end, and the outcome of each change by position."""
    outcomes = check_steps(runner)
    while added := _added_and_wrong(runner, outcomes):
        runner = runner.checking(added)
        outcomes = check_steps(runner)
    if runner.program.checked_operators:
        outcomes |= _with_lowerings(runner, outcomes)
    return runner, outcomes


def _added_and_wrong(runner: FunctionRunner, outcomes: Mapping[int, Outcome]) -> frozenset[str]:
    """The wrongly lowered operators that a pass has added. The pass itself may be right."""
    program = runner.program
    for position, outcome in outcomes.items():
        change = program.changes[position]
        if (
            outcome.status is Status.DRIFT
            and not change.is_tir_only
            and _has_operators(runner, position)
        ):
            run = program.run_checking_operators(position)
            if isinstance(run, Run) and (new := run.operators.replaced - program.checked_operators):
                return new
    return frozenset()


def _has_operators(runner: FunctionRunner, position: int) -> bool:
    return any(node.kind == "operator" for node in runner.nodes(position))


def _with_lowerings(runner: FunctionRunner, outcomes: Mapping[int, Outcome]) -> dict[int, Outcome]:
    start, changed = runner.program.start, {}
    ran = [at for at in outcomes if _may_run(runner, at, outcomes[at])]
    wrong = {
        at: run.operators.wrong
        for at in [start, *sorted(ran)]
        if isinstance(run := runner.runs_at(at).run(), Run)
    }
    for before, after in pairwise(wrong):
        old, new = (Counter(each.operator.name for each in wrong[at]) for at in (before, after))
        gone = [each for each in wrong[before] if each.operator.name in old - new]
        if gone and (outcome := _blamed(runner, after, outcomes[after], gone)):
            changed[after] = outcome
    later = (at for at in outcomes if at > max(wrong) and outcomes[at].status.is_wrong)
    if any(not runner.program.changes[at].is_tir_only for at in later):
        return changed  # a step whose module does not run may have lowered them
    for each in {each.operator: each for each in wrong[max(wrong)]}.values():
        runner.context.warnings.add(
            WarningCode.WRONG_LOWERING,
            f"TVM lowers {each.operator} wrongly: its result differs from the operator's "
            "definition. No watched pass lowers it, so none is blamed, but a build will be wrong. "
            "Watch the build too, to get a finding that can be reduced.",
        )
    return changed


def _may_run(runner: FunctionRunner, position: int, outcome: Outcome) -> bool:
    has_failed = outcome.status in (Status.CRASH, Status.SKIPPED) and not outcome.is_harmless_skip
    return not (has_failed or runner.program.changes[position].is_tir_only)


def _blamed(
    runner: FunctionRunner, position: int, outcome: Outcome, gone: Sequence[WrongLowering]
) -> Outcome | None:
    """The step may also have removed these operators, or lowered them in a way of its own."""
    is_drift = outcome.status is Status.DRIFT
    repeated = (each for each in gone if _repeats(runner.events(position, each.call), each))
    folded = (
        each
        for each in gone
        if any(each.got in e.inputs for e in runner.events(position, each.call))
    )
    named = (each for each in gone if _may_be_first(outcome, each))
    wrong = next(chain(repeated, folded, named) if is_drift else repeated, None)
    if wrong is None or (not is_drift and runner.context.options.tolerance is not None):
        return None
    reason = f"its lowering of {wrong.operator} differs from that operator's definition"
    outcome = replace(outcome, reason=reason, op=wrong.operator.name, operator=str(wrong.operator))
    outcome = outcome if is_drift else replace(outcome, call=wrong.call)
    if not (is_drift and outcome.tensor and _may_be_first(outcome, wrong)):
        tensor = WrongTensor(wrong.site.name, wrong.site.expression, wrong.figures)
        outcome = replace(outcome, tensor=tensor, kernel=None, wrong_arrays=None)
    if is_drift:
        return outcome
    reaches_outputs = False if outcome.status is Status.EXACT else None
    return replace(
        outcome, status=Status.DRIFT, kind=wrong.figures.kind, reaches_outputs=reaches_outputs
    )


def _may_be_first(outcome: Outcome, wrong: WrongLowering) -> bool:
    """Whether a drift's first wrong tensor is unknown, or from a kernel named for the operator."""
    return outcome.tensor is None or plain_op_name(wrong.operator.name) in outcome.tensor.expression


def _repeats(events: Sequence[Event], wrong: WrongLowering) -> bool:
    """Whether a kernel that is named for the operator gives the same wrong tensor."""
    name = plain_op_name(wrong.operator.name)
    kernels = (event for event in events if _is_named(event.site.kernel or "", name))
    return any(wrong.got in event.outputs for event in kernels)


def _is_named(kernel: str, operator: str) -> bool:
    return operator in kernel or operator == plain_op_name(kernel)

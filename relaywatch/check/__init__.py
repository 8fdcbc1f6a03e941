"""Checks a recording, and gives its report. `check` is the entry point.

`module.py` checks each recorded module, `function.py` each of its entry functions, `replay/` the
real calls on it, and `steps/` each step. `verdict.py` turns the outcomes into the verdict.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from difflib import get_close_matches

from relaywatch.check.codegen import codegen_error
from relaywatch.check.context import Context, NoProgress, Progress, SaveInputs, WarningLog
from relaywatch.check.diffs import diffs_of
from relaywatch.check.entries import KeepWitness, choose_entries
from relaywatch.check.executions.shared_code import start_building
from relaywatch.check.instructions import StatesBefore, first_wrong_instruction, with_instructions
from relaywatch.check.memory_budget import open_cache
from relaywatch.check.module import CheckedModule, check_module
from relaywatch.check.plan import ImportedModels, ModulePlan, is_intended, plan_module, with_models
from relaywatch.check.replay.driver import CannotAnswer, DoesNotFit, DrivenModule, RunDriver
from relaywatch.check.replay.module import gather_calls
from relaywatch.check.step_tensors import TracedStep, trace_step
from relaywatch.check.verdict import make_report
from relaywatch.data.calls import RecordedCall
from relaywatch.data.recording import Recording
from relaywatch.execute.pool import Pool
from relaywatch.options import Options
from relaywatch.results import Report, WarningCode

__all__ = [
    "CannotAnswer",
    "DoesNotFit",
    "DrivenModule",
    "ImportedModels",
    "NoProgress",
    "Progress",
    "StatesBefore",
    "TracedStep",
    "check",
    "codegen_error",
    "first_wrong_instruction",
    "start_building",
    "trace_step",
]


def check(
    recording: Recording,
    options: Options,
    pool: Pool,
    *,
    progress: Progress | None = None,
    save_inputs: SaveInputs | None = None,
    models: ImportedModels | None = None,
    keep_witness: KeepWitness | None = None,
    run_driver: RunDriver | None = None,
    keep_calls: Callable[[int, Sequence[RecordedCall]], None] = lambda *_: None,
    states_before: StatesBefore | None = None,
) -> Report:
    """Run the recording's snapshots on the pool's workers, and report which steps are wrong.

    `keep_witness` is told of each function whose `input` step is wrong, and `keep_calls` of the
    real calls that show a step to be wrong, with that step's index. `states_before` gives the
    schedule by which a pass made a kernel.
    Raises `UsageError` if the options fit none of the recorded modules.
    """
    context = Context(options, pool, progress or NoProgress(), save_inputs, WarningLog())
    open_cache(context)
    pool.build_seconds = options.timeout
    plans: list[ModulePlan] = []
    for number, item in enumerate(recording.modules):
        first_index = sum(len(plan.steps) for plan in plans)
        plan = plan_module(context, number, item, first_index)
        plans.append(with_models(plan, (models or {}).get(number, {})))
    if not all(plan.is_idle for plan in plans):
        # Ignore the modules that no pass changed, such as those that a builder normalises.
        plans = [replace(plan, is_ignored=plan.is_idle) for plan in plans]
    work = list(zip(plans, choose_entries(context, plans, keep_witness), strict=True))
    all_calls = gather_calls(context, work, recording.calls, run_driver)
    spans = [entry.changes for _, entries in work for entry in entries.chosen]
    spans += [sequence.changes for calls in all_calls for sequence in calls.sequences]
    context.progress.expect(sum(len(changes[1:]) for changes in spans))
    _warn_of_unused_intended(context, plans)

    modules: list[CheckedModule] = []
    witness_calls: dict[int, Sequence[RecordedCall]] = {}
    has_several = sum(not plan.is_ignored for plan in plans) > 1
    for (plan, entries), calls in zip(work, all_calls, strict=True):
        context.warnings.subject = plan.name if has_several else None
        module = check_module(context, plan, entries, calls, recording.stray_error)
        names = [*(entry.name for entry in entries.chosen), *module.coverage.functions_run]
        first_index = sum(len(earlier.steps) for earlier in modules)
        diffs = diffs_of(context, list(dict.fromkeys(names)), module.steps, first_index)
        for index, step in enumerate(module.steps, first_index):
            if step.outcome.witness_calls:
                witness_calls[index] = step.outcome.witness_calls
                keep_calls(index, step.outcome.witness_calls)
        # The compared tensors are large, and were kept only for the diffs.
        steps = [
            replace(s, outcome=replace(s.outcome, compared_values=None, wrong_arrays=None))
            for s in module.steps
        ]
        modules.append(
            replace(module, steps=steps, diffs=diffs, name=plan.name, is_named=has_several)
        )
    context.warnings.subject = None
    report = make_report(recording, modules, context.warnings)
    if states_before is None:
        return report
    return with_instructions(report, recording, states_before, witness_calls, options, pool)


def _warn_of_unused_intended(context: Context, plans: Sequence[ModulePlan]) -> None:
    steps = [step for plan in plans for step in plan.steps[1:]]
    for name in context.options.intended:
        if not any(is_intended(step, [name]) for step in steps):
            close = get_close_matches(name, {step.pass_name for step in steps}, 1)
            guess = f" Did you mean {close[0]}?" if close else ""
            message = f"`intended` names {name}, and no such pass ran.{guess}"
            context.warnings.add(WarningCode.INTENDED_NOT_USED, message)

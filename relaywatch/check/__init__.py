"""Checks a recording, and gives its report. `check` is the entry point.

`module.py` checks each recorded module, `function.py` each of its entry functions, and `steps/`
each step. `verdict.py` then turns the outcomes into the findings and the verdict.
"""

from __future__ import annotations

from dataclasses import replace

from relaywatch.check.codegen import codegen_error
from relaywatch.check.context import Context, NoProgress, Progress, SaveInputs, WarningLog
from relaywatch.check.diffs import diffs_of
from relaywatch.check.entries import KeepWitness, choose_entries
from relaywatch.check.memory_budget import open_cache
from relaywatch.check.module import CheckedModule, check_module
from relaywatch.check.plan import ImportedModels, ModulePlan, plan_module, with_models
from relaywatch.check.verdict import make_report
from relaywatch.data.recording import Recording
from relaywatch.execute.pool import Pool
from relaywatch.options import Options
from relaywatch.results import Report

__all__ = ["ImportedModels", "NoProgress", "Progress", "check", "codegen_error"]


def check(
    recording: Recording,
    options: Options,
    pool: Pool,
    *,
    progress: Progress | None = None,
    save_inputs: SaveInputs | None = None,
    models: ImportedModels | None = None,
    keep_witness: KeepWitness | None = None,
) -> Report:
    """Run the recording's snapshots on the pool's workers, and report which steps are wrong.

    `keep_witness` is told of each function whose `input` step is wrong.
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
    context.progress.expect(sum(len(e.changes) - 1 for _, entries in work for e in entries.chosen))
    modules: list[CheckedModule] = []
    for plan, entries in work:
        names = [entry.name for entry in entries.chosen]
        module = check_module(context, plan, entries, recording.stray_error)
        first_index = sum(len(earlier.steps) for earlier in modules)
        diffs = diffs_of(context, names, module.steps, first_index)
        # The compared tensors are large, and were kept only for the diffs.
        steps = [replace(s, outcome=replace(s.outcome, compared_values=None)) for s in module.steps]
        modules.append(replace(module, steps=steps, diffs=diffs))
    return make_report(recording, modules, context.warnings)

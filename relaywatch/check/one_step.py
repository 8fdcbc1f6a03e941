"""Checks the later steps of one module again, without those before them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from relaywatch.check.context import Context, NoProgress, OnChecked, WarningLog
from relaywatch.check.entries import choose_entries
from relaywatch.check.memory_budget import open_cache
from relaywatch.check.module import check_module
from relaywatch.check.plan import plan_module
from relaywatch.check.replay.module import gather_calls
from relaywatch.check.steps.outcome import Outcome
from relaywatch.data.calls import RecordedCall, RecordedCalls
from relaywatch.data.recording import RecordedModule
from relaywatch.execute.pool import Pool
from relaywatch.options import Options


def check_from(
    module: RecordedModule,
    position: int,
    options: Options,
    pool: Pool,
    calls: Sequence[RecordedCall] = (),
    on_checked: OnChecked | None = None,
) -> list[Outcome]:
    """Return the outcomes of `module.steps[position:]`, and then that of any `codegen` step.

    The inputs are still those of the original. `calls` are real ones, to be replayed too.
    """
    context = Context(options, pool, NoProgress(), None, WarningLog(), position, on_checked)
    open_cache(context)
    plan = plan_module(context, 0, module, 0)
    (entries,) = choose_entries(context, [plan])
    recorded = RecordedCalls([replace(call, modules=(0,)) for call in calls])
    (gathered,) = gather_calls(context, [(plan, entries)], recorded, None)
    checked = check_module(context, plan, entries, gathered, None)
    return [step.outcome for step in checked.steps[position + 1 :]]

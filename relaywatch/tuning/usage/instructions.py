"""Finds the instruction of a MetaSchedule trace that broke a kernel, on that kernel's inputs."""

from __future__ import annotations

from dataclasses import replace

from relaywatch.check import check
from relaywatch.data.recording import RecordedModule, RecordedStep, Recording
from relaywatch.errors import UsageError
from relaywatch.execute.pool import Pool
from relaywatch.ir.kernels import save_kernel
from relaywatch.ir.tuners import ENTRY, adapter
from relaywatch.options import Options
from relaywatch.results.tuning import Tuner
from relaywatch.tuning.usage.matching import KernelMatch


def first_wrong_instruction(
    match: KernelMatch, module: RecordedModule, position: int, options: Options, pool: Pool
) -> str | None:
    """Check the trace one instruction at a time, and name the first that changes the result.

    `position` is that of the step that applied the database, among the module's steps.
    """
    tuner = adapter(Tuner.META_SCHEDULE)
    earlier = (getattr(step, "snapshot", None) for step in reversed(module.steps[:position]))
    before = next(filter(None, earlier), module.original)
    assert before is not None
    steps = []
    for stage in tuner.schedule_steps(tuner.with_trace(match.record))[1:]:
        kernel, _ = save_kernel(stage.module[ENTRY], {})
        snapshot = before.with_kernels({match.query.kernel: kernel})
        steps.append(RecordedStep(stage.label, snapshot=snapshot))
    replay = RecordedModule(before, [*steps], target=module.target)
    options = replace(options, reference=None, mode="every")
    try:
        report = check(Recording([replay]), options, pool)
    except UsageError:  # an earlier pass changed the parameters
        report = check(Recording([replay]), replace(options, inputs=()), pool)
    return None if report.culprit is None else report.culprit.pass_name

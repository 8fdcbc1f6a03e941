"""Finds the schedule primitive that made a kernel wrong, inside a pass that is to blame."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from relaywatch.check.one_step import check_from
from relaywatch.data.calls import RecordedCall
from relaywatch.data.recording import SCHEDULE, RecordedModule, RecordedStep, Recording
from relaywatch.data.snapshot import Kernel
from relaywatch.errors import UsageError
from relaywatch.execute.pool import Pool
from relaywatch.options import Options
from relaywatch.results import Finding, Report, StepKind, position_of

# Gives the instructions by which a pass made a kernel, each with the kernel as it left it.
StatesBefore: TypeAlias = Callable[[Kernel], Sequence[tuple[str, Kernel]]]


def with_instructions(
    report: Report,
    recording: Recording,
    states_before: StatesBefore,
    calls: Mapping[int, Sequence[RecordedCall]],
    options: Options,
    pool: Pool,
) -> Report:
    """Name the primitive in each finding on a pass that scheduled. `calls` are by step."""

    def completed(finding: Finding) -> Finding:
        step = report.steps[finding.step]
        module, position = recording.modules[step.module], position_of(report, step)
        if step.kind is not StepKind.PASS or finding.kernel is None:
            return finding
        kernel = module.snapshot_before(position + 1).kernels.get(finding.kernel)
        is_changed = kernel != module.snapshot_before(position).kernels.get(finding.kernel)
        if not (states := states_before(kernel) if kernel and is_changed else ()):
            return finding
        own = calls.get(finding.step, ())
        found = first_wrong_instruction(finding, module, position, states, options, pool, own)
        return replace(finding, instruction=found)

    return replace(report, findings=tuple(map(completed, report.findings)))


def first_wrong_instruction(
    finding: Finding,
    module: RecordedModule,
    position: int,
    states: Sequence[tuple[str, Kernel]],
    options: Options,
    pool: Pool,
    calls: Sequence[RecordedCall] = (),
) -> str | None:
    """Put the instructions in the place of the step at `position`, and name the first wrong one.

    `states` has each instruction, with the finding's kernel as it left it.
    """
    before = module.snapshot_before(position)
    steps = [
        RecordedStep(
            SCHEDULE,
            snapshot=before.with_kernels({str(finding.kernel): kernel}),
            kind=StepKind.SCHEDULE,
            instruction=instruction,
        )
        for instruction, kernel in states
    ]
    replay = replace(module, steps=[*module.steps[:position], *steps])
    effort = options.effort if finding.condition else "quick"
    options = replace(options, reference=None, entry=finding.function, effort=effort)
    try:
        outcomes = check_from(replay, position, options, pool, calls)
    except UsageError:  # `inputs` or `shape` are for another module
        outcomes = check_from(replay, position, replace(options, inputs=(), shapes=()), pool, calls)
    pairs = zip(steps, outcomes, strict=False)
    return next((step.instruction for step, outcome in pairs if outcome.status.is_wrong), None)

"""Compares the original on the device with the original on this machine's CPU."""

from __future__ import annotations

from dataclasses import replace

from relaywatch.check.executions.program import FunctionProgram
from relaywatch.check.executions.runner import FunctionRunner
from relaywatch.check.executions.snapshot_runs import SnapshotRuns
from relaywatch.check.steps.comparison import History, compare, largest_error
from relaywatch.check.steps.inner_fault import with_first_wrong
from relaywatch.check.steps.outcome import ComparedValues, Outcome
from relaywatch.check.steps.symptoms import figures_of
from relaywatch.data.device import real
from relaywatch.data.execution import Run
from relaywatch.execute.failure import Failure
from relaywatch.results import Status, WarningCode

_LARGEST_APPROXIMATION = 1e-2  # as a relative L2. CUDA's fast tanh is good to 5e-4.


def with_unscheduled_on_host(
    program: FunctionProgram, why: str
) -> tuple[FunctionProgram, Run | Failure] | None:
    """Run the baseline again, with the kernels that the user has not scheduled on the CPU.

    The GPU schedule that those get is RelayWatch's choice, so a fault in it must blame no one.
    Returns the new program and its run, or None if nothing would change.
    """
    device = program.device
    if device is None or not (device.is_gpu and device.takes_unscheduled):
        return None
    program = replace(program, device=replace(device, takes_unscheduled=False))
    run = program.run(program.start)
    if isinstance(run, Run):
        message = f"Kernels with no GPU schedule ran on the CPU, since {why}."
        program.context.warnings.add(WarningCode.RAN_ON_CPU, message)
    return program, run


def crosscheck_on_host(runner: FunctionRunner) -> tuple[FunctionRunner, Outcome | None]:
    """Return the runner to go on with, and the outcome of `input` if the device alone is wrong.

    Steps are compared on the device, where a fault that all snapshots share would not show.
    """
    program, tolerance = runner.program, runner.context.options.tolerance
    if real(program.device) is None:
        return runner, None
    on_host = replace(program, device=None)
    host = FunctionRunner(on_host, on_host.run(program.start), runner.updated)
    if host.original.failure is not None:
        return runner, None  # it is already GPU code
    history = History([host.original])
    comparison = compare(history, runner.original.narrow_only(), tolerance)
    if not comparison.status.is_wrong or runner.original.lacks_evidence:
        return runner, None
    error = largest_error(host.original, runner.original)
    is_slight = error is not None and error < _LARGEST_APPROXIMATION
    if is_slight and not compare(history, runner.original, tolerance).status.is_wrong:
        return runner, None  # they agree in float64, for which a GPU has no fast math
    if _agrees(history, runner.runs_at(max(program.changes)), runner):
        why = f"TVM's fallback schedule gives wrong results on {program.device}"
        if moved := with_unscheduled_on_host(program, why):
            return FunctionRunner(*moved, runner.updated), None
    reason = (
        f"the original is right on this machine's CPU and wrong on {program.device}, so suspect "
        "that device's code generator, driver or hardware"
    )
    outcome = Outcome(
        Status.DRIFT,
        reason,
        figures_of(comparison),
        error,
        compared_values=ComparedValues(comparison.worst_call),
    )
    call = comparison.worst_call[0].slot.call if comparison.compared else 0
    traces = host.events(program.start, call), runner.events(program.start, call)
    return runner, with_first_wrong(outcome, comparison, *traces)


def _agrees(history: History, runs: SnapshotRuns, runner: FunctionRunner) -> bool:
    if runs.failure is not None:
        return False
    return not compare(
        history, runs.narrow_only(), runner.context.options.tolerance
    ).status.is_wrong

"""Finds out whether the original's results depend on a read out of bounds."""

from __future__ import annotations

from collections.abc import Mapping

from relaywatch.check.executions.runner import FunctionRunner
from relaywatch.check.executions.undefined import CHECKED, Undefined, undefined_by
from relaywatch.check.steps.outcome import Outcome
from relaywatch.data.execution import Run, UndefinedKind
from relaywatch.data.recording import Skip
from relaywatch.results import SkipCode


def suspected_stray_reads(runner: FunctionRunner) -> Undefined | None:
    """Do as `undefined_by_stray_reads`, unless the baseline is slow and shows no sign of one."""
    is_suspect = bool(runner.original.result.undefined) or runner.is_worth_rerunning
    return undefined_by_stray_reads(runner) if is_suspect else None


def undefined_by_stray_reads(runner: FunctionRunner) -> Undefined | None:
    """Run the baseline with checked reads. Return None if no result depends on one that misses."""
    return undefined_by(runner.original, {UndefinedKind.READ})


def stray_read_in_blamed_kernel(
    runner: FunctionRunner, outcomes: Mapping[int, Outcome]
) -> Undefined | None:
    """Return a stray read by a kernel whose change does not reach the outputs, if there is one.

    The outputs do not depend on it then, but the kernel's own results may.
    """
    hidden = [o for o in outcomes.values() if o.status.is_wrong and o.reaches_outputs is False]
    run = runner.original.run(CHECKED) if hidden else None
    read = run.undefined.get(UndefinedKind.READ) if isinstance(run, Run) else None
    calls = [o.call for o in hidden if read and o.kernel == read.kernel]
    return Undefined(read, {}, calls[0] or 0) if read and calls else None


def stray_read_skip(undefined: Undefined, runner: FunctionRunner) -> Skip:
    """Return why no step can be judged."""
    remedy = (
        "Correct that, or give `inputs` that are valid for it"
        if runner.program.argument_sets.generated
        else "Correct that, or the indices in `inputs`"
    )
    reason = f"the original is undefined, since {undefined.operation}. {remedy}"
    return Skip(SkipCode.UNDEFINED_ORIGINAL, reason)

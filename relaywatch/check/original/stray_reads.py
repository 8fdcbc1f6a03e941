"""Finds out whether the original's results depend on a read out of bounds."""

from __future__ import annotations

from relaywatch.check.executions.runner import FunctionRunner
from relaywatch.check.executions.undefined import Undefined, undefined_by
from relaywatch.data.execution import UndefinedKind
from relaywatch.data.recording import Skip
from relaywatch.results import SkipCode


def suspected_stray_reads(runner: FunctionRunner) -> Undefined | None:
    """Do as `undefined_by_stray_reads`, unless the baseline is slow and shows no sign of one."""
    is_suspect = bool(runner.original.result.undefined) or runner.is_worth_rerunning
    return undefined_by_stray_reads(runner) if is_suspect else None


def undefined_by_stray_reads(runner: FunctionRunner) -> Undefined | None:
    """Run the baseline with checked reads. Return None if no result depends on one that misses."""
    return undefined_by(runner.original, {UndefinedKind.READ})


def stray_read_skip(undefined: Undefined, runner: FunctionRunner) -> Skip:
    """Return why no step can be judged."""
    remedy = (
        "Correct that, or give `inputs` that are valid for it"
        if runner.program.argument_sets.generated
        else "Correct that, or the indices in `inputs`"
    )
    reason = f"the original is undefined, since {undefined.operation}. {remedy}"
    return Skip(SkipCode.UNDEFINED_ORIGINAL, reason)

"""Warns of a step that keeps a result's values, and changes its element type."""

from __future__ import annotations

from collections.abc import Mapping

from relaywatch.check.executions.runner import FunctionRunner
from relaywatch.check.executions.snapshot_runs import Slot, SnapshotRuns
from relaywatch.check.steps.outcome import Outcome
from relaywatch.data.dtypes import epsilon, is_float
from relaywatch.results import Status, WarningCode


def warn_of_changed_types(runner: FunctionRunner, outcomes: Mapping[int, Outcome]) -> None:
    """Warn once for each output whose type changes. The judge compares only numbers.

    It looks at the snapshots that have already run, up to the first wrong one.
    """
    program, unchanged = runner.program, _output_types(runner.original)
    for position in sorted(outcomes):
        status, snapshot = outcomes[position].status, runner.runs_at(position)
        if status.is_wrong:
            return
        if status is Status.SKIPPED or not snapshot.has_run:
            continue
        for slot, new in _output_types(snapshot).items():
            old = unchanged.get(slot, new)
            if new != old and not _is_narrower_float(new, old):
                del unchanged[slot]
                runner.context.warnings.add(
                    WarningCode.RESULT_TYPE_CHANGED,
                    f"After {program.changes[position].pass_name}, {slot.name} of "
                    f"{program.function_of(slot.call)} is {new} instead of {old}. Its values "
                    "agree, but callers that rely on its type will break.",
                )


def _output_types(snapshot: SnapshotRuns) -> dict[Slot, str]:
    tensors = snapshot.tensors().items()
    return {slot: tensor.dtype for slot, tensor in tensors if slot.argument is None}


def _is_narrower_float(new: str, old: str) -> bool:
    """Mixed precision does this on purpose, and what it costs shows as `lossy`."""
    return is_float(new) and is_float(old) and epsilon(new) > epsilon(old)

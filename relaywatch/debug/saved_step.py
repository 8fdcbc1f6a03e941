"""Reads one step of a run folder, with all that is needed to run it again."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from relaywatch import options
from relaywatch.data.calls import RecordedCall
from relaywatch.data.recording import RecordedModule
from relaywatch.data.snapshot import Snapshot
from relaywatch.data.tensors import Array
from relaywatch.errors import UsageError, brief
from relaywatch.ir.compat import environment
from relaywatch.ir.compat.devices import target_of
from relaywatch.judge.tolerance import Tolerance
from relaywatch.options import Options
from relaywatch.results import Report, Step, StepKind, position_of
from relaywatch.runfolder.arrays import read_inputs, read_reference
from relaywatch.runfolder.calls import read_witness_calls
from relaywatch.runfolder.folder import RunFolder
from relaywatch.runfolder.journal import read_recording
from relaywatch.runfolder.settings import read_settings

_DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    LookupError,
    TypeError,
    RuntimeError,
    AttributeError,
    zlib.error,
    zipfile.BadZipFile,
)


@dataclass(frozen=True)
class SavedStep:
    """A step, with the recording of its module and the run's options and inputs.

    `position` is its index in the module's steps: -1 for `input`, and one past the end for
    `codegen`.
    """

    report: Report
    step: Step
    folder: RunFolder
    module: RecordedModule
    position: int
    options: Options
    inputs: tuple[dict[str, Array], ...]  # of each call of each entry, by name
    calls: tuple[RecordedCall, ...]  # the real calls that lead to its failure, if any do
    script_calls: tuple[RecordedCall, ...]  # all that were recorded on its module

    def snapshot_before(self, position: int) -> Snapshot:
        """Return the module as the step at `position` received it."""
        return self.module.snapshot_before(position)


def open_step(report: Report, step: Step) -> SavedStep:
    """Load a step from its report's folder. Raises `UsageError` if this TVM cannot."""
    if report.folder is None:
        raise UsageError(
            "This run's folder could not be written. Watch it again with another `out`."
        )
    _require_like_tvm(report)
    folder, position = RunFolder(report.folder), position_of(report, step)
    with reading(folder):
        recording = read_recording(folder)
        module = recording.modules[step.module]
        recorded = module.steps[position : position + 1] if position >= 0 else []
        if position > len(module.steps) or module.original is None:
            raise ValueError(f"its journal does not reach step {step.index}")
        if recorded and recorded[0].pass_name != step.pass_name:
            raise ValueError("it now holds another run")
        if module.target is not None:
            target_of(module.target)
        is_culprit = report.culprit is not None and report.culprit.step == step.index
        return SavedStep(
            report,
            step,
            folder,
            module,
            position,
            _options(folder, has_reference=is_culprit and step.kind is StepKind.INPUT),
            tuple(read_inputs(folder, step.module)) or ({},),
            read_witness_calls(folder, None if is_culprit else step.index),
            tuple(call for call in recording.calls.kept if step.module in call.modules),
        )


@contextmanager
def reading(folder: RunFolder) -> Iterator[None]:
    """Turn whatever a damaged run folder raises into a `UsageError`."""
    try:
        yield
    except _DAMAGE as error:
        raise UsageError(
            f"Cannot read the snapshots in {folder.path} ({brief(error, 200)}). "
            "Copy the whole run folder, or watch the compile again."
        ) from error


def _require_like_tvm(report: Report) -> None:
    here = environment()["tvm"]
    there = report.environment.get("tvm", here)
    if here.split(".")[:2] != there.split(".")[:2]:
        raise UsageError(
            f"This run was made with TVM {there}, whose snapshots TVM {here} cannot load. "
            "Open it where it was made, or watch the compile again here."
        )


def _options(folder: RunFolder, *, has_reference: bool) -> Options:
    saved = read_settings(folder)
    parsed = options.parse(
        entry=saved.entry,
        seed=saved.seed,
        timeout=saved.timeout,
        device=saved.device,
        jobs=1,
        intended=saved.intended,
    )
    budgets = [b and Tolerance(*map(float, b)) for b in (saved.budget, saved.reference_budget)]
    return replace(
        parsed,
        effort="quick",  # the saved inputs show the failure
        tolerance=budgets[0],
        reference_tolerance=budgets[1],
        sizes={str(name): int(size) for name, size in dict(saved.sizes).items()},
        reference=read_reference(folder) if has_reference else None,
    )

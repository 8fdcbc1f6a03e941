"""Reads what a reduction needs from a run folder."""

from __future__ import annotations

import zipfile
import zlib
from dataclasses import dataclass, replace

from relaywatch import options
from relaywatch.data.calls import RecordedCall
from relaywatch.data.operator_calls import WrongImport
from relaywatch.data.recording import RecordedModule, RecordedStep
from relaywatch.data.snapshot import Snapshot
from relaywatch.data.tensors import Array
from relaywatch.errors import UsageError, brief
from relaywatch.ir.compat import environment
from relaywatch.ir.compat.devices import target_of
from relaywatch.judge.tolerance import Tolerance
from relaywatch.options import Options
from relaywatch.results import Finding, Report, StepKind
from relaywatch.runfolder.arrays import read_inputs, read_reference
from relaywatch.runfolder.calls import read_witness_calls
from relaywatch.runfolder.folder import RunFolder
from relaywatch.runfolder.journal import read_recording
from relaywatch.runfolder.settings import read_settings
from relaywatch.runfolder.wrong_import import read_wrong_import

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
class SavedRun:
    """A run's culprit, with the recording of its module and the run's options and inputs.

    `position` is the culprit's index in the module's steps: -1 for `input`, and one past the end
    for `codegen`.
    """

    report: Report
    finding: Finding
    folder: RunFolder
    module: RecordedModule
    position: int
    options: Options
    inputs: tuple[dict[str, Array], ...]  # of each call of each entry, by name
    wrong_import: WrongImport | None = None  # the operator to blame, if the culprit is `input`
    calls: tuple[RecordedCall, ...] = ()  # the real calls that lead to the failure, if any do

    @property
    def step_kind(self) -> StepKind:
        """Whether the culprit is a pass, or a step such as `input` or `codegen`."""
        return self.report.steps[self.finding.step].kind

    @property
    def has_state(self) -> bool:
        """Whether the failure shows in a call that needs earlier ones."""
        return any(call.objects for call in self.calls)

    def snapshot_before(self, position: int) -> Snapshot:
        """Return the module as the step at `position` received it."""
        steps = reversed(self.module.steps[: max(position, 0)])
        changed = (step.snapshot for step in steps if isinstance(step, RecordedStep))
        found = next(filter(None, changed), self.module.original)
        assert found is not None
        return found

    def changes(self, start: int) -> list[int]:
        """Return the positions of the changed steps, from `start` up to the culprit."""
        steps = self.module.steps
        return [at for at in range(start, self.position) if getattr(steps[at], "snapshot", None)]


def open_culprit(report: Report) -> SavedRun:
    """Load the run behind a report. Raises `UsageError` if it cannot be reduced here."""
    finding = report.culprit
    if finding is None:
        raise UsageError(
            f"This run is {report.verdict}, so there is nothing to reduce. "
            "Give a run whose verdict is drift or crash."
        )
    if report.folder is None:
        raise UsageError(
            "This run's folder could not be written. Watch it again with another `out`."
        )
    _require_like_tvm(report)
    folder = RunFolder(report.folder)
    try:
        number = report.steps[finding.step].module
        module = read_recording(folder).modules[number]
        position = finding.step - min(s.index for s in report.steps if s.module == number) - 1
        if position > len(module.steps) or module.original is None:
            raise ValueError("its journal does not reach the culprit")
        if module.target is not None:
            target_of(module.target)
        inputs = tuple(read_inputs(folder, number)) or ({},)
        kind = report.steps[finding.step].kind
        saved_options = _options(folder, kind)
        wrong = read_wrong_import(folder) if kind is StepKind.INPUT else None
        calls = read_witness_calls(folder, None)
        return SavedRun(
            report, finding, folder, module, position, saved_options, inputs, wrong, calls
        )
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
            "Reduce it where it was made, or watch the compile again here."
        )


def _options(folder: RunFolder, step_kind: StepKind) -> Options:
    saved = read_settings(folder)
    parsed = options.parse(
        entry=saved.entry, seed=saved.seed, timeout=saved.timeout, device=saved.device, jobs=1
    )
    budgets = [b and Tolerance(*map(float, b)) for b in (saved.budget, saved.reference_budget)]
    return replace(
        parsed,
        effort="quick",  # the saved inputs show the failure
        tolerance=budgets[0],
        reference_tolerance=budgets[1],
        sizes={str(name): int(size) for name, size in dict(saved.sizes).items()},
        reference=read_reference(folder) if step_kind is StepKind.INPUT else None,
    )

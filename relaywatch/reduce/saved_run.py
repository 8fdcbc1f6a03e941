"""What a run folder knows about its culprit."""

from __future__ import annotations

import zipfile
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from relaywatch import options
from relaywatch.data.snapshot import Snapshot
from relaywatch.data.tensors import Array
from relaywatch.errors import UsageError, brief
from relaywatch.ir.devices import target_of
from relaywatch.ir.versions import environment
from relaywatch.judge.budget import Budget
from relaywatch.options import Options
from relaywatch.record.folder import INPUTS, REFERENCE, RunFolder
from relaywatch.record.journal import read_recording
from relaywatch.record.recording import RecordedModule, RecordedStep
from relaywatch.record.settings import read_settings
from relaywatch.results import Finding, Report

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
    """`position` is the culprit's among the module's steps: -1 for `input`, last for `codegen`."""

    report: Report
    finding: Finding
    folder: RunFolder
    module: RecordedModule
    position: int
    options: Options
    inputs: tuple[dict[str, Array], ...]  # of each call of each entry, by name

    def snapshot_before(self, position: int) -> Snapshot:
        steps = reversed(self.module.steps[: max(position, 0)])
        changed = (step.snapshot for step in steps if isinstance(step, RecordedStep))
        found = next(filter(None, changed), self.module.original)
        assert found is not None
        return found

    def changes(self, start: int) -> list[int]:
        """The positions of the steps that changed the module, from `start` up to the culprit."""
        steps = self.module.steps
        return [at for at in range(start, self.position) if getattr(steps[at], "snapshot", None)]


def open_culprit(report: Report) -> SavedRun:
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
        inputs = _inputs(folder.path, number)
        return SavedRun(
            report, finding, folder, module, position, _options(folder, finding), inputs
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


def _options(folder: RunFolder, finding: Finding) -> Options:
    saved, reference = read_settings(folder), folder.path / INPUTS / f"{REFERENCE}.npz"
    parsed = options.parse(
        entry=saved.entry, seed=saved.seed, timeout=saved.timeout, device=saved.device, jobs=1
    )
    budgets = [b and Budget(*map(float, b)) for b in (saved.budget, saved.reference_budget)]
    has_reference = finding.pass_name == "input" and reference.exists()
    return replace(
        parsed,
        budget=budgets[0],
        reference_budget=budgets[1],
        sizes={str(name): int(size) for name, size in dict(saved.sizes).items()},
        reference=tuple(_arrays(reference).values()) if has_reference else None,
    )


def _inputs(folder: Path, module: int) -> tuple[dict[str, Array], ...]:
    calls = []
    for first in sorted((folder / INPUTS).glob(f"module{module}-entry*-call1.npz")):
        calls.append(_arrays(first))
        if (second := first.with_name(first.name.replace("call1", "call2"))).exists():
            calls.append(calls[-1] | _arrays(second))
    return tuple(calls) or ({},)


def _arrays(file: Path) -> dict[str, Array]:
    with np.load(file, allow_pickle=False) as archive:
        return dict(archive)

"""`relaywatch.compare`: checks two modules against each other, as if a pass had made the second."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from relaywatch import options
from relaywatch.data.recording import RecordedModule, RecordedStep
from relaywatch.debug.saved_step import open_step
from relaywatch.errors import DriftError, Unsupported, UsageError
from relaywatch.ir.compat.devices import current_target, require_device
from relaywatch.ir.importers import as_module, renamed_like
from relaywatch.ir.modules import ModuleView
from relaywatch.models.formats import format_of
from relaywatch.models.loaders.tvm_module import read_module
from relaywatch.models.model import ModelFormat
from relaywatch.options import Options
from relaywatch.record.snapshotter import Snapshotter
from relaywatch.report.text import terminal, wording
from relaywatch.results import Report, Status, StepKind
from relaywatch.runfolder.folder import REPORT
from relaywatch.runfolder.reader import open_run
from relaywatch.watch.session import Session

_FIRST_RUN = "the first run's passes"
_FILES = (ModelFormat.JSON, ModelFormat.SCRIPT, ModelFormat.RELAY_TEXT)
_KINDS = "an IRModule, a function, a file with one as JSON or TVMScript, or a run folder"


def compare(a: Any, b: Any, **arguments: Any) -> Report:
    """Check that `b` gives the results of `a`, print the summary, and return the report.

    Each is an `IRModule`, a function such as a `PrimFunc`, a file that holds one, or a run, whose
    last snapshot is taken. `arguments` are those of `RelayWatch`.
    """
    parsed = options.parse(**arguments)
    report = compare_quietly(a, b, parsed)
    with suppress(OSError, ValueError):  # a closed or full stream
        terminal.print_summary(report)
    if report.culprit is not None and parsed.on_drift == "raise":
        raise DriftError(wording.headline(report), report)
    return report


def compare_quietly(a: Any, b: Any, parsed: Options) -> Report:
    """Do as `compare` does, but print and raise nothing about the result."""
    require_device(parsed.device)
    sides = [_read(side) for side in (a, b)]
    if not any(isinstance(side, RecordedModule) for side in sides):
        sides[1] = renamed_like(sides[1], sides[0])
    first, second = map(_recorded, sides)
    steps = []
    before, after = (side.snapshot_before(len(side.steps)) for side in (first, second))
    if before != first.original:  # only the original says what its inputs must be
        steps.append(RecordedStep(_FIRST_RUN, snapshot=before))
        parsed = replace(parsed, intended=(*parsed.intended, _FIRST_RUN))
    changed = None if after == before else after
    steps.append(RecordedStep(StepKind.COMPARE.value, snapshot=changed, kind=StepKind.COMPARE))
    session = Session(parsed)
    session.add_module(
        RecordedModule(first.original, [*steps], target=second.target or first.target)
    )
    return session.finish()


def _read(given: Any) -> Any:
    """An IRModule, or the module that a run changed last."""
    if isinstance(given, str | os.PathLike):
        path = Path(given).expanduser()
        if not path.exists():
            raise UsageError(f"{path} does not exist. Give {_KINDS}.")
        if path.is_dir() or path.name == REPORT:
            return _read(open_run(path))
        if (kind := format_of(path)) not in _FILES:
            raise UsageError(f"{path} is not a TVM module. For a model, use `relaywatch check`.")
        return read_module(path, kind)
    if isinstance(given, Report):
        changed = [step for step in given.steps if step.status is not Status.UNCHANGED]
        if not given.steps:
            raise UsageError(f"The run in {given.folder} recorded no module. Give {_KINDS}.")
        return open_step(given, (changed or given.steps)[-1]).module
    if (module := as_module(getattr(given, "mod", given))) is None:  # a Schedule has `mod`
        raise UsageError(f"Cannot compare a {type(given).__name__}. Give {_KINDS}.")
    return module


def _recorded(side: Any) -> RecordedModule:
    if isinstance(side, RecordedModule):
        return side
    try:
        return RecordedModule(Snapshotter().snapshot(ModuleView.of(side)), target=current_target())
    except Unsupported as error:
        raise UsageError(f"Cannot compare this module: {error}.") from error

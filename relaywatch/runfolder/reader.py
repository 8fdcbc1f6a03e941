"""Opens the report of a saved run."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from relaywatch.errors import UsageError
from relaywatch.results import Report, StepDiff, diff_from_json, report_from_json
from relaywatch.runfolder import legacy
from relaywatch.runfolder.folder import REPORT, RUNS, diff_name, holds_a_run


def open_run(path: str | os.PathLike[str]) -> Report:
    """Return the report of a saved run, given its folder or its `report.json`.

    It needs no TVM. Raises `UsageError` if that is not a run that this release can read.
    """
    return read_report(path)[0]


def read_report(path: str | os.PathLike[str]) -> tuple[Report, dict[str, Any]]:
    """Return a saved run's report, and its JSON exactly as it was saved. Raises `UsageError`."""
    given = Path(path)
    file = given / REPORT if given.is_dir() else given
    if not file.exists():
        raise UsageError(_missing_report(given))
    try:
        saved = json.loads(file.read_bytes())
        report = report_from_json(saved)
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"{file} is not a report that this RelayWatch can read: {error}. "
            "Give a run folder, or watch the compile again."
        ) from error
    if "warning_codes" not in saved:  # it was added together with every `kind`
        report = legacy.with_kinds(report)
    return replace(report, folder=file.parent, diffs=_SavedDiffs(file.parent, report)), saved


def _missing_report(given: Path) -> str:
    if not given.exists():
        return f"{given} does not exist. Give a run folder, such as one under {RUNS}/."
    if runs := sorted(given.glob(f"*/{REPORT}")):
        return f"{given} holds runs but is not one. The latest is {runs[-1].parent}."
    if holds_a_run(given):
        return f"{given} has no {REPORT}: its check is still going on, or was stopped."
    return f"{given} has no {REPORT}, so it is not a run folder."


class _SavedDiffs(Mapping[int, StepDiff]):
    """A run's diffs. Each is read when it is wanted, so a verdict can be shown without them."""

    def __init__(self, folder: Path, report: Report) -> None:
        files = ((step, folder.absolute() / diff_name(step.index)) for step in report.steps)
        # `input`, and a pass that raised, have no changes but may have a file with their module.
        self._files = {step.index: file for step, file in files if step.changes or file.is_file()}

    def __getitem__(self, step: int) -> StepDiff:
        file = self._files[step]
        try:
            return diff_from_json(json.loads(file.read_bytes()))
        except (OSError, ValueError, RecursionError) as error:
            why = error.strerror if isinstance(error, OSError) else error
            raise UsageError(
                f"Cannot read {file}: {why}. Copy the whole run folder, or watch the compile again."
            ) from error

    def __iter__(self) -> Iterator[int]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)

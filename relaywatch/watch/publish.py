"""The end of a watch: checks the recording, and writes the results into the run folder."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from relaywatch.check import ImportedModels, StatesBefore, check
from relaywatch.data.calls import RecordedCall
from relaywatch.data.operator_calls import Witness
from relaywatch.data.recording import Recording
from relaywatch.errors import brief
from relaywatch.execute.pool import Pool
from relaywatch.ir.compat import environment
from relaywatch.judge.tolerance import Tolerance
from relaywatch.options import Options
from relaywatch.report.html.page import render_page
from relaywatch.report.text.progress import ProgressBar
from relaywatch.results import (
    Report,
    SkipCode,
    StepKind,
    Verdict,
    WarningCode,
    report_to_json,
    with_warning,
)
from relaywatch.runfolder.arrays import write_inputs, write_reference
from relaywatch.runfolder.calls import write_witness_calls
from relaywatch.runfolder.folder import PAGE, REPORT, RunFolder
from relaywatch.runfolder.settings import SavedOptions, write_settings
from relaywatch.runfolder.wrong_import import write_wrong_import
from relaywatch.watch.driver import run_driver


def check_recording(
    recording: Recording,
    options: Options,
    pool: Pool,
    folder: RunFolder,
    models: ImportedModels | None = None,
    states_before: StatesBefore | None = None,
) -> Report:
    """Check with a progress bar, and save the inputs and options that `reduce` will need."""
    witnesses: dict[tuple[int, str | None], tuple[int, Witness]] = {}

    def keep(module: int, entry: int, function: str, witness: Witness) -> None:
        witnesses[module, function] = entry, witness

    calls: dict[int, Sequence[RecordedCall]] = {}
    with ProgressBar() as progress:
        report = check(
            recording,
            options,
            pool,
            progress=progress,
            save_inputs=partial(write_inputs, folder),
            models=models,
            keep_witness=keep,
            run_driver=options.driver and partial(run_driver, options.driver),
            keep_calls=calls.__setitem__,
            states_before=states_before,
        )
    if recording.modules:
        write_settings(folder, _saved_options(options))
    for finding in report.findings:
        if finding.step in calls:
            later = None if finding is report.culprit else finding.step
            write_witness_calls(folder, calls[finding.step], later)
    if (culprit := report.culprit) is not None:
        step = report.steps[culprit.step]
        if step.kind is StepKind.INPUT and (step.module, culprit.function) in witnesses:
            _write_witness(folder, step.module, *witnesses[step.module, culprit.function])
    return report


def _write_witness(folder: RunFolder, module: int, entry: int, witness: Witness) -> None:
    """Its inputs replace the first call's, to which the saved results must belong."""
    write_inputs(folder, module, entry, 0, witness.inputs)
    write_reference(folder, witness.expected)
    if witness.wrong_import is not None:
        write_wrong_import(folder, witness.wrong_import)


def _saved_options(options: Options) -> SavedOptions:
    def pair(tolerance: Tolerance | None) -> tuple[float, float] | None:
        return (tolerance.rtol, tolerance.atol) if tolerance else None

    device = options.device
    return SavedOptions(
        entry=options.entry,
        seed=options.seed,
        timeout=options.timeout,
        budget=pair(options.tolerance),
        reference_budget=pair(options.reference_tolerance),
        sizes=dict(options.sizes),
        intended=options.intended,
        device=f"{device.kind}:{device.index}" if device.kind and device.remote is None else None,
    )


def unchecked(reason: str, code: SkipCode = SkipCode.INTERNAL_ERROR) -> Report:
    """Return the report of a run in which no step was checked."""
    return Report(Verdict.INCONCLUSIVE, reason=reason, reason_code=code)


def publish(report: Report, folder: RunFolder) -> Report:
    """Write the diffs, the page and `report.json`, and return the report with its `folder` set.

    `report.json` comes last, so a folder that has it is complete.
    """
    report = replace(report, environment={**environment(), **report.environment})
    if folder.error is None:
        report = _write_pictures(report, folder)
    if folder.error is not None:
        report = _with_disk_warning(report, folder)
    had_error = folder.error is not None
    text = json.dumps(report_to_json(report), indent=1, allow_nan=False)
    if not folder.write(REPORT, text.encode()) and not had_error:
        report = _with_disk_warning(report, folder)
    return replace(report, folder=folder.path if folder.error is None else None)


def _write_pictures(report: Report, folder: RunFolder) -> Report:
    """Writes the diffs and the page. A fault becomes a warning, so the verdict is not lost."""
    try:
        for diff in report.diffs.values():
            folder.write_diff(diff)
        folder.write(PAGE, render_page(report).encode(errors="backslashreplace"))
    except Exception as error:
        warning = f"{PAGE} could not be made ({brief(error)}). The verdict stands."
        return with_warning(report, WarningCode.INTERNAL_ERROR, warning)
    return report


def _with_disk_warning(report: Report, folder: RunFolder) -> Report:
    warning = (
        f"The run folder {folder.path} could not be written in full ({folder.error}). "
        "The verdict stands. To keep the files, free some space or give another `out`."
    )
    return with_warning(report, WarningCode.FOLDER_NOT_WRITTEN, warning)

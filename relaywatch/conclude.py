"""The end of a watch: check the recording, and write the run folder."""

from __future__ import annotations

import io
import json
import zipfile
from contextlib import suppress
from dataclasses import replace
from functools import partial, wraps
from typing import Any

import numpy as np

from relaywatch.check.checker import check
from relaywatch.check.context import Context
from relaywatch.check.module import INPUT
from relaywatch.data.tensors import Array
from relaywatch.errors import UsageError, brief
from relaywatch.execute.pool import Pool
from relaywatch.ir.versions import environment
from relaywatch.options import Options, flat_arrays
from relaywatch.record.folder import INPUTS, PAGE, REFERENCE, REPORT, RunFolder
from relaywatch.record.recording import Recording
from relaywatch.record.settings import Settings, write_settings
from relaywatch.report.page import render_page
from relaywatch.report.progress import ProgressBar
from relaywatch.results import Report, Verdict, report_to_json


def check_recording(
    recording: Recording, options: Options, pool: Pool, folder: RunFolder
) -> Report:
    with ProgressBar() as progress:
        expected: list[Array] = []
        noting = replace(options, reference=_noted(options.reference, expected))
        report = check(recording, Context(noting, pool, progress, partial(_save_inputs, folder)))
    if report.culprit is not None:
        write_settings(folder, _settings(options))
        if report.culprit.pass_name == INPUT:
            _save_inputs(folder, REFERENCE, {str(n): item for n, item in enumerate(expected)})
    return report


def _noted(reference: Any, expected: list[Array]) -> Any:
    """The same reference. What it gives lands in `expected`, for the reproducer."""
    if not callable(reference):
        expected[:] = map(np.ma.getdata, reference or ())
        return reference

    @wraps(reference, updated=())
    def noting(*inputs: Any) -> Any:
        result = reference(*inputs)
        with suppress(UsageError):  # the check says so
            expected[:] = map(np.ma.getdata, flat_arrays(result, "reference"))
        return result

    return noting


def _settings(options: Options) -> Settings:
    budgets = ((b.rtol, b.atol) if b else None for b in (options.budget, options.reference_budget))
    device = options.device
    name = f"{device.kind}:{device.index}" if device.kind and device.remote is None else None
    budget, reference_budget = budgets
    sizes = dict(options.sizes)
    return Settings(
        options.entry, options.seed, options.timeout, budget, reference_budget, sizes, name
    )


def unchecked(reason: str) -> Report:
    return Report(Verdict.INCONCLUSIVE, reason=reason)


def publish(report: Report, folder: RunFolder) -> Report:
    """`report.json` comes last, so a folder that has it is complete."""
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
    """A fault here must not cost the verdict, which is about to be written."""
    try:
        for diff in report.diffs.values():
            folder.write_diff(diff)
        folder.write(PAGE, render_page(report).encode(errors="backslashreplace"))
    except Exception as error:
        warning = f"{PAGE} could not be made ({brief(error)}). The verdict stands."
        return replace(report, warnings=(*report.warnings, warning))
    return report


def _with_disk_warning(report: Report, folder: RunFolder) -> Report:
    warning = (
        f"The run folder {folder.path} could not be written in full ({folder.error}). "
        "The verdict stands. To keep the files, free some space or give another `out`."
    )
    return replace(report, warnings=(*report.warnings, warning))


def _save_inputs(folder: RunFolder, name: str, arrays: dict[str, Array]) -> None:
    """As `.npz`. NumPy's format has no bfloat16 or float8, which float32 holds exactly."""
    if not arrays or folder.error is not None:
        return
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for key, array in arrays.items():
            portable = array if array.dtype.isbuiltin == 1 else array.astype(np.float32)
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.save(member, portable, allow_pickle=False)
    folder.write(f"{INPUTS}/{name}.npz", content.getbuffer())

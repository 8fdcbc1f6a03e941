"""Writes a reduction's files into the run folder, with the bug report and its picture."""

from __future__ import annotations

import json
import tempfile
from contextlib import suppress
from pathlib import Path

from relaywatch.errors import RelayWatchError, UsageError
from relaywatch.ir.compat.build_info import bug_report_facts
from relaywatch.reduce.replay.saved_run import SavedRun
from relaywatch.reduce.repro.running import Reproducer
from relaywatch.report.text.issue import Issue, render_issue
from relaywatch.results import FORMAT, Report
from relaywatch.results.reduction import Reduction
from relaywatch.runfolder import folder as names
from relaywatch.runfolder.manifest import not_ours


def require_own_files(folder: Path) -> None:
    """Raise `UsageError` if a reduction would overwrite a file that RelayWatch did not write."""
    for name in names.RunFolder(folder).manifest.foreign([*names.REDUCED_FILES, names.REDUCED]):
        raise UsageError(f"{not_ours(folder / name)}. Move it away first.")


def publish(
    run: SavedRun, reduction: Reduction, files: dict[str, bytes], made: Reproducer, shown: Report
) -> None:
    """Replace the folder's last reduction by `files`, and by a bug report about `shown`."""
    folder, files = run.folder, dict(files)
    with suppress(LookupError, RelayWatchError), tempfile.TemporaryDirectory() as scratch:
        if run.wrong_import is None:  # or the picture would be of the user's whole model
            shown.diff().save(picture := Path(scratch) / names.ISSUE_PICTURE)
            files[names.ISSUE_PICTURE] = picture.read_bytes()
    environment = {**run.report.environment, **bug_report_facts(run.module.target)}
    condition = run.finding.condition if shown is not run.report else None
    script = names.STANDALONE_SCRIPT if names.STANDALONE_SCRIPT in files else names.SCRIPT
    issue = Issue(
        shown,
        environment,
        script=files.get(script, b"").decode() if reduction.reproduces else "",
        script_name=script,
        output=made.output,
        attachments=[
            name for name in files if name not in (names.SCRIPT, script, names.ISSUE_PICTURE)
        ],
        picture=names.ISSUE_PICTURE if names.ISSUE_PICTURE in files else None,
        remarks=[
            *([f"shows in the whole program {condition}"] if condition else []),
            *reduction.needs,
            *([f"is flaky: {reduction.flaky}"] if reduction.flaky else []),
        ],
        notes=reduction.notes,
        has_real_values=reduction.has_real_values or any(n in files for n in names.MODULE_FILES),
        has_control=made.has_control,
        is_confirmed=reduction.reproduces,
    )
    files[names.ISSUE] = render_issue(issue).encode(errors="backslashreplace")
    with folder.writing():
        folder.clear_reduction()
    folder.write(names.REDUCED, json.dumps({"format": FORMAT, "files": list(files)}).encode())
    for name, content in files.items():
        folder.write(name, content)
    if folder.error is not None:
        raise UsageError(
            f"Cannot write into {folder.path}: {folder.error}. Copy the run folder elsewhere."
        )

"""`relaywatch tuning --against`: compares speed, and prints and charts that. It imports TVM."""

from __future__ import annotations

import json
import sys
from pathlib import Path

from rich.text import Text

from relaywatch.report.html.comparison import render
from relaywatch.report.text import audit, terminal
from relaywatch.report.text.comparison import summary
from relaywatch.report.text.progress import ProgressBar
from relaywatch.results.json import result_to_json
from relaywatch.runfolder.files import write_atomically
from relaywatch.runfolder.folder import RunFolder
from relaywatch.tuning.logs import Log
from relaywatch.tuning.options import TuningOptions
from relaywatch.tuning.speed import compare_logs


def run_comparison(
    log: Log,
    other: Log | None,
    settings: TuningOptions,
    *,
    model: tuple[str, str] | None,
    html: Path | None,
    as_json: bool,
) -> int:
    """Compare the logs, write the chart, print the result, and return the exit code."""
    with ProgressBar() as progress:
        found = compare_logs(log, other, settings, progress, model)
    is_named = html is not None  # only a file that the user named may be replaced, whoever made it
    if html is None:
        html = (settings.options.out or RunFolder.create(None).path) / "tuning.html"
    folder = RunFolder(html.parent)
    page = render(found).encode(errors="backslashreplace")
    with folder.writing():
        html.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(html, page) if is_named else folder.manifest.write(html.name, page)
    is_written = folder.error is None
    shown = html.relative_to(Path.cwd()) if html.is_relative_to(Path.cwd()) else html
    row = ("chart", str(shown)) if is_written else ("warning", f"No chart: {folder.error}.")
    text = Text("\n").join([summary(found), *audit.table([row])])
    terminal.write(text, sys.stderr if as_json else sys.stdout)
    if as_json:
        print(json.dumps(result_to_json(found, chart=str(html) if is_written else None), indent=1))
    return found.exit_code

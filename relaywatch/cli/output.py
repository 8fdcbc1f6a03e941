"""What several commands print, and the exit codes that are not a verdict's."""

from __future__ import annotations

import json

from rich.text import Text

from relaywatch.report.text import terminal
from relaywatch.results import Report, report_to_json

BAD_USAGE = 2
INTERRUPTED = 130


def print_json(report: Report) -> None:
    """Print a report to standard output, as it is in `report.json`."""
    print(json.dumps(report_to_json(report), indent=1), flush=True)


def say(text: str) -> None:
    """Print a dim line of progress to standard error."""
    terminal.write(Text(terminal.inert(text), "dim"))


def step_named(text: str) -> int | str:
    """Return a step as `Report` takes it: its number, or the name of its pass."""
    return int(text) if text.isdecimal() else text

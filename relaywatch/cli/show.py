"""`relaywatch show`: prints a saved run."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from relaywatch.report.text import terminal
from relaywatch.runfolder.reader import read_report


def command(
    run: Annotated[Path, typer.Argument(help="A run folder, or its report.json.")],
    steps: Annotated[
        bool, typer.Option("--steps", help="List every step that changed the module.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Print a saved run. The exit code is that of its verdict."""
    report, saved = read_report(run)
    if as_json:
        print(json.dumps(saved, indent=1))
    else:
        if steps:
            terminal.write(terminal.step_list(report) + Text("\n"), sys.stdout)
        terminal.print_summary(report, sys.stdout)
    raise typer.Exit(report.exit_code)

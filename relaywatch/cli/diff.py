"""`relaywatch diff`: prints or draws what one step of a saved run changed."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from relaywatch.errors import UsageError
from relaywatch.report.text import terminal
from relaywatch.runfolder.reader import open_run

_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def command(
    run: Annotated[Path, typer.Argument(help="A run folder, or its report.json.")],
    step: Annotated[int | None, typer.Option(help="The step's number.", metavar="N")] = None,
    pass_name: Annotated[
        str | None, typer.Option("--pass", help="The pass's name.", metavar="NAME")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A .svg, .png, .dot or .diff file.", metavar="FILE"),
    ] = None,
    full: Annotated[
        bool, typer.Option("--full", help="Draw every node, however large the graph.")
    ] = False,
) -> None:
    """Draw what a step did, by default the culprit. Without -o, print the diff of its IR."""
    from relaywatch.report.display import diff_lines

    if step is not None and pass_name is not None:
        raise UsageError("Give --step or --pass, not both.")
    try:
        diff = open_run(run).diff(pass_name if step is None else step)
    except LookupError as error:
        raise UsageError(str(error)) from error
    if output is None:
        lines = [Text(line, _STYLES.get(line[:1], "")) for line in diff_lines(diff)]
    else:
        diff.save(output, full=full)
        lines = [Text(terminal.inert(line)) for line in (diff.title, f"wrote {output}")]
    terminal.write(Text("\n").join(lines), sys.stdout)

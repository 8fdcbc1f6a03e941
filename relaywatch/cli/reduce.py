"""`relaywatch reduce`: shrinks a saved run's failure to a script that reproduces it."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from relaywatch.cli.output import step_named
from relaywatch.cli.reduce_summary import summary
from relaywatch.report.text import terminal
from relaywatch.results import Verdict
from relaywatch.runfolder.reader import open_run


def command(
    run: Annotated[Path, typer.Argument(help="A run folder, or its report.json.")],
    seconds: Annotated[
        float, typer.Option(help="Stop shrinking after this long.", metavar="N")
    ] = 300,
    step: Annotated[
        str | None,
        typer.Option(
            "--step", help="A wrong step's number or name. Default: the culprit.", metavar="STEP"
        ),
    ] = None,
) -> None:
    """Shrink a run's failure, and write repro.py and issue.md into its folder.

    Ctrl-C stops shrinking and keeps the best so far. Nothing is posted. The run's passes are
    executed again, so reduce only runs that you trust. Exits 0 if repro.py reproduces the failure,
    and 3 if it does not.
    """
    from relaywatch.ir.compat import require_tvm

    report = open_run(run)
    require_tvm()
    reduction = report.reduce(seconds=seconds, step=None if step is None else step_named(step))
    terminal.write(summary(reduction), sys.stdout)
    raise typer.Exit(0 if reduction.reproduces else Verdict.INCONCLUSIVE.exit_code)

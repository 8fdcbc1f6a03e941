"""`relaywatch reduce`."""

from __future__ import annotations

import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from relaywatch.report.text import terminal, wording
from relaywatch.results import Verdict
from relaywatch.runfolder.reader import open_run

if TYPE_CHECKING:
    from relaywatch.reduce import Reduction

_MOST_NAMED = 8


def command(
    run: Annotated[Path, typer.Argument(help="A run folder, or its report.json.")],
    seconds: Annotated[
        float, typer.Option(help="Stop shrinking after this long.", metavar="N")
    ] = 300,
) -> None:
    """Shrink a run's failure, and write repro.py and issue.md into its folder.

    Ctrl-C stops shrinking and keeps the best so far. Nothing is posted. The run's passes are
    executed again, so reduce only runs that you trust. Exits 0 if repro.py reproduces the failure,
    and 3 if it does not.
    """
    from relaywatch.ir.compat import require_tvm

    report = open_run(run)
    require_tvm()
    reduction = report.reduce(seconds=seconds)
    terminal.write(summary(reduction), sys.stdout)
    raise typer.Exit(0 if reduction.reproduces else Verdict.INCONCLUSIVE.exit_code)


def summary(reduction: Reduction) -> Text:
    name = terminal.inert(reduction.pass_name)
    head = Text(f"? no script reproduces the failure in {name}", "bold yellow")
    if reduction.reproduces:
        head = Text(f"✓ repro.py reproduces the failure in {name}", "bold green")
    files = [("script", str(reduction.script))] * (reduction.script is not None)
    files.append(("issue", str(reduction.issue)))
    tables = (terminal.table(rows, terminal.PIPED_WIDTH) for rows in (_rows(reduction), files))
    return Text("\n").join([head, *(line for table in tables for line in table)])


def _rows(reduction: Reduction) -> list[wording.Row]:
    rows = []
    if reduction.operators is not None:
        counts = Counter(op.removeprefix("relax.") for op in reduction.ops)
        listed = ", ".join(op + f" ×{n}" * (n > 1) for op, n in counts.items())
        listed = f": {listed}" if len(counts) <= _MOST_NAMED else ""
        rows.append(("operators", "{:,} → {:,}".format(*reduction.operators) + listed))
    if reduction.kernel is not None:
        rows.append(("kernel", reduction.kernel))
    if reduction.script is not None:
        origin = "some are from the run" if reduction.has_real_values else "all made up"
        rows.append(("values", "{:,} → {:,}, ".format(*reduction.elements) + origin))
    if reduction.passes:
        rows.append(("passes", "\n".join(reduction.passes)))
    if reduction.needs:
        rows.append(("needs", "\n".join(reduction.needs)))
    if reduction.flaky:
        rows.append(("flaky", reduction.flaky))
    if reduction.stopped_early:
        rows.append(
            ("warning", "Shrinking was stopped early. More --seconds may give a smaller case.")
        )
    return rows + [("note", note) for note in reduction.notes]

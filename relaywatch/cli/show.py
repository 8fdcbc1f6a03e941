"""`relaywatch show`: prints a saved run, or gives one step's IR or tensors."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from relaywatch.cli import watch_options as watch
from relaywatch.cli.output import step_named
from relaywatch.errors import UsageError
from relaywatch.report.text import terminal
from relaywatch.results import Report, required_step
from relaywatch.runfolder.arrays import as_npz
from relaywatch.runfolder.reader import read_report


def command(
    run: Annotated[Path, typer.Argument(help="A run folder, or its report.json.")],
    steps: Annotated[
        bool, typer.Option("--steps", help="List every step that changed the module.")
    ] = False,
    as_json: watch.Json = False,
    ir: Annotated[
        str | None,
        typer.Option(
            metavar="STEP", help="Print the module that a step left. Give its number or its name."
        ),
    ] = None,
    before: Annotated[
        bool, typer.Option("--before", help="With --ir, print the module that it was given.")
    ] = False,
    tensors: Annotated[
        str | None,
        typer.Option(metavar="STEP", help="Run a step again, and write the tensors round it."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="The .npz file for --tensors."),
    ] = None,
) -> None:
    """Print a saved run. The exit code is that of its verdict, or 0 with --ir or --tensors."""
    if (steps or as_json) + (ir is not None) + (tensors is not None) > 1:
        raise UsageError("Give only one of --ir, --tensors, and --steps or --json.")
    if before and ir is None:
        raise UsageError("--before goes with --ir STEP.")
    if (tensors is None) != (output is None):
        raise UsageError("--tensors STEP and -o FILE.npz go together. Give both.")
    report, saved = read_report(run)
    try:
        if ir is not None:
            return _print_ir(report, step_named(ir), before)
        if tensors is not None and output is not None:
            return _write_tensors(report, step_named(tensors), output)
    except LookupError as error:
        raise UsageError(str(error)) from error
    if as_json:
        print(json.dumps(saved, indent=1))
    else:
        if steps:
            terminal.write(terminal.step_list(report) + Text("\n"), sys.stdout)
        terminal.print_summary(report, sys.stdout)
    raise typer.Exit(report.exit_code)


def _print_ir(report: Report, step: int | str, before: bool) -> None:
    modules = report.modules(step)
    from relaywatch.ir.modules import on_deep_stack
    from relaywatch.ir.printing import module_text

    module = modules.before if before or modules.after is None else modules.after
    lines = on_deep_stack(lambda: module_text(module)).split("\n")
    terminal.write(Text("\n".join(map(terminal.inert, lines))), sys.stdout)


def _write_tensors(report: Report, step: int | str, output: Path) -> None:
    chosen = required_step(report, step)
    if output.suffix != ".npz":
        raise UsageError(f"Bad -o {output}: end it in .npz.")
    from relaywatch.debug import all_tensors_of

    arrays = all_tensors_of(report, chosen)
    try:
        output.write_bytes(as_npz(arrays))
    except OSError as error:
        raise UsageError(f"Cannot write {output}: {error.strerror}.") from error
    terminal.write(Text(terminal.inert(f"wrote {len(arrays)} tensors to {output}")), sys.stdout)

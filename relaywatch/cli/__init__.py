"""The `relaywatch` command. A command imports TVM only when it runs, so `--help` is quick."""

from __future__ import annotations

import sys
from collections.abc import Callable

import typer
from rich.text import Text

from relaywatch.cli import (
    cache,
    check,
    compare,
    demo,
    diff,
    doctor,
    fuzz,
    reduce,
    run,
    show,
    sweep,
    tuning,
)
from relaywatch.cli.output import BAD_USAGE
from relaywatch.errors import RelayWatchError
from relaywatch.report.text import terminal


def make_app() -> typer.Typer:
    """Return the application with all its commands, in the order that `--help` lists them."""
    app = typer.Typer(
        help="Name the Apache TVM pass that changed your model's results.",
        epilog="Exit codes: 0 clean, 1 drift or crash, 2 bad usage or input, 3 inconclusive.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.command("demo")(demo.command)
    app.command("check")(check.command)
    app.command("run", context_settings=run.CONTEXT_SETTINGS)(run.command)
    app.command("compare")(compare.command)
    app.command("show")(show.command)
    app.command("diff")(diff.command)
    app.command("reduce")(reduce.command)
    app.command("tuning")(tuning.command)
    app.command("sweep")(sweep.command)
    app.command("fuzz")(fuzz.command)
    app.command("doctor")(doctor.command)
    app.command("cache")(cache.command)
    return app


def main() -> None:
    """Run the command in `sys.argv`, and exit with its code."""
    run_app(on_error=None)


def run_app(on_error: Callable[[RelayWatchError], None] | None) -> None:
    """Do as `main` does, and give `on_error` the error that ends the command, if there is one."""
    try:
        make_app()(prog_name="relaywatch")
    except RelayWatchError as error:
        if on_error is not None:
            on_error(error)
        lines = "\n".join(map(terminal.inert, str(error).splitlines()))
        terminal.write(Text.assemble(("error: ", "bold red"), lines))
        sys.exit(BAD_USAGE)

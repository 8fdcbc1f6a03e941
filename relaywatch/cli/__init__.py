"""The `relaywatch` command. A command imports TVM only when it runs, so `--help` is quick."""

from __future__ import annotations

import sys
from importlib import import_module

import typer
from rich.text import Text

from relaywatch.errors import RelayWatchError
from relaywatch.report.text import terminal

BAD_USAGE = 2
# Each is a module with a function `command`, and optionally Click's `CONTEXT_SETTINGS`.
_COMMANDS = ("demo", "check", "run", "show", "diff", "reduce", "tuning", "sweep", "doctor", "cache")


def make_app() -> typer.Typer:
    app = typer.Typer(
        help="Name the Apache TVM pass that changed your model's results.",
        epilog="Exit codes: 0 clean, 1 drift or crash, 2 bad usage or input, 3 inconclusive.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in _COMMANDS:
        module = import_module(f"{__name__}.{name}")
        app.command(name, context_settings=getattr(module, "CONTEXT_SETTINGS", None))(
            module.command
        )
    return app


def main() -> None:
    try:
        make_app()(prog_name="relaywatch")
    except RelayWatchError as error:
        lines = "\n".join(map(terminal.inert, str(error).splitlines()))
        terminal.write(Text.assemble(("error: ", "bold red"), lines))
        sys.exit(BAD_USAGE)

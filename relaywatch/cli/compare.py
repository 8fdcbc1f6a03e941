"""`relaywatch compare`: checks two modules, or the ends of two runs, against each other."""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from relaywatch.cli import watch_options as watch
from relaywatch.cli.output import print_json
from relaywatch.report.text import terminal

_KINDS = "as .json, as TVMScript in a .py file (which is code, and is run), or as a run folder"


def command(
    a: Annotated[Path, typer.Argument(help=f"The module that is right, {_KINDS}.")],
    b: Annotated[Path, typer.Argument(help="The module to check against it.")],
    inputs: watch.Inputs = None,
    shape: watch.Shape = None,
    reference: watch.Reference = None,
    entry: watch.Entry = None,
    driver: watch.Driver = None,
    device: watch.Device = None,
    rtol: watch.Rtol = None,
    atol: watch.Atol = None,
    effort: watch.Effort = "standard",
    out: watch.Out = None,
    seed: watch.Seed = 0,
    timeout: watch.Timeout = None,
    jobs: watch.Jobs = None,
    no_cache: watch.NoCache = False,
    memory: watch.Memory = None,
    as_json: watch.Json = False,
) -> None:
    """Check that B gives the results of A. Of a run folder, the last snapshot is taken."""
    from relaywatch import options
    from relaywatch.models.arrays import read_inputs, read_reference

    settings = options.parse(
        inputs=read_inputs(inputs or ()),
        reference=read_reference(reference or ()),
        shape=shape,
        entry=entry,
        device=device,
        rtol=rtol,
        atol=atol,
        effort=effort,
        out=out,
        seed=seed,
        timeout=timeout,
        jobs=jobs,
        cache=False if no_cache else None,
        memory=memory,
    )
    from relaywatch.debug.comparing import compare_quietly
    from relaywatch.models.user_code import users_driver

    report = compare_quietly(a, b, replace(settings, driver=users_driver(driver)))
    terminal.print_summary(report, sys.stderr if as_json else sys.stdout)
    if as_json:
        print_json(report)
    raise typer.Exit(report.exit_code)

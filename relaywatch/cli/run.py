"""`relaywatch run`: watches every compile in an unmodified script."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated

import typer

from relaywatch.cli import watch_options as watch
from relaywatch.errors import UsageError

# Whatever follows the script's name is the script's, even --help or --out.
CONTEXT_SETTINGS = {"allow_interspersed_args": False}


def command(
    script: Annotated[
        str, typer.Argument(metavar="SCRIPT", help="A Python file, or with -m a module's name.")
    ],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[ARGS]...", help="Passed to the script.")
    ] = None,
    is_module: Annotated[bool, typer.Option("-m", help="Run a module, as python -m does.")] = False,
    inputs: watch.Inputs = None,
    shape: watch.Shape = None,
    reference: watch.Reference = None,
    entry: watch.Entry = None,
    driver: watch.Driver = None,
    device: watch.Device = None,
    rtol: watch.Rtol = None,
    atol: watch.Atol = None,
    intended: watch.Intended = None,
    mode: watch.Mode = "every",
    effort: watch.Effort = "standard",
    out: watch.Out = None,
    seed: watch.Seed = 0,
    timeout: watch.Timeout = None,
    jobs: watch.Jobs = None,
    no_cache: watch.NoCache = False,
    memory: watch.Memory = None,
    no_reference: Annotated[
        bool,
        typer.Option(
            "--no-reference", help="Do not compare imported models with their frameworks."
        ),
    ] = False,
) -> None:
    """Run an unmodified script, and check every compile in it.

    RelayWatch's options come before the script's name.
    """
    from relaywatch import options
    from relaywatch.cli.script import UserScript, exit_code, run_watched
    from relaywatch.cli.supervisor import supervise
    from relaywatch.models.arrays import read_inputs, read_reference
    from relaywatch.models.user_code import users_driver

    program = UserScript(script, arguments or [], is_module)
    program.require_found()
    if reference and no_reference:
        raise UsageError("--reference and --no-reference contradict each other. Give one.")
    settings = options.parse(
        inputs=read_inputs(inputs or ()),
        reference=read_reference(reference or ()),
        no_reference=no_reference,
        shape=shape,
        entry=entry,
        device=device,
        rtol=rtol,
        atol=atol,
        intended=intended,
        mode=mode,
        effort=effort,
        out=out,
        seed=seed,
        timeout=timeout,
        jobs=jobs,
        cache=False if no_cache else None,
        memory=memory,
    )
    start = supervise(lambda death: exit_code(death.report, death.status))
    settings = replace(settings, driver=users_driver(driver))  # its file may import TVM
    raise typer.Exit(run_watched(program, settings, start))

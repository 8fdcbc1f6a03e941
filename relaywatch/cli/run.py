"""`relaywatch run`: watches every compile in an unmodified script."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated, Any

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
    inputs: Annotated[
        list[str] | None,
        typer.Option(metavar="[NAME=]FILE", help="Inputs as .npy or .npz. Can be repeated."),
    ] = None,
    shape: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[NAME=]SHAPE",
            help="An input's shape, such as x=2x64, or a symbol's size, such as n=64. Can be "
            "repeated.",
        ),
    ] = None,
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
    from relaywatch.models.arrays import read_arrays
    from relaywatch.models.user_code import users_driver

    program = UserScript(script, arguments or [], is_module)
    program.require_found()
    arrays = read_arrays(inputs or (), "--inputs")
    named: Any = {name: array for name, array in arrays if name is not None}
    if named and len(named) != len(arrays):
        raise UsageError("Bad --inputs: give each array a name of its own, or give none a name.")
    if reference and no_reference:
        raise UsageError("--reference and --no-reference contradict each other. Give one.")
    expected = tuple(array for _, array in read_arrays(reference or (), "--reference"))
    settings = options.parse(
        inputs=named or [array for _, array in arrays] or None,
        reference=expected or None,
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

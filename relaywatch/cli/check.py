"""`relaywatch check`: imports a model, and watches its compile."""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from relaywatch.cli import watch_options as watch
from relaywatch.cli.output import print_json, say
from relaywatch.errors import UsageError
from relaywatch.report.text import terminal


def _many(metavar: str, text: str) -> object:
    return typer.Option(metavar=metavar, help=f"{text} Can be repeated.")


def command(
    model: Annotated[
        Path,
        typer.Argument(
            metavar="MODEL",
            help=".keras, .h5, a SavedModel folder, .tflite, .onnx, .pt2, .mlmodel, either file of "
            "an MXNet checkpoint, or a TVM module as .json or as TVMScript in a .py file (which is "
            "code, and is run).",
        ),
    ],
    batch: Annotated[
        int | None, typer.Option(help="The size of a free batch dimension. Default: 2.")
    ] = None,
    shape: Annotated[
        list[str] | None, _many("[NAME=]SHAPE", "An input's shape, such as 2x224x224x3.")
    ] = None,
    inputs: Annotated[
        list[str] | None, _many("[NAME=]FILE", "Inputs as .npy or .npz. The rest are generated.")
    ] = None,
    target: Annotated[
        str | None, typer.Option(help="Such as 'llvm -mcpu=skylake', or JSON. Default: this CPU.")
    ] = None,
    opt_level: Annotated[int, typer.Option(help="The PassContext's level, 0 to 4.")] = 3,
    layout: Annotated[
        str | None, typer.Option(metavar="NCHW|NHWC", help="First convert convolutions to this.")
    ] = None,
    passes: Annotated[
        list[str] | None,
        _many("LIST", "Then apply these, such as 'FoldConstant,FuseOps(2),mine.py:MyPass'."),
    ] = None,
    pipeline: Annotated[
        str | None,
        typer.Option(
            metavar="zero|default|target",
            help="Then compile. On Relax, zero (the default) folds and fuses before tvm.compile, "
            "default is tvm.compile alone, and target is the target's own pipeline.",
        ),
    ] = None,
    disable_pass: Annotated[list[str] | None, _many("NAME", "Leave this pass out.")] = None,
    tuning_log: Annotated[
        Path | None,
        typer.Option(
            metavar="LOG",
            help="Apply this MetaSchedule database, or this AutoTVM or auto_scheduler log.",
        ),
    ] = None,
    graph_tuner: Annotated[
        bool,
        typer.Option("--graph-tuner", help="The log is the graph tuner's: apply it by position."),
    ] = False,
    reference: watch.Reference = None,
    no_reference: Annotated[
        bool, typer.Option("--no-reference", help="Do not compare with the model's framework.")
    ] = False,
    custom_objects: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Run this Python file for a model's custom layers."),
    ] = None,
    allow_code: Annotated[
        bool,
        typer.Option("--allow-code", help="Run code in the model: Lambda layers, or a .pt2 file."),
    ] = False,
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
    as_json: watch.Json = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", help="Show what the framework and the importer print.")
    ] = False,
) -> None:
    """Import a model, compile it, and compare it with its own framework."""
    from relaywatch import options
    from relaywatch.cli.supervisor import Death, supervise
    from relaywatch.ir.compat import require_tvm
    from relaywatch.models import ModelRequest, Permissions, check_model, prepare_model
    from relaywatch.models.arrays import read_arrays, read_reference
    from relaywatch.models.formats import format_of
    from relaywatch.options.shapes import parse_shapes
    from relaywatch.tuning.logs import Log

    # What can be refused without importing TVM or a framework is refused at once.
    format_of(model)
    log = None if tuning_log is None else Log.open(tuning_log)
    if not 0 <= opt_level <= 4:
        raise UsageError(f"Bad --opt-level {opt_level}. Give 0 to 4.")
    if reference and no_reference:
        raise UsageError("--reference and --no-reference contradict each other. Give one.")
    batch = None if batch is None else options.parse_count("--batch", batch, 1)
    shapes, arrays = parse_shapes(shape or ()), read_arrays(inputs or (), "--inputs")
    settings = options.parse(
        reference=read_reference(reference or ()),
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

    def after_death(death: Death) -> int:
        if as_json:
            print_json(death.report)
        return death.report.exit_code or death.status

    start = supervise(after_death)
    require_tvm()
    from relaywatch.ir.compat.devices import require_device
    from relaywatch.models.plan import make_plan
    from relaywatch.models.user_code import users_driver

    settings = replace(settings, driver=users_driver(driver))
    require_device(settings.device)
    plan = make_plan(
        target=target,
        opt_level=opt_level,
        layout=layout,
        passes=passes or (),
        pipeline=pipeline,
        disabled=disable_pass or (),
        log=log,
        by_position=graph_tuner,
    )
    say(f"Checking {model}")
    permissions = Permissions(allow_code, custom_objects)
    request = ModelRequest(model, permissions, shapes, batch, arrays, not no_reference, verbose)
    prepared = prepare_model(request, settings)
    for label, value in prepared.describe():
        say(f"  {label:14}{value}")
    if prepared.imported.framework and not (prepared.options.reference or no_reference):
        say(
            f"{prepared.imported.framework} does not run on Linux, so the importer is not checked. "
            "Give --inputs and their outputs as --reference to check it."
        )
    say("")
    report = check_model(prepared, plan, start)
    terminal.print_summary(report, sys.stderr if as_json else sys.stdout)
    if as_json:
        print_json(report)
    raise typer.Exit(report.exit_code)

"""`relaywatch sweep`: checks many models at many settings."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from relaywatch.cli import watch_options as watch
from relaywatch.cli.output import INTERRUPTED
from relaywatch.errors import UsageError
from relaywatch.options.sizes import parse_size


def _many(metavar: str, text: str) -> object:
    return typer.Option(metavar=metavar, help=text)


_AS_IN_CHECK = "As in check, for every run."


def command(
    models: Annotated[
        list[Path],
        typer.Argument(metavar="MODEL...", help="Models as for check, and folders of them."),
    ],
    batch: Annotated[list[str] | None, _many("LIST", "Batch sizes, such as 1,2,8.")] = None,
    opt_level: Annotated[
        list[str] | None, _many("LIST", "Levels, such as 0,2,3 or 0-3. Default: 3.")
    ] = None,
    layout: Annotated[list[str] | None, _many("LIST", "Some of default,NCHW,NHWC.")] = None,
    target: Annotated[
        list[str] | None, _many("LIST", "Targets, such as 'llvm,llvm -mcpu=skylake'.")
    ] = None,
    seed: Annotated[list[str] | None, _many("LIST", "Seeds, such as 0-4. Default: 0.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="The sweep's folder, whose finished runs are not redone. Default: one in "
            "relaywatch-runs/, new unless the same sweep was interrupted.",
        ),
    ] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Redo finished runs too.")] = False,
    baseline: Annotated[
        Path | None,
        typer.Option(metavar="OLD_SWEEP", help="Show what has changed, and fail only on the new."),
    ] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")] = None,
    as_json: watch.Json = False,
    scheduler: watch.Scheduler = None,
    jobs: Annotated[
        int | None,
        typer.Option(help="The most runs at a time. Default: one per core, or per Dask thread."),
    ] = None,
    memory: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE",
            envvar="RELAYWATCH_MEMORY",
            help="The memory for each run, such as 4GB. Default: a share of what is free.",
        ),
    ] = None,
    run_timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long one whole run may take.")
    ] = 3600,
    ship: Annotated[
        list[str] | None,
        _many("PATH", "Another file or folder that your passes or scripts read. Can be repeated."),
    ] = None,
    shape: Annotated[list[str] | None, _many("[NAME=]SHAPE", _AS_IN_CHECK)] = None,
    inputs: Annotated[list[str] | None, _many("[NAME=]FILE", _AS_IN_CHECK)] = None,
    passes: Annotated[list[str] | None, _many("LIST", _AS_IN_CHECK)] = None,
    pipeline: Annotated[str | None, _many("zero|default|target", _AS_IN_CHECK)] = None,
    disable_pass: Annotated[list[str] | None, _many("NAME", _AS_IN_CHECK)] = None,
    tuning_log: Annotated[Path | None, _many("LOG", _AS_IN_CHECK)] = None,
    graph_tuner: Annotated[bool, typer.Option("--graph-tuner", help=_AS_IN_CHECK)] = False,
    custom_objects: Annotated[Path | None, _many("FILE", _AS_IN_CHECK)] = None,
    allow_code: Annotated[bool, typer.Option("--allow-code", help=_AS_IN_CHECK)] = False,
    no_reference: Annotated[bool, typer.Option("--no-reference", help=_AS_IN_CHECK)] = False,
    reference: watch.Reference = None,
    entry: watch.Entry = None,
    device: watch.Device = None,
    rtol: watch.Rtol = None,
    atol: watch.Atol = None,
    intended: watch.Intended = None,
    mode: watch.Mode = "every",
    effort: watch.Effort = "standard",
    timeout: watch.Timeout = None,
) -> None:
    """Check many models across batch sizes, levels, layouts, targets and seeds."""
    from relaywatch import options
    from relaywatch.cli.sweep_child import check_for_sweep
    from relaywatch.ir.compat import require_tvm
    from relaywatch.models.arrays import read_arrays
    from relaywatch.options.shapes import parse_shapes
    from relaywatch.sweep import run_sweep
    from relaywatch.sweep.output.exports import as_json as to_json
    from relaywatch.sweep.output.summary import print_summary
    from relaywatch.sweep.plan.axes import parse_settings
    from relaywatch.sweep.plan.check_arguments import common_arguments
    from relaywatch.sweep.request import Resources, SweepRequest
    from relaywatch.sweep.results.runs import RunVerdict
    from relaywatch.tuning.logs import Log

    # An option that would fail every run is refused once, before any of them.
    settings = parse_settings(
        target=target or (),
        layout=layout or (),
        batch=batch or (),
        opt_level=opt_level or (),
        seed=seed or (),
    )
    resources = Resources(
        scheduler,
        None if jobs is None else options.parse_count("--jobs", jobs, 1),
        None if memory is None else parse_size("--memory", memory),
        options.parse_number("--run-timeout", run_timeout, 0.001),
    )
    options.parse(
        entry=entry, device=device, rtol=rtol, atol=atol, mode=mode, effort=effort, timeout=timeout
    )
    if reference and no_reference:
        raise UsageError("--reference and --no-reference contradict each other. Give one.")
    parse_shapes(shape or ())
    read_arrays(inputs or (), "--inputs")
    read_arrays(reference or (), "--reference")
    log = None if tuning_log is None else Log.open(tuning_log)
    require_tvm()
    from relaywatch.models.plan import make_plan

    with redirect_stdout(sys.stderr):  # a file of passes that prints must not spoil --json
        for each in dict.fromkeys(setting.target for setting in settings):
            make_plan(
                target=each,
                opt_level=3,
                layout=None,
                passes=passes or (),
                pipeline=pipeline,
                disabled=disable_pass or (),
                log=log,
                by_position=graph_tuner,
            )

    plain = {
        "--shape": shape,
        "--pipeline": pipeline,
        "--disable-pass": disable_pass,
        "--graph-tuner": graph_tuner,
        "--allow-code": allow_code,
        "--no-reference": no_reference,
        "--entry": entry,
        "--device": device,
        "--rtol": rtol,
        "--atol": atol,
        "--mode": mode,
        "--intended": intended,
        "--effort": None if effort == "standard" else effort,
        "--timeout": timeout,
    }
    common = common_arguments(
        passes=passes or (),
        inputs=inputs or (),
        reference=reference or (),
        custom_objects=custom_objects,
        log=log,
        ship=ship or (),
        plain=plain,
    )
    sweep, folder = run_sweep(
        SweepRequest(
            models, settings, common, check_for_sweep, resources, out, junit, baseline, fresh
        )
    )
    print_summary(sweep, folder, sys.stderr if as_json else sys.stdout)
    if as_json:
        print(to_json(sweep), flush=True)
    is_interrupted = any(run.verdict is RunVerdict.PENDING for run in sweep.runs)
    raise typer.Exit(INTERRUPTED if is_interrupted else sweep.verdict.exit_code)

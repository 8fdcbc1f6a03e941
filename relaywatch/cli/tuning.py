"""`relaywatch tuning`: checks its options, and starts an audit or a comparison of speed."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from relaywatch.cli import watch_options as watch
from relaywatch.errors import UsageError

if TYPE_CHECKING:
    from relaywatch.tuning.child import Templates

_DEFAULT = "default"


def command(
    log: Annotated[
        Path,
        typer.Argument(
            metavar="LOG",
            help="A MetaSchedule folder, or an AutoTVM, graph-tuner or auto_scheduler log.",
        ),
    ],
    everything: Annotated[
        bool, typer.Option("--all", help="Check every record, not only each workload's best.")
    ] = False,
    write_clean: Annotated[
        Path | None, typer.Option(metavar="OUT", help="Write a copy without the wrong records.")
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="OTHER|default", help="Compare speed with this log, or with no tuning."
        ),
    ] = None,
    model: Annotated[
        Path | None,
        typer.Option(
            "--model",
            metavar="MODEL",
            help="Weight kernels by this model's calls. It has auto_scheduler's workloads too.",
        ),
    ] = None,
    batch: Annotated[
        int | None, typer.Option(help="The size of the model's free batch dimension. Default: 2.")
    ] = None,
    shape: Annotated[
        list[str] | None,
        typer.Option(metavar="[NAME=]SHAPE", help="The shape of a model's input. Can be repeated."),
    ] = None,
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The comparison's chart. Default: in a new run folder."),
    ] = None,
    out: watch.Out = None,
    templates: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="Run this file, which registers your templates or workloads. Can be repeated.",
        ),
    ] = None,
    target: Annotated[
        str | None, typer.Option(help="Build for this, in place of the target in the log.")
    ] = None,
    device: watch.Device = None,
    rtol: watch.Rtol = None,
    atol: watch.Atol = None,
    seed: watch.Seed = 0,
    timeout: watch.Timeout = None,
    jobs: Annotated[
        int | None,
        typer.Option(help="Records to check at once. Default: 1 here, or all a cluster can."),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Check the records on this Dask cluster.")
    ] = None,
    as_json: watch.Json = False,
) -> None:
    """Check each schedule of a tuning log against the unscheduled kernel, or compare two logs."""
    from relaywatch import options
    from relaywatch.ir.compat import require_tvm
    from relaywatch.tuning.logs import Log, require_new

    if against is None:
        _refuse({"--html": html, "--out": out}, "is for the chart of a comparison. Add --against.")
    else:
        unused = {"--all": everything, "--write-clean": write_clean, "--scheduler": scheduler}
        _refuse(unused, "is for an audit, and --against compares speed. Run them one by one.")
    if model is None:
        _refuse({"--batch": batch, "--shape": shape}, "describes a model. Add --model.")
    first, other = (
        Log.open(log),
        None if against in (None, _DEFAULT) else Log.open(Path(against or "")),
    )
    if write_clean is not None:
        require_new(write_clean := write_clean.expanduser())
    if html is not None and (html.suffix not in (".html", ".htm") or not html.parent.is_dir()):
        raise UsageError(f"Bad --html {html}. Name an .html file in a folder that exists.")
    chosen = options.parse(
        device=device,
        rtol=rtol,
        atol=atol,
        seed=seed,
        timeout=timeout,
        jobs=jobs,
        out=out,
        effort="quick",  # a schedule is for fixed sizes, and does not look at values
    )
    require_tvm()
    from relaywatch.cli.tuning_audit import run_audit
    from relaywatch.cli.tuning_speed import run_comparison
    from relaywatch.ir.building import parse_target
    from relaywatch.ir.compat.devices import require_device
    from relaywatch.tuning.options import TuningOptions

    for each in filter(None, (first, other)):
        each.require_usable()
    parse_target(target)
    if scheduler is None:
        require_device(chosen.device)
    settings = TuningOptions(chosen, target, tuple(map(_read_templates, templates or ())))
    module = None if model is None else (str(model), _load_model(model, shape or [], batch))
    if against is None:
        code = run_audit(
            first,
            settings,
            model=None if module is None else module[1],
            everything=everything,
            clean=write_clean,
            scheduler=scheduler,
            jobs=jobs,
            as_json=as_json,
        )
    else:
        code = run_comparison(first, other, settings, model=module, html=html, as_json=as_json)
    raise typer.Exit(code)


def _refuse(given: Mapping[str, object], why: str) -> None:
    for name in filter(given.get, given):
        raise UsageError(f"{name} {why}")


def _read_templates(path: Path) -> Templates:
    from relaywatch.tuning.child import Templates

    try:
        return Templates(str(path.absolute()), path.read_bytes())
    except OSError as error:
        raise UsageError(f"Bad --templates: cannot read {path}: {error.strerror}.") from error


def _load_model(path: Path, shapes: list[str], batch: int | None) -> str:
    from relaywatch.ir.tuners.building import module_to_text
    from relaywatch.models import ModelRequest, prepare_model
    from relaywatch.options import Options, parse_count
    from relaywatch.options.shapes import parse_shapes

    batch = None if batch is None else parse_count("--batch", batch, 1)
    request = ModelRequest(path, shapes=parse_shapes(shapes), batch=batch)
    return module_to_text(prepare_model(request, Options()).imported.module)

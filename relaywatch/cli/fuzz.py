"""`relaywatch fuzz`: checks generated programs, on TVM's passes or the user's."""

from __future__ import annotations

import sys
from contextlib import closing, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from relaywatch.cli import watch_options as watch
from relaywatch.cli.output import INTERRUPTED, print_json, say
from relaywatch.errors import UsageError
from relaywatch.report.text import terminal
from relaywatch.results import SkipCode, Verdict

if TYPE_CHECKING:
    from relaywatch.fuzzing.request import Subject

_DEFAULT_SECONDS = 300.0


def command(
    passes: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LIST",
            help="Passes as for check, such as mine.py:MyPass. Only the programs that they change "
            "are checked. Default: varied orders of TVM's own, and then tvm.compile.",
        ),
    ] = None,
    seconds: Annotated[
        float | None,
        typer.Option(metavar="N", help="How long to search. Default: 300, without --count."),
    ] = None,
    count: Annotated[
        int | None, typer.Option(metavar="N", help="Stop after this many programs.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Chooses the programs.")] = 0,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="The folder for the results. One that has some is resumed. Default: a new one in "
            "relaywatch-runs/.",
        ),
    ] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Start --out again.")] = False,
    replay: Annotated[
        str | None,
        typer.Option(metavar="SEED", help="Print and check the one program that has this seed."),
    ] = None,
    baseline: Annotated[
        Path | None,
        typer.Option(metavar="OLD", help="Try earlier results again, and fail only on new bugs."),
    ] = None,
    as_json: watch.Json = False,
    scheduler: watch.Scheduler = None,
    jobs: Annotated[
        int | None,
        typer.Option(help="The most programs at a time. Default: one per core or Dask thread."),
    ] = None,
    ship: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Another file or folder that your passes read."),
    ] = None,
    rtol: watch.Rtol = None,
    atol: watch.Atol = None,
    intended: watch.Intended = None,
    effort: watch.Effort = "standard",
    timeout: watch.Timeout = None,
) -> None:
    """Check generated programs, and write a reproducer for each distinct bug."""
    from relaywatch import options
    from relaywatch.ir.compat import require_tvm
    from relaywatch.sweep.plan.check_arguments import common_arguments
    from relaywatch.sweep.request import Resources

    arguments = {"rtol": rtol, "atol": atol, "intended": intended, "timeout": timeout}
    options.parse(effort=effort, seed=seed, **arguments)  # type: ignore[arg-type]
    seconds = _DEFAULT_SECONDS if seconds is None and count is None else seconds
    seconds = None if seconds is None else options.parse_number("--seconds", seconds, 0.001)
    count = None if count is None else options.parse_count("--count", count, 1)
    jobs = None if jobs is None else options.parse_count("--jobs", jobs, 1)
    require_tvm()
    from relaywatch.fuzzing.output import exports, summary
    from relaywatch.fuzzing.request import FuzzRequest, Subject
    from relaywatch.fuzzing.run.forked import generator
    from relaywatch.fuzzing.run.lifecycle import fuzz
    from relaywatch.fuzzing.run.mentions import mentioned_operators
    from relaywatch.models.named_passes import pass_maker
    from relaywatch.models.pass_list import split_list

    generator()
    named = [item for text in passes or () for item in split_list(text)]
    if passes and not named:
        raise UsageError("--passes names no pass. Leave it out to fuzz TVM's own.")
    with redirect_stdout(sys.stderr):  # a file of passes that prints must not spoil --json
        for item in named:
            pass_maker(item)
    common = common_arguments(
        passes=named,
        inputs=(),
        reference=(),
        custom_objects=None,
        log=None,
        ship=ship or (),
        plain={f"--{name}": value for name, value in arguments.items()},
    )
    sources = [file for file in (*common.files, *common.installed) if file.suffix == ".py"]
    subject = Subject(
        tuple(text.removeprefix("--passes=") for text in common.arguments[: len(named)]),
        {**arguments, "effort": effort},
        mentioned_operators(sources, generator()),
    )
    if replay is not None:
        raise typer.Exit(_replay(replace(subject, passes=tuple(named)), replay, out, as_json))
    resources = Resources(scheduler, jobs)
    done = fuzz(FuzzRequest(subject, common, seed, seconds, count, out, resources, baseline, fresh))
    file, totals = sys.stderr if as_json else sys.stdout, done.totals
    terminal.write(summary.summary(totals, done.folder.path, terminal.width_of(file)), file)
    if done.was_interrupted:
        terminal.write(summary.how_to_resume(done.folder.path), file)
    if as_json:
        print(exports.as_json(totals), flush=True)
    is_cut_short = done.was_interrupted and not totals.new_bugs
    raise typer.Exit(INTERRUPTED if is_cut_short else totals.verdict.exit_code)


def _replay(subject: Subject, text: str, out: Path | None, as_json: bool) -> int:
    """Check one program into a run folder, as `check` would. Return the exit code."""
    from relaywatch import options
    from relaywatch.fuzzing.results.programs import Ending
    from relaywatch.fuzzing.run.checker import Checker
    from relaywatch.fuzzing.run.scheduler import parse_seed
    from relaywatch.runfolder.folder import RunFolder
    from relaywatch.watch.publish import publish, unchecked

    seed, folder = parse_seed(text), RunFolder.create(options.parse_out(out))
    with closing(Checker(subject)) as checker:
        for line in checker.text_of(seed).splitlines():
            say(line)
        result, report = checker.check(seed, folder.path)
    if report is None:
        code = SkipCode(result.cause.kind) if result.cause else SkipCode.NO_FUNCTION
        report = unchecked(result.message or "this seed gives no valid program", code)
    report = publish(report, folder)
    print_json(report) if as_json else terminal.print_summary(report, sys.stdout)
    if result.ending is Ending.REFUSED:
        say("The pass raised that on purpose, so fuzzing does not count it as a bug.")
        return Verdict.INCONCLUSIVE.exit_code
    return report.exit_code

"""Takes a sweep from start to end: finds the models, makes the runs, and writes the results."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from rich.text import Text

from relaywatch.data.text import counted
from relaywatch.errors import UsageError
from relaywatch.ir.compat import versions
from relaywatch.report.text import terminal
from relaywatch.runfolder.files import write_atomically
from relaywatch.sweep.output import exports, wording
from relaywatch.sweep.output.summary import show_progress
from relaywatch.sweep.plan.discover import FoundModels, find_models
from relaywatch.sweep.plan.files import digest
from relaywatch.sweep.request import SweepRequest
from relaywatch.sweep.results import baseline
from relaywatch.sweep.results.folder import (
    INDEX,
    RESULTS,
    encoded,
    open_sweep,
    opened,
    require_apart,
)
from relaywatch.sweep.results.runs import Sweep, require_each_checked
from relaywatch.sweep.run.scheduler import SweepRunner


def sweep_into_folder(request: SweepRequest) -> tuple[Sweep, Path]:
    """Do the work of `run_sweep`. The results are written even if a run raises."""
    found = find_models(request.models, set(request.common.files))
    old = None
    if request.baseline is not None:
        require_apart(request.baseline, request.out, RESULTS)
        old = open_sweep(request.baseline)
    if request.junit is not None:
        if request.junit.is_dir():
            raise UsageError(
                f"--junit {request.junit} is a folder. Name a file, such as junit.xml."
            )
        request.junit.parent.mkdir(parents=True, exist_ok=True)
    plan = digest([], list(found.models), list(request.settings), list(request.common.identity))
    with opened(request.out, plan) as folder:
        runner = SweepRunner(found.models, request, folder)
        if request.junit is not None and not request.junit.is_symlink():
            _write_junit(request.junit, Sweep(tuple(runner.runs)))  # in case the CI job is killed
        _announce(request, found, runner, folder.path)
        try:
            with until_interrupted(), closing(runner.work()) as ended:
                show_progress(ended, len(runner.to_do), Sweep(tuple(runner.runs)))
        finally:
            sweep = Sweep(tuple(require_each_checked(runner.runs)), versions(), _warnings(found))
            if old is not None:
                sweep = baseline.compare(sweep, old, str(request.baseline))
            folder.manifest.write(INDEX, encoded(exports.as_page(sweep)))
            folder.manifest.write(RESULTS, encoded(exports.as_json(sweep)))
            if request.junit is not None:
                _write_junit(request.junit, sweep)
    return sweep, folder.path


def _write_junit(file: Path, sweep: Sweep) -> None:
    if file.is_symlink() or (file.exists() and not file.is_file()):  # such as /dev/stdout
        file.write_text(exports.as_junit(sweep), encoding="utf-8")
    else:
        write_atomically(file, encoded(exports.as_junit(sweep)))


def _announce(request: SweepRequest, found: FoundModels, runner: SweepRunner, folder: Path) -> None:
    models = counted(len(found.models), "model")
    line = f"Checking {models} at {counted(len(request.settings), 'setting')}, into {folder}"
    if runner.reused:
        line += f"\nResuming: {counted(runner.reused, 'run')} finished earlier"
        line += f", {len(runner.to_do)} to do"
    for part in line.split("\n"):
        terminal.write(Text(terminal.inert(part), "dim"))


def _warnings(found: FoundModels) -> tuple[str, ...]:
    names = wording.listed([path.name for path in found.passed_over])
    return (f"These files were not taken for models: {names}.",) if names else ()


@contextmanager
def until_interrupted() -> Iterator[None]:
    """End the block quietly on Ctrl-C or on SIGTERM, with which CI systems cancel a job."""
    is_main = threading.current_thread() is threading.main_thread()
    usual = signal.signal(signal.SIGTERM, signal.default_int_handler) if is_main else None
    try:
        yield
    except KeyboardInterrupt:
        pass
    finally:
        if is_main:
            signal.signal(signal.SIGTERM, usual)

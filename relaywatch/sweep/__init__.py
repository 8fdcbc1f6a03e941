"""A sweep from its first look at the options to its last file."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from rich.text import Text

from relaywatch.data.text import counted
from relaywatch.errors import UsageError
from relaywatch.ir.compat import versions
from relaywatch.report.text import terminal
from relaywatch.sweep.output import exports, wording
from relaywatch.sweep.output.summary import show_progress
from relaywatch.sweep.plan.axes import Setting
from relaywatch.sweep.plan.check_arguments import Shared
from relaywatch.sweep.plan.discover import Zoo, find_models
from relaywatch.sweep.plan.files import digest
from relaywatch.sweep.results import baseline
from relaywatch.sweep.results.folder import INDEX, RESULTS, open_sweep, opened, write_whole
from relaywatch.sweep.results.runs import Sweep, require_each_checked
from relaywatch.sweep.run.scheduler import Driver, Resources


@dataclass(frozen=True)
class Request:
    models: Sequence[Path]
    settings: Sequence[Setting]
    shared: Shared
    resources: Resources
    out: Path | None
    junit: Path | None
    baseline: Path | None
    is_fresh: bool


def conduct(request: Request) -> tuple[Sweep, Path]:
    """The sweep and its folder. After an interruption, some of its runs are pending."""
    try:
        return _conduct(request)
    except OSError as error:
        raise UsageError(
            f"Cannot use {error.filename or 'the disk'}: {error.strerror}. Finished runs are "
            "kept, so mend that and run the same command again."
        ) from error


def _conduct(request: Request) -> tuple[Sweep, Path]:
    zoo = find_models(request.models, set(request.shared.files))
    old = _baseline(request)
    if request.junit is not None:
        if request.junit.is_dir():
            raise UsageError(
                f"--junit {request.junit} is a folder. Name a file, such as junit.xml."
            )
        request.junit.parent.mkdir(parents=True, exist_ok=True)
    plan = digest([], list(zoo.models), list(request.settings), request.shared.identity)
    with opened(request.out, plan) as folder:
        driver = Driver(
            zoo.models, request.settings, request.shared, folder, is_fresh=request.is_fresh
        )
        if request.junit is not None and not request.junit.is_symlink():
            _write_junit(request.junit, Sweep(tuple(driver.runs)))  # for a job that is killed
        _announce(request, zoo, driver, folder.path)
        try:
            with _until_interrupted(), closing(driver.work(request.resources)) as ended:
                show_progress(ended, len(driver.to_do), Sweep(tuple(driver.runs)))
        finally:
            sweep = Sweep(tuple(require_each_checked(driver.runs)), versions(), _warnings(zoo))
            if old is not None:
                sweep = baseline.compare(sweep, old, str(request.baseline))
            write_whole(folder.path / INDEX, exports.as_page(sweep))
            write_whole(folder.path / RESULTS, exports.as_json(sweep))
            if request.junit is not None:
                _write_junit(request.junit, sweep)
    return sweep, folder.path


def _write_junit(file: Path, sweep: Sweep) -> None:
    if file.is_symlink() or (file.exists() and not file.is_file()):  # such as /dev/stdout
        file.write_text(exports.as_junit(sweep), encoding="utf-8")
    else:
        write_whole(file, exports.as_junit(sweep))


def _baseline(request: Request) -> Sweep | None:
    if (path := request.baseline) is None:
        return None
    if request.out and path.resolve() in (request.out.resolve(), request.out.resolve() / RESULTS):
        raise UsageError(
            f"--out would overwrite the baseline {path}. Give another --out, or copy its "
            f"{RESULTS} and give the copy as --baseline."
        )
    return open_sweep(path)


def _announce(request: Request, zoo: Zoo, driver: Driver, folder: Path) -> None:
    models = counted(len(zoo.models), "model")
    line = f"Checking {models} at {counted(len(request.settings), 'setting')}, into {folder}"
    if driver.reused:
        line += f"\nResuming: {counted(driver.reused, 'run')} finished earlier"
        line += f", {len(driver.to_do)} to do"
    for part in line.split("\n"):
        terminal.write(Text(terminal.inert(part), "dim"))


def _warnings(zoo: Zoo) -> tuple[str, ...]:
    names = wording.listed([path.name for path in zoo.passed_over])
    return (f"These files were not taken for models: {names}.",) if names else ()


@contextmanager
def _until_interrupted() -> Iterator[None]:
    """CI systems cancel a job with SIGTERM."""
    is_main = threading.current_thread() is threading.main_thread()
    usual = signal.signal(signal.SIGTERM, signal.default_int_handler) if is_main else None
    try:
        yield
    except KeyboardInterrupt:
        pass
    finally:
        if is_main:
            signal.signal(signal.SIGTERM, usual)

"""Runs a script as `python` would, with every pass in it recorded."""

from __future__ import annotations

import importlib.util
import os
import runpy
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from typing import TYPE_CHECKING

from relaywatch.cli.output import INTERRUPTED, say
from relaywatch.errors import UsageError
from relaywatch.ir.compat import require_tvm
from relaywatch.options import Options
from relaywatch.report.text import terminal
from relaywatch.results import Report

if TYPE_CHECKING:
    from relaywatch.watch.session import Session

_MODELS = (".keras", ".h5", ".tflite", ".onnx", ".json")


@dataclass(frozen=True)
class UserScript:
    """The file or module that `relaywatch run` runs, and its arguments."""

    name: str
    arguments: list[str]
    is_module: bool

    def require_found(self) -> None:
        """Raise `UsageError` unless it exists and is a script. Nothing is imported."""
        path = Path(self.name)
        if self.is_module:
            package = self.name.partition(".")[0]  # looking deeper would import it
            here = PathFinder.find_spec(package, [str(Path.cwd())])
            if not package or not (here or importlib.util.find_spec(package)):
                raise UsageError(f"There is no module {self.name!r}. For a file, leave -m out.")
        elif not path.exists():
            raise UsageError(f"{path} does not exist. Give a Python file, or -m and a module.")
        elif path.suffix in _MODELS or (path.is_dir() and not (path / "__main__.py").exists()):
            raise UsageError(f"{path} is not a Python script. For a model, use `relaywatch check`.")

    def run(self) -> BaseException | None:
        """Run it as `__main__`, wait for its threads, and return what it raised, if anything."""
        earlier = set(threading.enumerate())
        sys.argv = [self.name, *self.arguments]
        sys.path.insert(0, str(Path.cwd() if self.is_module else Path(self.name).resolve().parent))
        raised: BaseException | None = None
        try:
            if self.is_module:
                runpy.run_module(self.name, run_name="__main__", alter_sys=True)
            else:
                runpy.run_path(self.name, run_name="__main__")
        except BaseException as error:
            raised = error
            _show(error)
        try:
            if not isinstance(raised, KeyboardInterrupt):
                _wait_for_threads(earlier)
        except KeyboardInterrupt as interrupt:
            return interrupt
        return raised


def run_watched(script: UserScript, options: Options, start: Callable[[Options], Session]) -> int:
    """Run the script in a session, print the summary, and return the exit code."""
    require_tvm()
    from relaywatch.intercept.everywhere import Everywhere

    session, process, streams = start(options), os.getpid(), (sys.stdout, sys.stderr)
    everywhere = Everywhere(lambda: session if os.getpid() == process else None)
    everywhere.report_to(session)
    with everywhere.listening(with_imports=options.uses_imports):
        raised = script.run()
    if os.getpid() != process:  # a fork of the script has no report to make
        return _status_of(raised)
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    sys.stdout, sys.stderr = streams
    report = _finish(session, raised)
    with suppress(OSError, ValueError):
        terminal.print_summary(report)
    return exit_code(report, _status_of(raised))


def _finish(session: Session, raised: BaseException | None) -> Report:
    if raised is None or not (_status_of(raised) or session.was_compile_interrupted):
        return session.finish()
    if isinstance(raised, KeyboardInterrupt) and not session.was_compile_interrupted:
        say("Interrupted. Checking what was compiled; press Ctrl-C again to stop.")
    try:
        raise raised
    except BaseException:  # the session reads the exception that is being handled
        return session.finish(despite_stop=not session.was_compile_interrupted)


def exit_code(report: Report, status: int) -> int:
    """Return the verdict's exit code, or if that is 0 the script's own `status`.

    A clean compile must not hide that the script failed.
    """
    if status:
        with suppress(OSError, ValueError):
            say(f"The script ended with exit code {status}.")
    return report.exit_code or status


def _status_of(raised: BaseException | None) -> int:
    code = raised.code if isinstance(raised, SystemExit) else raised
    if code is None or isinstance(code, int):
        return code or 0
    return INTERRUPTED if isinstance(raised, KeyboardInterrupt) else 1


def _show(error: BaseException) -> None:
    """Print an exception as Python would, starting at the script's own first frame."""
    if isinstance(error, SystemExit):
        if not isinstance(error.code, int | None):
            print(error.code, file=sys.stderr)
        return
    trace = error.__traceback__
    while trace is not None and trace.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
        trace = trace.tb_next
    sys.excepthook(type(error), error.with_traceback(trace), trace)


def _wait_for_threads(earlier: set[threading.Thread]) -> None:
    """Wait for the script's threads. Python does so at exit, which is too late for the check."""

    def running() -> list[threading.Thread]:
        return [t for t in threading.enumerate() if t not in earlier and not t.daemon]

    if running():
        # An executor that was never shut down ends only through these exit hooks. They also
        # forbid new executors, which is undone, since the check needs one.
        for stop in reversed(getattr(threading, "_threading_atexits", ())):
            stop()
        vars(importlib.import_module("concurrent.futures.thread"))["_shutdown"] = False
    while threads := running():
        threads[0].join()

"""Compiles in a forked child, so that a segfault still ends in a report and its exit code."""

from __future__ import annotations

import atexit
import os
import signal
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import IO, TYPE_CHECKING, NamedTuple

import typer

from relaywatch.errors import UsageError
from relaywatch.ir.compat import require_tvm
from relaywatch.options import Options
from relaywatch.results import Report
from relaywatch.watch.crash_guard import GuardFile, take_over

if TYPE_CHECKING:
    from relaywatch.watch.session import Session

Start = Callable[[Options], "Session"]


class Death(NamedTuple):
    """The child ended while it was recording. `status` is an exit code, as a shell gives it."""

    report: Report
    status: int


def supervise(on_death: Callable[[Death], int]) -> Start:
    """Fork, and return in the child the function that starts its session.

    The parent never returns: it waits, and exits with the child's status. If the child dies while
    it is recording, the parent writes the report, and `on_death` gives the exit code. There is no
    fork if TVM is already imported.
    """
    if "tvm" in sys.modules or not hasattr(os, "fork"):  # TVM's threads would not survive a fork
        _capture_passes()
        return _start_alone
    handover = tempfile.TemporaryFile()  # noqa: SIM115 (open for the life of both processes)
    sys.stdout.flush()
    sys.stderr.flush()
    if (child := os.fork()) == 0:
        _capture_passes()
        return lambda options: _start_supervised(options, handover)
    code = _wait_for(child)
    status = 128 - code if code < 0 else code
    handover.seek(0)
    if (message := handover.read()) and (report := take_over(message)):
        raise typer.Exit(on_death(Death(report, status)))
    if code < 0 and -code not in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE):
        raise UsageError(
            f"The process died of {signal.Signals(-code).name} while no compile was being watched. "
            "A damaged model file or too little memory can do this."
        )
    raise typer.Exit(status)


def _capture_passes() -> None:
    """Record the arguments of passes from now on, since a command makes some before its session."""
    require_tvm()
    from relaywatch.intercept.factories import capture_factories

    atexit.register(capture_factories())


def _start_alone(options: Options) -> Session:
    from relaywatch.watch.session import Session

    return Session(options)


def _start_supervised(options: Options, handover: IO[bytes]) -> Session:
    from relaywatch.watch.session import Session

    return Session(options, partial(GuardFile, handover))


def _wait_for(child: int) -> int:
    def forward(number: int, _: object) -> None:
        if number != signal.SIGINT or not _is_in_foreground():  # Ctrl-C has reached it already
            with suppress(ProcessLookupError):
                os.kill(child, number)

    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    usual = {number: signal.signal(number, forward) for number in numbers}
    try:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)


def _is_in_foreground() -> bool:
    for descriptor in (0, 1, 2):
        with suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False

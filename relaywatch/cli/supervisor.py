"""Compiles in a forked child, so that a segfault still ends in a report and its exit code."""

from __future__ import annotations

import atexit
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, TYPE_CHECKING, NamedTuple

import typer

from relaywatch.errors import UsageError
from relaywatch.execute.pool.early import start_from_this_process
from relaywatch.ir.compat import require_tvm
from relaywatch.options import Options
from relaywatch.process.launch import ExitStatus
from relaywatch.results import Report, SkipCode
from relaywatch.watch.crash_guard import GuardFile, report_interruption, take_over

if TYPE_CHECKING:
    from relaywatch.watch.session import Session

Start = Callable[[Options], "Session"]
_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Death(NamedTuple):
    """The child ended before it wrote a report. `status` is an exit code, as a shell gives it."""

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
        require_tvm()
        start_from_this_process()
        _capture_passes()
        return lambda options: _start_supervised(options, handover)
    status, report = ExitStatus(_wait_for(child)), None
    handover.seek(0)
    if message := handover.read():
        report, status = _report_on(message, status)
    code = 128 - status.code if status.code < 0 else status.code
    if report is not None:
        verdicts = on_death(Death(report, code))
        raise _exit(code if report.reason_code is SkipCode.INTERRUPTED else verdicts, status)
    if status.code < 0 and -status.code not in (*_FORWARDED, signal.SIGPIPE):
        raise UsageError(
            f"The process died of {status.signal_name} while no compile was being watched. "
            "A damaged model file or too little memory can do this."
        )
    raise _exit(code, status)


def _report_on(handover: bytes, status: ExitStatus) -> tuple[Report | None, ExitStatus]:
    """Report on the dead child. A signal that stops this takes the place of its `status`."""

    def stop(number: int, _: object) -> None:
        nonlocal status
        status = ExitStatus(-number)
        raise KeyboardInterrupt

    try:
        with _handling(stop, [n for n in _FORWARDED if signal.getsignal(n) is not signal.SIG_IGN]):
            return take_over(handover, status), status
    except KeyboardInterrupt:
        return report_interruption(handover, status), status


def _exit(code: int, status: ExitStatus) -> typer.Exit:
    """Return an exit with `code`. If that stands for SIGTERM, die of it as the child did."""
    if -status.code == code - 128 == signal.SIGTERM:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        signal.raise_signal(signal.SIGTERM)
    return typer.Exit(code)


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

    with _handling(forward, _FORWARDED):
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@contextmanager
def _handling(handler: Callable[[int, object], None], numbers: Sequence[int]) -> Iterator[None]:
    """Give these signals to `handler` in a `with` block."""
    usual = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in usual.items():
            signal.signal(number, earlier)


def _is_in_foreground() -> bool:
    for descriptor in (0, 1, 2):
        with suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False

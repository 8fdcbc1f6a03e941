"""Gets a report written by another process, if the user's process dies before it writes one.

Under `RelayWatch()` that process is a small companion. Under a command it is the parent.
"""

from __future__ import annotations

import os
import pickle
import signal
import sys
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Protocol

from relaywatch.data.device import DeviceChoice
from relaywatch.errors import UsageError
from relaywatch.options import Options
from relaywatch.process.launch import DEVNULL, PIPE, ExitStatus, start_python
from relaywatch.process.termination import TERMINATION
from relaywatch.results import Report, SkipCode, WarningCode, with_warning
from relaywatch.runfolder.folder import REPORT, RunFolder, holds_a_run

# It imports nothing of ours until it is needed. The parent is polled because a forked child of the
# user's may keep the pipe open.
_WAIT = """
import os, select
parent, handover = int(sys.argv[1]), sys.stdin.buffer.read(int(sys.argv[2]))
while os.getppid() == parent and not select.select([0], [], [], 0.2)[0]:
    pass
from {module} import {function} as take_over
take_over(handover, bool(select.select([int(sys.argv[3])], [], [], 0)[0]))
"""
_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Guard(Protocol):
    """Has `take_over` called when this process dies, unless it is dismissed first."""

    def dismiss(self) -> None:
        """Say that this process will write the report itself."""


class GuardProcess:
    """A `Guard` that is a companion process. Unlike a `Child`, it must outlive its parent."""

    def __init__(self, options: Options, folder: Path, stderr: int | None = None) -> None:
        handover = _handover(options, folder)
        code = _WAIT.format(module=__name__, function=_take_over_as_companion.__name__)
        with ExitStack() as stack:
            # It gets both ends, so that the pipe is readable only if SIGTERM has written to it.
            ends = stack.enter_context(TERMINATION.noted())
            arguments = [str(os.getpid()), str(len(handover)), str(ends[0])]
            self._process = start_python(
                code, arguments, {}, stdin=PIPE, stdout=DEVNULL, stderr=stderr, pass_fds=ends
            )
            self._noting_sigterm = stack.pop_all()
        assert self._process.stdin is not None
        self._pipe = self._process.stdin
        with suppress(OSError):
            self._pipe.write(handover)
            self._pipe.flush()

    def dismiss(self) -> None:
        """Kill the companion."""
        self._process.kill()
        self._process.wait()
        self._noting_sigterm.close()
        with suppress(OSError):
            self._pipe.close()


class GuardFile:
    """A `Guard` for a child whose parent waits, and calls `take_over` on what `file` holds."""

    def __init__(self, file: IO[bytes], options: Options, folder: Path) -> None:
        self._file = file
        file.write(_handover(options, folder))
        file.flush()

    def dismiss(self) -> None:
        """Empty the file."""
        with suppress(OSError):  # a script may have closed every descriptor
            self._file.truncate(0)


def _handover(options: Options, folder: Path) -> bytes:
    """Pickles the options and the folder, without the user's functions or RPC session."""
    has_callable = not isinstance(options.reference, tuple | None)
    portable = replace(options, reference=None if has_callable else options.reference, driver=None)
    if options.device.remote is not None and options.device.remote.session is not None:
        portable = replace(portable, device=DeviceChoice())
    return pickle.dumps((portable, has_callable, folder))


def say_interrupted(folder: Path, cause: str = "a signal") -> None:
    """Print one line for a run that was stopped from outside."""
    print(f"RelayWatch: inconclusive, interrupted by {cause}. See {folder}", file=sys.stderr)


def _take_over_as_companion(handover: bytes, was_terminated: bool) -> None:
    if was_terminated:
        report_interruption(handover, ExitStatus(-signal.SIGTERM))
    else:
        take_over(handover, None)


def report_interruption(handover: bytes, status: ExitStatus) -> Report | None:
    """Write the report of a run that a signal stopped. None if it has its report, or has gone."""
    path: Path = pickle.loads(handover)[2]  # written by our own process
    if not holds_a_run(path) or (path / REPORT).exists():
        return None
    with suppress(OSError):
        say_interrupted(path, str(status.signal_name))
    from relaywatch.watch.publish import publish, unchecked

    reason = f"it was interrupted by {status.signal_name}"
    return publish(unchecked(reason, SkipCode.INTERRUPTED), RunFolder(path))


def take_over(handover: bytes, status: ExitStatus | None) -> Report | None:
    """Check the dead process's journal, and write and print its report.

    `status` is how it ended, if that is known. Returns None if there is no report to make.
    """
    # Here, so that a command's parent process imports TVM only if it has to.
    from relaywatch.execute.pool import Pool
    from relaywatch.report.text.terminal import print_summary
    from relaywatch.runfolder.journal import read_journal
    from relaywatch.watch.publish import check_recording, publish, unchecked

    options, lost_reference, path = pickle.loads(handover)  # written by our own process
    folder = RunFolder(path)
    try:
        recording, is_compiling, has_ended = read_journal(folder)
    except OSError:
        return None  # the folder is gone, so no one is waiting for a report
    if status is not None and -status.code in _STOPS and (has_ended or is_compiling is not False):
        return report_interruption(handover, status)
    if has_ended:
        return None  # it died in the check, and another check might die as well
    ending = "the process ended"
    if status is not None:
        ending = f"the process {'died of' if status.signal_name else 'ended with'} {status}"
    if is_compiling is not False:
        place = "during a compile" if is_compiling else "while it was being watched"
        recording.stray_error = recording.stray_error or f"{ending} {place}"
    elif status is None or status.code:
        recording.script_error = ending
    with closing(Pool(options.jobs)) as pool:
        try:
            report = check_recording(recording, options, pool, folder)
        except UsageError as error:
            report = unchecked(str(error), SkipCode.BAD_USAGE)
        except KeyboardInterrupt:
            pool.cancel()
            raise
    if lost_reference:
        warning = "`reference` was not used, since the process that could call it had died."
        report = with_warning(report, WarningCode.REFERENCE_NOT_USED, warning)
    report = publish(report, folder)
    with suppress(OSError):
        print_summary(report)
    return report

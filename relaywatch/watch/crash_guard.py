"""Gets a report written by another process, if the user's process dies inside the block.

Under `RelayWatch()` that process is a small companion. Under a command it is the parent.
"""

from __future__ import annotations

import os
import pickle
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Protocol

from relaywatch.data.device import DeviceChoice
from relaywatch.errors import UsageError
from relaywatch.options import Options
from relaywatch.process.launch import DEVNULL, PIPE, start_python
from relaywatch.results import Report, SkipCode, WarningCode, with_warning

# It imports nothing of ours until it is needed. The parent is polled because a forked child of the
# user's may keep the pipe open.
_WAIT = """
import os, select
parent, handover = int(sys.argv[1]), sys.stdin.buffer.read(int(sys.argv[2]))
while os.getppid() == parent and not select.select([0], [], [], 0.2)[0]:
    pass
from {module} import {function} as take_over
take_over(handover)
"""


class Guard(Protocol):
    """Has `take_over` called when this process dies, unless it is dismissed first."""

    def dismiss(self) -> None:
        """Say that this process will write the report itself."""


class GuardProcess:
    """A `Guard` that is a companion process. Unlike a `Child`, it must outlive its parent."""

    def __init__(self, options: Options, folder: Path) -> None:
        handover = _handover(options, folder)
        code = _WAIT.format(module=take_over.__module__, function=take_over.__name__)
        arguments = [str(os.getpid()), str(len(handover))]
        self._process = start_python(code, arguments, {}, stdin=PIPE, stdout=DEVNULL)
        assert self._process.stdin is not None
        self._pipe = self._process.stdin
        with suppress(OSError):
            self._pipe.write(handover)
            self._pipe.flush()

    def dismiss(self) -> None:
        """Kill the companion."""
        self._process.kill()
        self._process.wait()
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
    """Pickles the options and the folder, without a callable reference or an RPC session."""
    has_callable = callable(options.reference)
    portable = replace(options, reference=None) if has_callable else options
    if options.device.remote is not None and options.device.remote.session is not None:
        portable = replace(portable, device=DeviceChoice())
    return pickle.dumps((portable, has_callable, folder))


def take_over(handover: bytes) -> Report | None:
    """Check the dead process's journal, and write and print its report. None if it has gone."""
    # Here, so that a command's parent process imports TVM only if it has to.
    from relaywatch.execute.pool import Pool
    from relaywatch.report.text.terminal import print_summary
    from relaywatch.runfolder.folder import RunFolder
    from relaywatch.runfolder.journal import read_recording
    from relaywatch.watch.publish import check_recording, publish, unchecked

    options, lost_reference, path = pickle.loads(handover)  # written by our own process
    folder = RunFolder(path)
    try:
        recording = read_recording(folder)
    except OSError:
        return None  # the folder is gone, so no one is waiting for a report
    recording.stray_error = "the process ended inside it"
    with closing(Pool(options.jobs)) as pool:
        try:
            report = check_recording(recording, options, pool, folder)
        except UsageError as error:
            report = unchecked(str(error), SkipCode.BAD_USAGE)
    if lost_reference:
        warning = "`reference` was not used, since the process that could call it had died."
        report = with_warning(report, WarningCode.REFERENCE_NOT_USED, warning)
    report = publish(report, folder)
    with suppress(OSError):
        print_summary(report)
    return report

"""A small process that writes the report if the user's process dies inside the block."""

from __future__ import annotations

import os
import pickle
import subprocess
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from relaywatch.data.device import DeviceChoice
from relaywatch.execute.processes import start_python
from relaywatch.options import Options
from relaywatch.results import Report

# It imports nothing of ours until it is needed. The parent is polled because a forked child of the
# user's may keep the pipe open.
_WAIT = """
import os, select
parent, options = int(sys.argv[1]), sys.stdin.buffer.read(int(sys.argv[2]))
while os.getppid() == parent and not select.select([0], [], [], 0.2)[0]:
    pass
from relaywatch.sentinel import take_over
take_over(options, sys.argv[3])
"""


class Guard(Protocol):
    """Whatever will call `take_over` unless it is dismissed."""

    def dismiss(self) -> None: ...


def message_for(options: Options) -> bytes:
    has_callable = callable(options.reference)
    portable = replace(options, reference=None) if has_callable else options
    if options.device.remote is not None and options.device.remote.session is not None:
        portable = replace(portable, device=DeviceChoice())  # a session dies with its process
    return pickle.dumps((portable, has_callable))


class Sentinel:
    def __init__(self, options: Options, folder: Path) -> None:
        message = message_for(options)
        self._process = start_python(
            _WAIT,
            [str(os.getpid()), str(len(message)), str(folder)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
        )
        assert self._process.stdin is not None
        with suppress(OSError):
            self._process.stdin.write(message)
            self._process.stdin.flush()

    def dismiss(self) -> None:
        self._process.kill()
        self._process.wait()
        with suppress(OSError):
            assert self._process.stdin is not None
            self._process.stdin.close()


def take_over(message: bytes, path: str) -> Report | None:
    from relaywatch.conclude import check_recording, publish, unchecked
    from relaywatch.errors import UsageError
    from relaywatch.execute.pool import Pool
    from relaywatch.record.folder import RunFolder
    from relaywatch.record.journal import read_recording
    from relaywatch.report.terminal import print_summary

    options, lost_reference = pickle.loads(message)
    folder = RunFolder(Path(path))
    try:
        recording = read_recording(folder)
    except OSError:
        return None  # the folder is gone, so no one is waiting for a report
    recording.stray_error = "the process ended inside it"
    pool = Pool(options.jobs)
    try:
        report = check_recording(recording, options, pool, folder)
    except UsageError as error:
        report = unchecked(str(error))
    finally:
        pool.close()
    if lost_reference:
        warning = "`reference` was not used, since the process that could call it had died."
        report = replace(report, warnings=(*report.warnings, warning))
    report = publish(report, folder)
    with suppress(OSError):
        print_summary(report)
    return report

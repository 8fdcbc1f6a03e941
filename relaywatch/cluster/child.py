"""A process that runs one task at a time, and takes all that it started with it when it ends."""

from __future__ import annotations

import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from typing import Any

from relaywatch.errors import RelayWatchError, brief
from relaywatch.execute.processes import start_python

ATTEMPTS = 3
_STANDARD_ERROR = 2


@dataclass(frozen=True)
class Raised:
    error: Exception


@dataclass(frozen=True)
class Lost:
    why: str


def pack(function: Callable[..., Any], *arguments: Any) -> bytes:
    return pickle.dumps((function, arguments), protocol=5)


class Child:
    def __init__(self, environment: Mapping[str, str], home: str | None = None) -> None:
        self._scratch = tempfile.mkdtemp(prefix="relaywatch-", dir=home)
        self.connection, theirs = Pipe()
        with theirs:
            self._process = start_python(
                "from relaywatch.cluster.child import serve; serve()",
                [str(theirs.fileno()), str(os.getpid()), self._scratch],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=_STANDARD_ERROR,  # a task that prints must not spoil --json
                env={**environment, "TMPDIR": self._scratch},
            )

    def start(self, task: bytes) -> None:
        with suppress(OSError):  # `finish` reports a death
            self.connection.send_bytes(task)

    def finish(self) -> bytes | Lost:
        """The pickled outcome, once there is one. After `Lost`, the child is closed."""
        try:
            return self.connection.recv_bytes()
        except (EOFError, OSError):
            self.close()
            code = self._process.returncode
            how = f"died ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
            return Lost(f"its process {how}, in each of {ATTEMPTS} attempts")

    def close(self) -> None:
        if self._process.returncode is None:
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self.connection.close()
        shutil.rmtree(self._scratch, ignore_errors=True)


def serve() -> None:
    connection, parent, scratch = Connection(int(sys.argv[1])), int(sys.argv[2]), sys.argv[3]
    os.set_inheritable(connection.fileno(), False)
    threading.Thread(target=_end_when_orphaned, args=(parent, scratch), daemon=True).start()
    with suppress(EOFError, OSError):
        while True:
            connection.send_bytes(_outcome(connection.recv_bytes()))
    _end(scratch)


def _outcome(task: bytes) -> bytes:
    try:
        function, arguments = pickle.loads(task)
        return pickle.dumps(function(*arguments), protocol=5)
    except Exception as error:
        if not isinstance(error, RelayWatchError):
            traceback.print_exc()
        with suppress(Exception):
            pickle.loads(outcome := pickle.dumps(Raised(error)))
            return outcome
        return pickle.dumps(Raised(RuntimeError(brief(error))))  # TVM's errors hold native objects


def _end_when_orphaned(parent: int, scratch: str) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    _end(scratch)


def _end(scratch: str) -> None:
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)

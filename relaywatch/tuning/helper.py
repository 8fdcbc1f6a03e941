"""A process for what may crash or hang: replaying, lowering and timing a log's schedules."""

from __future__ import annotations

import logging
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, Pipe
from typing import Any, NamedTuple, TypeVar

from relaywatch.errors import UsageError, brief
from relaywatch.execute.processes import start_python
from relaywatch.ir.protocol import Unsupported

_T = TypeVar("_T")
_USUAL_SECONDS = 600.0


class Templates(NamedTuple):
    """A file of the user's that registers templates or workloads. It travels as text."""

    name: str
    code: bytes


class Helper:
    def __init__(self, templates: Sequence[Templates], seconds: float | None = None) -> None:
        self._templates, self._seconds = templates, seconds or _USUAL_SECONDS
        self._running: tuple[subprocess.Popen[bytes], Connection[Any, Any]] | None = None

    def call(self, function: Callable[..., _T], *arguments: Any) -> _T:
        """Raises `Unsupported`, with the reason, if that fails in any way."""
        if self._running is None:
            self._start()
        return self._ask(self._seconds, function, *arguments)

    def _start(self) -> None:
        ours, theirs = Pipe()
        with theirs:
            process = start_python(
                "from relaywatch.tuning.helper import serve; serve()",
                [str(theirs.fileno()), str(os.getpid())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={"TOPHUB_LOCATION": "NONE"},
            )
        self._running = process, ours
        for file in self._templates:
            try:
                self._ask(_USUAL_SECONDS, _run_templates, file)
            except Unsupported as error:
                raise UsageError(f"Bad --templates: {file.name} fails ({error}).") from error

    def _ask(self, seconds: float, function: Callable[..., _T], *arguments: Any) -> _T:
        assert self._running is not None
        process, connection = self._running
        result: _T
        try:
            connection.send((function, arguments))
            if not connection.poll(seconds):
                self.close()
                raise Unsupported(f"TVM did not finish with it in {seconds:g} s")
            result, problem = connection.recv()
        except (EOFError, OSError):
            code = process.wait()
            self.close()
            cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            raise Unsupported(f"TVM dies on it ({cause})") from None
        if problem is not None:
            raise Unsupported(problem)
        return result

    def close(self) -> None:
        if self._running is not None:
            (process, connection), self._running = self._running, None
            process.kill()
            process.wait()
            connection.close()


def serve() -> None:
    connection: Connection[Any, Any] = Connection(int(sys.argv[1]))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    logging.disable()
    threading.Thread(target=_end_with, args=(int(sys.argv[2]),), daemon=True).start()
    while True:
        function, arguments = connection.recv()
        try:
            connection.send((function(*arguments), None))
        except Exception as error:
            connection.send((None, reason_of(error)))


def reason_of(error: Exception) -> str:
    return str(error) if isinstance(error, Unsupported | UsageError) else brief(error, 250)


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.25)
    os._exit(0)


def _run_templates(file: Templates) -> None:
    sys.path.append(os.path.dirname(file.name))  # noqa: PTH120
    sys.argv = [file.name]
    exec(compile(file.code, file.name, "exec"), {"__name__": "templates", "__file__": file.name})

"""Where passes are applied and modules edited. Any of that may segfault, or never end.

A server loads TVM once and forks for each task, so a death costs milliseconds and no task sees
another's state. The server itself runs no kernel, so there is no thread pool to lose in a fork.
"""

from __future__ import annotations

import logging
import os
import pickle
import resource
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from time import monotonic
from typing import Any, ParamSpec, TypeVar

from relaywatch.errors import RelayWatchError, brief
from relaywatch.execute.channel import Channel
from relaywatch.execute.processes import start_python

_P = ParamSpec("_P")
_T = TypeVar("_T")
ENVIRONMENT = {"TOPHUB_LOCATION": "NONE", "OPENBLAS_NUM_THREADS": "1", "TVM_BIND_THREADS": "0"}
_to_server: list[Connection[Any, Any]] = []  # in a task's process


@dataclass
class Refused(Exception):
    """A task raised, died or ran out of time. `notes` are what it had passed to `note`."""

    reason: str
    is_death: bool = False
    notes: tuple[Any, ...] = ()

    def __str__(self) -> str:
        return self.reason


def note(message: Any) -> None:
    """From a task: something that must outlive it."""
    _to_server[0].send(("note", message))


class Lab:
    def __init__(self) -> None:
        self.seconds = 120.0  # for each task
        self._start()

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        with theirs:
            code, descriptor = "from relaywatch.reduce.lab import serve; serve()", theirs.fileno()
            self._process = start_python(
                code, [str(descriptor)], pass_fds=[descriptor], env=ENVIRONMENT, **quiet
            )
        self._channel = Channel(ours.detach())

    def call(self, task: Callable[_P, _T], *arguments: _P.args, **keywords: _P.kwargs) -> _T:
        """`task` is a function at the top of its module. Raises `Refused`."""
        try:
            self._channel.send((task, arguments, keywords, self.seconds))
            kind, value = self._channel.receive()
        except (EOFError, OSError) as error:
            raise RelayWatchError(
                "The process that replays passes has ended, perhaps for lack of memory. "
                "See `relaywatch doctor`."
            ) from error
        if kind != "answer":
            raise Refused(*value)
        answer: _T = value
        return answer

    def restart(self) -> None:
        self.close()
        self._start()

    def close(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)  # it leads its own session
        self._process.wait()
        self._channel.close()


def serve() -> None:
    from relaywatch.reduce.tasks import warm_up

    channel = Channel(int(sys.argv[1]))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    logging.disable()
    warm_up()
    with suppress(EOFError, ConnectionError):
        while True:
            task, arguments, keywords, seconds = channel.receive()
            channel.send(_in_a_fork(task, arguments, keywords, seconds))
    os._exit(0)


def _in_a_fork(task: Any, arguments: Any, keywords: Any, seconds: float) -> tuple[str, Any]:
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        _perform(lambda: task(*arguments, **keywords), Connection(writing, readable=False))
    os.close(writing)
    notes: list[Any] = []
    deadline = monotonic() + seconds
    with Connection(reading, writable=False) as pipe, suppress(EOFError, OSError):
        while select.select([pipe], [], [], max(0, deadline - monotonic()))[0]:
            kind, value = pickle.loads(pipe.recv_bytes())
            if kind != "note":
                os.waitpid(child, 0)
                return kind, value if kind == "answer" else (value, False, tuple(notes))
            notes.append(value)
        os.kill(child, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code == -signal.SIGKILL:
        return "refused", ("it ran out of time or memory",)
    cause = signal.Signals(-code).name if code < 0 else f"exit status {code}"
    return "refused", (f"it dies of {cause}", True, tuple(notes))


def _perform(task: Callable[[], Any], pipe: Connection[Any, Any]) -> None:
    import numpy as np

    from relaywatch.ir.modules import on_deep_stack

    try:
        _to_server.append(pipe)
        np.random.seed()  # or a pass that draws numbers would draw the same ones in every fork
        pipe.send(("answer", on_deep_stack(task)))
    except BaseException as error:
        pipe.send(("refused", brief(error)))
    finally:
        os._exit(0)

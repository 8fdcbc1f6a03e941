"""A `Child` that imports its libraries once, and then forks for each task.

A task's death costs milliseconds, and no task sees the state that another left. The server itself
must start no thread pool, since a fork would inherit the pool without its threads.
"""

from __future__ import annotations

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from time import monotonic
from typing import Any, NoReturn, TypeVar

from relaywatch.process.child import Child, TaskFailed
from relaywatch.process.launch import ExitStatus

_T = TypeVar("_T")
_to_server: list[Connection[Any, Any]] = []  # set in a task's process


class ServerDied(Exception):
    """The server itself has ended, and not just a task."""


@dataclass(frozen=True)
class _Note:
    message: Any


def note(message: Any) -> None:
    """From a task, send a value that must survive its failure. See `TaskFailed.notes`."""
    _to_server[0].send(_Note(message))


class ForkServer:
    """Runs `warm_up` once, in the background, and each task in a fork of that process."""

    def __init__(self, warm_up: Callable[[], None]) -> None:
        self._child = Child()
        self._child.submit(warm_up)
        self._is_warm = False

    def call(self, task: Callable[[], _T], seconds: float) -> _T:
        """Return what `task` returns. It must pickle. Raises `TaskFailed` or `ServerDied`."""
        try:
            if not self._is_warm:
                self._child.result()
                self._is_warm = True
            replies: tuple[_T | TaskFailed] = self._child.call(_in_a_fork, task, seconds)
        except TaskFailed as failure:
            raise ServerDied(failure.reason) from failure
        if isinstance(reply := replies[0], TaskFailed):
            raise reply
        return reply

    def close(self) -> None:
        """Kill the server, and the task that it is running."""
        self._child.close()


def _in_a_fork(task: Callable[[], _T], seconds: float) -> tuple[_T | TaskFailed]:
    """Runs a task. The reply is in a tuple, so its failure is not taken for the server's."""
    reading, writing = os.pipe()
    if (fork := os.fork()) == 0:
        _perform(task, Connection(writing, readable=False))
    os.close(writing)
    notes: list[Any] = []
    deadline, failure = monotonic() + seconds, None
    with Connection(reading, writable=False) as pipe, suppress(EOFError, OSError):
        while pipe.poll(max(0, deadline - monotonic())):
            reply = pipe.recv()
            if not isinstance(reply, _Note):
                os.waitpid(fork, 0)
                is_failure = isinstance(reply, TaskFailed)
                return (replace(reply, notes=tuple(notes)) if is_failure else reply,)
            notes.append(reply.message)
        os.kill(fork, signal.SIGKILL)
        failure = TaskFailed.timed_out(seconds)
    status = ExitStatus(os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1]))
    if failure is None and status.was_killed:
        failure = replace(
            TaskFailed.died(status), reason="it was killed, perhaps for lack of memory"
        )
    # What a task had noted says nothing about why it was stopped from outside.
    return (failure or replace(TaskFailed.died(status), notes=tuple(notes)),)


def _perform(task: Callable[[], object], pipe: Connection[Any, Any]) -> NoReturn:
    try:
        _to_server.append(pipe)
        pipe.send(task())
    except BaseException as error:
        pipe.send(TaskFailed.raised(error))
    finally:
        os._exit(0)

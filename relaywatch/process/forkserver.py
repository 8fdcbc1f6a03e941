"""A `Child` that imports its libraries once, and then forks for each task or worker.

A fork's death costs milliseconds, and no fork sees the state that another left. The server itself
must start no thread pool, since a fork would inherit the pool without its threads.
"""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from fcntl import F_DUPFD, fcntl
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from time import monotonic
from typing import Any, NoReturn, TypeVar

from numpy import random
from threadpoolctl import threadpool_limits

from relaywatch.process.channel import Channel
from relaywatch.process.child import Child, ChildProcess, TaskFailed, run_child, serve_calls
from relaywatch.process.launch import ExitStatus

_T = TypeVar("_T")
_WARM_UP_SECONDS = 900.0
_to_owner: list[Channel] = []  # set in the server's process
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
    """Runs `warm_up` once, in the background, and then forks on request, from any thread."""

    def __init__(self, warm_up: Callable[[], None], *, forks_this_process: bool = False) -> None:
        """It is a fresh Python, unless it `forks_this_process`, which must have one thread."""
        self._child = _OwnFork(_serve) if forks_this_process else Child(_serve)
        self._lock = threading.Lock()
        self._child.submit(warm_up)
        self._is_warm = False

    @property
    def is_alive(self) -> bool:
        """Whether it can be used."""
        return self._child.is_alive

    def call(self, task: Callable[[], _T], seconds: float) -> _T:
        """Return what `task` returns. It must pickle. Raises `TaskFailed` or `ServerDied`."""
        replies: tuple[_T | TaskFailed] = self.ask(_in_a_fork, task, seconds)
        if isinstance(reply := replies[0], TaskFailed):
            raise reply
        return reply

    def ask(self, function: Callable[..., _T], *arguments: object, descriptor: int = -1) -> _T:
        """Return `function(*arguments)`, computed in the server itself. Raises `ServerDied`.

        A `descriptor` is sent after the request, and `function` must receive it.
        """
        with self._lock:
            try:
                if not self._is_warm:
                    self._child.result(_WARM_UP_SECONDS)
                    self._is_warm = True
                self._child.submit(function, *arguments)
                if descriptor >= 0:
                    self._child.send_descriptor(descriptor)
                returned: _T = self._child.result()
            except TaskFailed as failure:
                self._child.kill()
                raise ServerDied(failure.reason) from failure
            except BaseException:  # Ctrl-C; the next request would get this one's reply
                self._child.kill()
                raise
        return returned

    def kill(self) -> None:
        """Kill the server, from any thread. Its forks end with it."""
        self._child.kill()

    def close(self) -> None:
        """Kill the server, and close its channel."""
        self._child.close()


class ForkedChild(Child):
    """A `Child` that is a fork of `server`. It waits for the warm-up, and raises `ServerDied`."""

    def __init__(self, server: ForkServer, main: Callable[[Channel], None]) -> None:
        self._server = server
        super().__init__(main)

    def _start(self, main: Callable[[Channel], None], descriptor: int) -> ChildProcess:
        environment = {**os.environ, **self._environment}  # the server's own may be older
        pid = self._server.ask(_fork_child, main, environment, descriptor=descriptor)
        return _Fork(partial(self._server.ask, os.waitpid), pid)


class _OwnFork(Child):
    """A quiet `Child` that is a fork of this process, and is set up as a fresh one would be."""

    def _start(self, main: Callable[[Channel], None], descriptor: int) -> ChildProcess:
        pid = os.fork()
        if pid == 0:
            try:
                os.setsid()
                os.environ.update(self._environment)
                descriptor, nothing = fcntl(descriptor, F_DUPFD, 3), os.open(os.devnull, os.O_RDWR)
                for stream in range(3):
                    os.dup2(nothing, stream)
                inherited = {int(path.name) for path in Path("/dev/fd").iterdir()}
                for other in inherited - {0, 1, 2, descriptor}:
                    with suppress(OSError):
                        os.close(other)
                threadpool_limits(1, "blas")  # NumPy has read the environment already
                run_child(main, descriptor, self._parent, scratch=None, quiet=True)
            finally:
                os._exit(1)
        return _Fork(os.waitpid, pid)


class _Fork:
    """Implements `ChildProcess`. `waitpid` calls `os.waitpid` in its parent."""

    def __init__(self, waitpid: Callable[[int, int], tuple[int, int]], pid: int) -> None:
        self._waitpid, self._lock, self.pid = waitpid, threading.Lock(), pid
        self.returncode: int | None = None

    def poll(self) -> int | None:
        return self._wait(os.WNOHANG)

    def wait(self) -> int:
        return self._wait(0) or 0

    def _wait(self, options: int) -> int | None:
        with self._lock:
            if self.returncode is None:
                try:
                    pid, status = self._waitpid(self.pid, options)
                    self.returncode = os.waitstatus_to_exitcode(status) if pid else None
                except (ServerDied, ChildProcessError):  # the user's code may have waited for it
                    with suppress(OSError):
                        os.killpg(self.pid, signal.SIGKILL)
                    self.returncode = -signal.SIGKILL
            return self.returncode


def _serve(channel: Channel) -> None:
    _to_owner.append(channel)
    serve_calls(channel)


def _fork() -> int:
    if (fork := os.fork()) == 0:
        _to_owner.pop().close()  # or the owner would not see the server die
        random.seed()  # or code that draws numbers would draw the same ones in every fork
    return fork


def _fork_child(main: Callable[[Channel], None], environment: dict[str, str]) -> int:
    """Starts `main` in a fork that leads a process group, and returns its ID."""
    descriptor, server = _to_owner[0].receive_descriptor(), os.getpid()
    fork = _fork()
    with suppress(OSError):  # on both sides, so that the group exists whichever runs first
        os.setpgid(fork, 0)
    if fork == 0:
        os.environ.update(environment)
        run_child(main, descriptor, server, scratch=None, quiet=True)
    os.close(descriptor)
    return fork


def _in_a_fork(task: Callable[[], _T], seconds: float) -> tuple[_T | TaskFailed]:
    """Runs a task. The reply is in a tuple, so its failure is not taken for the server's."""
    reading, writing = os.pipe()
    if (fork := _fork()) == 0:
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

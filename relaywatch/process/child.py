"""A child process that is sent messages or asked to call functions, and may crash or hang.

The worker pool, the replay server, the tuning audit and the cluster are all built on `Child`. The
standard library's pools would not do, since they cannot kill a task at its deadline.
"""

from __future__ import annotations

import logging
import os
import resource
import shutil
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NoReturn, Protocol, TypeVar

import psutil

from relaywatch.errors import RelayWatchError, Unsupported, brief, reason_of
from relaywatch.process.channel import Channel
from relaywatch.process.launch import DEVNULL, TVM_ENVIRONMENT, ExitStatus, start_python

_T = TypeVar("_T")
_ORPHAN_POLL_SECONDS = 0.25
_STANDARD_ERROR = 2


class TaskEnd(Enum):
    """How a task in a child process ended without a result."""

    REFUSED = auto()  # it raised one of our own errors, whose message stands by itself
    RAISED = auto()
    DIED = auto()
    TIMED_OUT = auto()


@dataclass
class TaskFailed(Exception):
    """A task raised, died or ran out of time. `reason` is only ever shown to people."""

    end: TaskEnd
    reason: str
    status: ExitStatus | None = None  # if it died
    notes: tuple[Any, ...] = ()  # what it had passed to `forkserver.note`

    def __str__(self) -> str:
        return self.reason

    def __reduce__(self) -> tuple[Any, ...]:
        return TaskFailed, (self.end, self.reason, self.status, self.notes)

    @staticmethod
    def raised(error: BaseException) -> TaskFailed:
        """Describe an exception, which may hold native objects and so cannot itself be sent."""
        if isinstance(error, RelayWatchError | Unsupported):
            return TaskFailed(TaskEnd.REFUSED, reason_of(error))
        return TaskFailed(TaskEnd.RAISED, brief(error))

    @staticmethod
    def died(status: ExitStatus) -> TaskFailed:
        """Describe the end of the task's process."""
        return TaskFailed(TaskEnd.DIED, f"it dies of {status}", status)

    @staticmethod
    def timed_out(seconds: float) -> TaskFailed:
        """Describe a task that was killed at its deadline."""
        return TaskFailed(TaskEnd.TIMED_OUT, f"it did not end within {seconds:.3g} s")


def serve_calls(channel: Channel) -> None:
    """Answer `Child.call` until the parent is done. This is a child's default main function."""
    while True:
        function, arguments = channel.receive()
        try:
            channel.send(function(*arguments))
        except Exception as error:
            channel.send(TaskFailed.raised(error))


class ChildProcess(Protocol):
    """The part of `subprocess.Popen` that a `Child` uses."""

    pid: int
    returncode: Any

    def poll(self) -> int | None:
        """Return the exit code, or None if it is still running."""

    def wait(self) -> int:
        """Return the exit code, once it has ended."""


class Child:
    """A Python process that runs `main`, which must be at the top of its module.

    It ends when it is closed or its parent dies, and every process that it started ends with it.
    Unless it `is_quiet`, what it prints goes to standard error, where it cannot spoil `--json`.
    With `has_scratch`, its temporary files go in a folder that is removed when it ends.
    """

    def __init__(
        self,
        main: Callable[[Channel], None] = serve_calls,
        *,
        environment: Mapping[str, str] = TVM_ENVIRONMENT,
        is_quiet: bool = True,
        has_scratch: bool = False,
        scratch_parent: str | None = None,
    ) -> None:
        self._parent, self._scratch = os.getpid(), None
        self._environment, self._is_quiet = environment, is_quiet
        if has_scratch:
            self._scratch = tempfile.mkdtemp(prefix="relaywatch-", dir=scratch_parent)
            self._environment = {**environment, "TMPDIR": self._scratch}
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self._process = self._start(main, theirs.fileno())
            self._channel = Channel(ours.detach())

    def _start(self, main: Callable[[Channel], None], descriptor: int) -> ChildProcess:
        """Starts a fresh Python, whose end of the channel is `descriptor`."""
        settings = (descriptor, self._parent, self._scratch, self._is_quiet)
        code = (
            f"from {__name__} import {run_child.__name__} as run\n"
            f"from {main.__module__} import {main.__name__} as main\n"
            f"run(main, *{settings!a})"
        )
        return start_python(
            code,
            [],
            self._environment,
            pass_fds=[descriptor],
            stdin=DEVNULL,
            stdout=DEVNULL if self._is_quiet else _STANDARD_ERROR,
            stderr=DEVNULL if self._is_quiet else None,
        )

    @property
    def is_alive(self) -> bool:
        """Whether it can be used. A fork of the parent cannot use the parent's children."""
        return self._parent == os.getpid() and self._process.poll() is None

    def fileno(self) -> int:
        """Return the descriptor of its channel, so that `select` can wait for several children."""
        return self._channel.fileno()

    def memory_in_use(self) -> int:
        """Return its resident bytes, without the libraries that it shares with its parent."""
        try:
            usage = psutil.Process(self._process.pid).memory_info()
        except psutil.Error:
            return 0
        return int(usage.rss - getattr(usage, "shared", 0))

    def send(self, message: object) -> None:
        """Send a message. If the child has died, the next `receive` says so."""
        with suppress(OSError):
            self._channel.send(message)

    def send_descriptor(self, descriptor: int) -> None:
        """Send a copy of a file descriptor. If the child has died, the next `receive` says so."""
        with suppress(OSError):
            self._channel.send_descriptor(descriptor)

    def wait(self, seconds: float) -> bool:
        """Whether a message came, or the child died, within `seconds`."""
        return self._channel.wait(seconds)

    def receive(self, seconds: float | None = None) -> Any:
        """Return the next message. A child that dies or is late is closed, with `TaskFailed`."""
        try:
            if seconds is None or self._channel.wait(seconds):
                return self._channel.receive()
        except (EOFError, OSError):
            self.close()
            raise TaskFailed.died(ExitStatus(self._process.returncode)) from None
        self.close()
        raise TaskFailed.timed_out(seconds)

    def submit(self, function: Callable[..., object], *arguments: object) -> None:
        """Start `function(*arguments)` in the child. `result` waits for it."""
        self.send((function, arguments))

    def result(self, seconds: float | None = None) -> Any:
        """Return what the submitted function returned. Raises `TaskFailed`."""
        reply = self.receive(seconds)
        if isinstance(reply, TaskFailed):
            raise reply
        return reply

    def call(
        self, function: Callable[..., _T], *arguments: object, seconds: float | None = None
    ) -> _T:
        """Return `function(*arguments)`, computed in the child. Raises `TaskFailed`."""
        self.submit(function, *arguments)
        returned: _T = self.result(seconds)
        return returned

    def forget_blobs(self) -> None:
        """Free the tensors that have crossed the channel. The child must do the same."""
        self._channel.forget_blobs()

    def kill(self) -> None:
        """Kill it and its descendants. From any thread: one that is in `receive` sees a death."""
        if self._parent == os.getpid() and self._process.returncode is None:
            for kill in (os.kill, os.killpg):  # it leads its own group, unless it has just begun
                with suppress(OSError):
                    kill(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def close(self) -> None:
        """Kill it, and free its channel and its scratch folder."""
        self.kill()
        self._channel.close()
        if self._scratch is not None and self._parent == os.getpid():
            shutil.rmtree(self._scratch, ignore_errors=True)


def run_child(
    main: Callable[[Channel], None], descriptor: int, parent: int, scratch: str | None, quiet: bool
) -> NoReturn:
    """Run `main` in the child, and end the process when that returns or the parent dies.

    The channel stays open until the process ends, so the parent reads the true exit status.
    """
    os.set_inheritable(descriptor, False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # crashes are expected here
    if quiet:
        logging.disable()

    def end_with_parent() -> None:
        while os.getppid() == parent:  # a task that never returns would not see the channel close
            time.sleep(_ORPHAN_POLL_SECONDS)
        _end_session(scratch)

    threading.Thread(target=end_with_parent, daemon=True).start()
    channel, code = Channel(descriptor), 1
    try:
        main(channel)
        code = 0
    except (EOFError, ConnectionError):
        _end_session(scratch)
    except SystemExit as request:
        code = request.code if isinstance(request.code, int) else int(request.code is not None)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(code)  # TVM's destructors are slow, and nothing here needs them


def _end_session(scratch: str | None) -> None:
    if scratch is not None:
        shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)

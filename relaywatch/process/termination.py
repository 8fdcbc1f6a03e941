"""Lets another process find out that this one was sent SIGTERM.

A handler in Python would not run until TVM's C++ returned, so a pass that hangs could not be
terminated. That of `faulthandler` runs at once: it writes to a pipe, and then does whatever the
signal would have done.
"""

from __future__ import annotations

import ctypes
import faulthandler
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# These see handlers that were not installed through the `signal` module.
_get_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_set_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
    ("PyOS_setsig", ctypes.pythonapi)
)


class _Termination:
    def __init__(self) -> None:
        self._forget()

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._users: set[object] = set()
        self._pipe = (-1, -1)
        self._handler: int | None = None

    @contextmanager
    def noted(self) -> Iterator[tuple[int, int]]:
        """Yield the ends of a pipe that SIGTERM writes to, in a block. Blocks may overlap."""
        user = object()
        with self._lock:
            if not self._users:
                self._register()
            self._users.add(user)
        try:
            yield self._pipe
        finally:
            with self._lock:
                if self._users == {user}:
                    self._unregister()
                self._users.discard(user)

    def leave_to_parent(self) -> None:
        """In a fork, stop writing to the pipe. `multiprocessing` ends its workers by SIGTERM."""
        if self._users:
            self._unregister()
        self._forget()

    def _register(self) -> None:
        self._pipe = os.pipe()
        os.set_blocking(self._pipe[1], False)
        # A signal that is ignored, or that a native library handles, is left alone.
        if _get_handler(signal.SIGTERM) is None or callable(signal.getsignal(signal.SIGTERM)):
            faulthandler.register(signal.SIGTERM, self._pipe[1], all_threads=False, chain=True)
            signal.siginterrupt(signal.SIGTERM, True)  # as a handler in Python needs
            self._handler = _get_handler(signal.SIGTERM)

    def _unregister(self) -> None:
        if self._handler is not None:
            current = _get_handler(signal.SIGTERM)
            faulthandler.unregister(signal.SIGTERM)
            if current != self._handler:  # the user has installed another since, which stays
                _set_handler(signal.SIGTERM, current)
            self._handler = None
        for end in self._pipe:
            with suppress(OSError):  # a script may have closed every descriptor
                os.close(end)


TERMINATION = _Termination()
os.register_at_fork(after_in_child=TERMINATION.leave_to_parent)

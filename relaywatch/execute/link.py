"""The RPC link to a remote device.

It is in the user's process, since a server takes one session at a time, and the user may hold it.
Nothing that happens to the link says anything about a kernel: a crash there looks like a cut cable.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from relaywatch.data.device import Remote
from relaywatch.errors import brief
from relaywatch.execute.jobs import Failed, Failure, KernelResult, RemoteLaunch, Trouble
from relaywatch.execute.launch import failure_of, launch
from relaywatch.ir.devices import connect

_T = TypeVar("_T")
CONNECT_SECONDS = 60.0
PAUSES = (0.5, 2.0)  # before each further attempt
_TRANSFER_SECONDS = 60.0
_LEAST_SESSION_SECONDS = 1800


class _Lost(Exception):
    pass


class Link:
    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._session: Any = remote.session
        self._libraries: dict[str, Any] = {}
        self._lock = threading.Lock()
        self._given_up: str | None = None

    def absence(self, kind: str, index: int) -> str | None:
        """Why the device cannot be used, if it cannot."""
        found = self._retrying(lambda: self._session.device(kind, index).exist, CONNECT_SECONDS)
        if isinstance(found, Failure):
            return found.reason
        return None if found else f"{self._remote} has no device {kind}:{index}"

    def run(self, request: RemoteLaunch, seconds: float) -> KernelResult | Failure:
        result = self._retrying(lambda: self._launch(request), seconds + _TRANSFER_SECONDS)
        if isinstance(result, Failure) and result.trouble is Trouble.DEVICE_FAULT:
            self.close()  # a GPU may refuse all work after a fault, until its process ends
        return result

    def close(self) -> None:
        with self._lock:
            self._libraries = {}
            self._session = self._remote.session

    def _retrying(self, work: Callable[[], _T], seconds: float) -> _T | Failure:
        with self._lock:
            problem = self._given_up
            for pause in () if problem else (0.0, *PAUSES):
                time.sleep(pause)
                try:
                    self._session = self._session or _within(CONNECT_SECONDS, self._connect)
                    return _within(seconds, work)
                except TimeoutError:
                    problem = f"{self._remote} does not answer: it is busy, or a kernel hangs"
                    self._given_up = problem
                    break
                except Exception as error:  # TVM reports a broken socket in many ways
                    was_open, self._libraries = self._session is not None, {}
                    self._session = self._remote.session
                    problem = f"{self._remote} cannot be reached ({brief(error, 200)})"
                    if was_open:
                        problem = (
                            f"the connection to {self._remote} dropped, or a kernel crashed it"
                        )
            else:
                self._given_up = problem if self._given_up or not was_open else None
            return Failure(Trouble.DISCONNECTED, str(problem))

    def _connect(self) -> Any:
        return connect(self._remote, _LEAST_SESSION_SECONDS)

    def _launch(self, request: RemoteLaunch) -> KernelResult | Failure:
        session, libraries = self._session, self._libraries
        file = request.library.digest + request.suffix
        try:
            if file not in libraries:
                session.upload(bytearray(request.library.data), file)
                libraries[file] = session.load_module(file)
            function = libraries[file][request.symbol]
        except Exception as error:
            self._require_alive(session)
            reason = f"the remote machine cannot load it, so check the target: {brief(error)}"
            return Failure(Trouble.NOT_BUILT, reason, request.name)
        try:
            device = session.device(request.memory, request.index)
            return launch(function, device, request.name, request.call)
        except Failed as error:
            return error.failure
        except Exception as error:
            self._require_alive(session)
            return failure_of(error, request.name)

    @staticmethod
    def _require_alive(session: Any) -> None:
        if not session.cpu().exist:
            raise _Lost


def _within(seconds: float, work: Callable[[], _T]) -> _T:
    """An RPC call cannot be interrupted, so one that takes too long is left to its thread."""
    future: Future[_T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:  # its traceback would keep the session, and the server, busy
            future.set_exception(_Lost(brief(error)))

    threading.Thread(target=run, daemon=True).start()
    if not wait([future], seconds).done:
        raise TimeoutError
    return future.result()

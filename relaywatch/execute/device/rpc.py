"""The RPC connection to a remote device.

Losing it never blames a kernel, since a crash on the server looks like a network failure.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

import numpy as np

from relaywatch.data.device import Device, Remote
from relaywatch.data.execution import KernelResult
from relaywatch.errors import brief
from relaywatch.execute.device.launch import failure_of, launch
from relaywatch.execute.failure import Failed, Failure, FailureKind
from relaywatch.execute.jobs import FindDevice, Job, RemoteLaunch
from relaywatch.ir.compat.devices import connect, upload

_T = TypeVar("_T")
_CONNECT_SECONDS = _TRANSFER_SECONDS = 60.0
_PAUSES = (0.0, 0.2, 1.0)  # before each attempt
_SESSION_SECONDS = 1800


class _ConnectionLost(Exception):
    pass


class RpcConnection:
    """A session with an RPC server. It is opened when needed, and again if it drops."""

    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._session: Any = remote.session
        self._libraries: dict[str, Any] = {}
        self._given_up: str | None = None

    def answer(self, request: Job[Any], seconds: float) -> Any:
        """Answer a `FindDevice` or a `RemoteLaunch`, or return a `Failure`."""
        if isinstance(request, FindDevice):
            return self._retrying(lambda: self._absence(request.device), _CONNECT_SECONDS)
        assert isinstance(request, RemoteLaunch)
        result = self._retrying(lambda: self._launch(request), seconds + _TRANSFER_SECONDS)
        if isinstance(result, Failure) and result.kind is FailureKind.DEVICE_FAULT:
            self._disconnect()  # a GPU may refuse all work after a fault, until its process ends
        return result

    def _disconnect(self) -> None:
        self._libraries, self._session = {}, self._remote.session

    def _retrying(self, work: Callable[[], _T], seconds: float) -> _T | Failure:
        problem, is_reachable = self._given_up, False
        for pause in () if self._given_up else _PAUSES:
            time.sleep(pause)
            try:
                is_reachable = False
                self._session = self._session or _within(_CONNECT_SECONDS, self._connect)
                is_reachable = True
                return _within(seconds, work)
            except TimeoutError:
                problem = f"{self._remote} does not answer: it is busy, or a kernel hangs"
                is_reachable = False
                break
            except _ConnectionLost as error:
                self._disconnect()
                dropped = f"the connection to {self._remote} dropped, or a kernel crashed it"
                problem = dropped if is_reachable else f"{self._remote} cannot be reached ({error})"
        if not is_reachable or self._remote.session is not None:
            self._given_up = problem
        return Failure(FailureKind.DISCONNECTED, str(problem))

    def _connect(self) -> Any:
        return connect(self._remote, _SESSION_SECONDS)

    def _absence(self, device: Device) -> str | None:
        _require_alive(self._session)
        try:
            if self._session.device(device.kind, device.index).exist:
                return None
        except Exception:  # its TVM may not know that kind of device
            _require_alive(self._session)
        return f"{self._remote} has no device {device.kind}:{device.index}"

    def _launch(self, request: RemoteLaunch) -> KernelResult | Failure:
        session, libraries = self._session, self._libraries
        file = request.library.digest + request.suffix
        try:
            if file not in libraries:
                session.upload(bytearray(request.library.data), file)
                libraries[file] = session.get_function("tvm.rpc.server.load_module")(file)
            function = libraries[file][request.symbol]
        except Exception as error:
            _require_alive(session)
            reason = f"the remote machine cannot load it, so check the target: {brief(error)}"
            return Failure(FailureKind.NOT_BUILT, reason, request.name)
        try:
            device = session.device(request.memory, request.index)
            return launch(function, device, request.name, request.call)
        except Exception as error:
            _require_alive(session)
            return error.failure if isinstance(error, Failed) else failure_of(error, request.name)


def _require_alive(session: Any) -> None:
    """Raises if the other end does not answer."""
    upload(np.zeros(1, np.uint8), session.cpu())


def _within(seconds: float, work: Callable[[], _T]) -> _T:
    """Runs `work` with a time limit. An RPC call cannot be stopped, so a late one is abandoned."""
    future: Future[_T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:  # its traceback would keep the session, and the server, busy
            future.set_exception(_ConnectionLost(brief(error, 200)))

    threading.Thread(target=run, daemon=True).start()
    if not wait([future], seconds).done:
        raise TimeoutError
    return future.result()

"""Shares one RPC connection among all the workers, since a server takes one session at a time."""

from __future__ import annotations

import threading

from relaywatch.data.device import Remote
from relaywatch.execute.failure import Failure, FailureKind
from relaywatch.execute.jobs import A, Job, RpcRequest
from relaywatch.execute.pool.handle import TimeLimits, Worker

_RETRYING_SECONDS = 600.0  # beyond all the link's own limits


class RpcOwner:
    """Holds the connection, and puts requests to it one at a time.

    The user's own session cannot leave their process. One that we open gets a worker of its own,
    which can be killed: TVM holds Python's interpreter lock while it frees remote memory, and so
    can freeze a whole process.
    """

    def __init__(self, remote: Remote) -> None:
        from relaywatch.execute.device.rpc import RpcConnection

        self._remote, self._lock = remote, threading.Lock()
        self._holder = Worker() if remote.session is None else RpcConnection(remote)

    def ask(self, request: Job[A], seconds: float) -> A | Failure:
        """Return the answer to a `FindDevice` or a `RemoteLaunch`."""
        with self._lock:
            if not isinstance(self._holder, Worker):
                direct: A | Failure = self._holder.answer(request, seconds)
                return direct
            if self._holder.is_usable:
                job = RpcRequest(self._remote, request, seconds)
                answer = self._holder.ask(
                    job, TimeLimits(3 * seconds + _RETRYING_SECONDS), lambda _: None
                )
                if self._holder.is_usable:
                    return answer
            return Failure(FailureKind.DISCONNECTED, f"the link to {self._remote} froze or broke")

    def kill(self) -> None:
        """Kill the worker that holds the connection, from any thread."""
        if isinstance(self._holder, Worker):
            self._holder.kill()

    def close(self) -> None:
        """End a session that we opened. The user's own stays open."""
        if isinstance(self._holder, Worker):
            self._holder.stop()

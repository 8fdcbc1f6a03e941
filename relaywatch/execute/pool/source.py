"""Supplies a check with workers, which are forks of one process that has imported TVM."""

from __future__ import annotations

import os
import threading

from relaywatch.execute.pool.handle import Worker
from relaywatch.execute.worker.main import warm_up
from relaywatch.process.forkserver import ForkServer


class WorkerSource:
    """A fork server, which starts at once, and those of its workers that no check is using."""

    def __init__(self, *, forks_this_process: bool = False) -> None:
        self._owner, self._lock = os.getpid(), threading.Lock()
        self._server = ForkServer(warm_up, forks_this_process=forks_this_process)
        self._is_killed = False
        self._free: list[Worker] = []

    @property
    def is_usable(self) -> bool:
        """Whether it can serve another check. A fork of its owner must have its own."""
        return self._owner == os.getpid() and not self._is_killed

    def take(self, *, may_fork: bool) -> Worker:
        """Return a free worker, which has built kernels that may be of use, or else a new one."""
        with self._lock:
            while self._free:
                if (worker := self._free.pop()).is_usable and (may_fork or not worker.is_forked):
                    return worker
                worker.stop()
        return self.new(may_fork=may_fork)

    def new(self, *, may_fork: bool) -> Worker:
        """Return a worker that has run nothing. Raises `ServerDied`."""
        if not may_fork:
            return Worker()
        with self._lock:
            if not (self._server.is_alive or self._is_killed):
                self._server.close()
                self._server = ForkServer(warm_up)
        return Worker(self._server)

    def give(self, worker: Worker) -> None:
        """Take back a worker at the end of a check. It is kept if it can serve the next."""
        # The files that its builds were made from may be edited before then.
        if worker.is_usable and not worker.has_imported_code:
            worker.end()
            self._free.append(worker)
        else:
            worker.stop()

    def kill(self) -> None:
        """Kill the server for good, from any thread."""
        with self._lock:
            self._is_killed = True
            self._server.kill()

    def close(self) -> None:
        """Stop the free workers and the server."""
        while self._free:
            self._free.pop().stop()
        self._server.close()

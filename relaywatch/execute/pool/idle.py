"""Keeps a check's workers for a few seconds, so that the next check need not import TVM."""

from __future__ import annotations

import atexit
import threading

from relaywatch.execute.pool.handle import Worker

IDLE_SECONDS = 5.0


class _IdleWorkers:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[Worker, threading.Timer] = {}

    def take(self) -> Worker:
        """Return an idle worker if there is one, and else a new one."""
        with self._lock:
            while self._waiting:
                worker, timer = self._waiting.popitem()
                timer.cancel()
                if worker.is_usable:
                    return worker
                worker.stop()
        return Worker()

    def give(self, worker: Worker) -> None:
        """Keep a worker until it is taken, or for `IDLE_SECONDS`."""
        timer = threading.Timer(IDLE_SECONDS, self._retire, [worker])
        timer.daemon = True
        with self._lock:
            self._waiting[worker] = timer
        timer.start()

    def retire_all(self) -> None:
        """Stop every idle worker."""
        for worker in list(self._waiting):
            self._retire(worker)

    def _retire(self, worker: Worker) -> None:
        with self._lock:
            if self._waiting.pop(worker, None) is not None:
                worker.stop()


IDLE_WORKERS = _IdleWorkers()
atexit.register(IDLE_WORKERS.retire_all)

"""Workers that no check is using. They wait briefly for the next one, with their kernels built."""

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
        """A spare if there is one, else a new worker."""
        with self._lock:
            while self._waiting:
                worker, timer = self._waiting.popitem()
                timer.cancel()
                if worker.is_usable:
                    return worker
                worker.stop()
        return Worker()

    def give(self, worker: Worker) -> None:
        timer = threading.Timer(IDLE_SECONDS, self._retire, [worker])
        timer.daemon = True
        with self._lock:
            self._waiting[worker] = timer
        timer.start()

    def retire_all(self) -> None:
        for worker in list(self._waiting):
            self._retire(worker)

    def _retire(self, worker: Worker) -> None:
        with self._lock:
            if self._waiting.pop(worker, None) is not None:
                worker.stop()


IDLE_WORKERS = _IdleWorkers()
atexit.register(IDLE_WORKERS.retire_all)

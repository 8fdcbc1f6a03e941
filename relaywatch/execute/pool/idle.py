"""Keeps a check's workers for a few seconds, so that the next check need not import TVM."""

from __future__ import annotations

import atexit
import threading

from relaywatch.execute.pool.source import WorkerSource

IDLE_SECONDS = 5.0


class _IdleWorkers:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[WorkerSource, threading.Timer] = {}

    def take(self) -> WorkerSource:
        """Return an idle source of workers if there is one, and else a new one."""
        with self._lock:
            while self._waiting:
                source, timer = self._waiting.popitem()
                timer.cancel()
                if source.is_usable:
                    return source
                source.close()
        return WorkerSource()

    def give(self, source: WorkerSource) -> None:
        """Keep a source that is usable until it is taken, or for `IDLE_SECONDS`."""
        if not source.is_usable:
            source.close()
            return
        timer = threading.Timer(IDLE_SECONDS, self._retire, [source])
        timer.daemon = True
        with self._lock:
            self._waiting[source] = timer
        timer.start()

    def retire_all(self) -> None:
        """Stop every idle worker."""
        for source in list(self._waiting):
            self._retire(source)

    def _retire(self, source: WorkerSource) -> None:
        with self._lock:
            if self._waiting.pop(source, None) is not None:
                source.close()


IDLE_WORKERS = _IdleWorkers()
atexit.register(IDLE_WORKERS.retire_all)

"""The workers of one check."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from relaywatch.data.cache import CachePlace
from relaywatch.data.device import Remote
from relaywatch.execute import jobs
from relaywatch.execute.cache.disk import DiskCache, blobs_in
from relaywatch.execute.device.rpc_owner import RpcOwner
from relaywatch.execute.failure import Failure, FailureKind
from relaywatch.execute.messages import Callback, WorkerSettings
from relaywatch.execute.pool.handle import OnWait, TimeLimits, Worker
from relaywatch.execute.pool.idle import IDLE_WORKERS
from relaywatch.execute.pool.slots import Slots
from relaywatch.process.forkserver import ServerDied

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_ITEMS_PER_WORKER = 6  # fewer light ones are done sooner by the worker that has loaded them
# After a fault, a GPU refuses all further work from that process.
_DAMAGES_A_WORKER = (
    FailureKind.OUT_OF_BOUNDS,
    FailureKind.DEVICE_FAULT,
    FailureKind.DEVICE_LOST,
)
_TIMEOUTS = (FailureKind.TIMED_OUT, FailureKind.BUILD_TIMED_OUT)


class Pool:
    """Up to `size` worker processes. TVM is imported for them at once, during the compile."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.build_seconds: float | None = None
        # Set while jobs are asked ahead of the check. Each answer is then kept for one more ask.
        self.is_ahead = False
        self._kept: dict[str, Any] = {}
        self._too_slow: dict[tuple[str, TimeLimits], Failure] = {}  # not to be waited for twice
        self._workers: dict[int, Worker] = {}
        self._slots = Slots()
        self._job_locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._settings = WorkerSettings()
        with suppress(OSError):  # the folder may have been deleted
            self._settings = WorkerSettings(working_folder=str(Path.cwd()))
        self._worker_bytes: int | None = None
        self._disk_cache: DiskCache | None = None
        self._lock, self._callback_lock = threading.Lock(), threading.Lock()
        self._is_cancelled, self._is_stopping_spares, self._may_fork = False, False, True
        self._rpc_owner: RpcOwner | None = None
        self._source, self._is_closed = IDLE_WORKERS.take(), False

    def share_functions(self, names: frozenset[str]) -> None:
        """Let snapshots call these functions, which are registered with TVM in this process."""
        self._settings = replace(self._settings, user_functions=names)

    def prepare_for_gpu(self) -> None:
        """Use no forks from now on. A GPU's driver refuses one if an import has initialised it."""
        self._may_fork = False
        self.drop_started()
        for slot in [slot for slot, worker in self._workers.items() if worker.is_forked]:
            self._workers.pop(slot).stop()

    def use_cache(self, place: CachePlace | None) -> None:
        """Use the disk cache at `place`, or none."""
        self._settings = replace(self._settings, cache=place)
        self._disk_cache = None if place is None else DiskCache(place)

    @property
    def shares_results(self) -> bool:
        """Whether what one worker has computed is known to the others."""
        return self._disk_cache is not None

    def limit(self, size: int, cached_bytes: int, worker_bytes: int) -> None:
        """Set the number of workers, and the bytes of results that each keeps.

        A worker that grows past `worker_bytes` is replaced after its job.
        """
        if size < self.size:
            self.drop_started()
        self.size, self._worker_bytes = size, worker_bytes
        if cached_bytes != self._settings.cached_bytes:  # new settings are slow to apply
            self._settings = replace(self._settings, cached_bytes=cached_bytes)
        for slot in [slot for slot in list(self._workers) if slot >= size]:
            self._workers.pop(slot).stop()

    def memory_in_use(self) -> int:
        """Return the bytes that all the workers hold."""
        return sum(worker.memory_in_use() for worker in list(self._workers.values()))

    def ask(
        self, job: jobs.Job[jobs.A], seconds: float = 60.0, on_wait: OnWait | None = None
    ) -> jobs.A | Failure:
        """Return the answer to `job`, from the disk cache or a worker.

        `seconds` limits the time spent running, and `build_seconds` each build. A crash is
        confirmed in a new worker before it is returned.
        """
        limits, cache = TimeLimits(seconds, self.build_seconds), self._disk_cache
        if cache is None or not jobs.is_repeatable(job):
            return self._uncached(job, limits, on_wait)
        key, known = repr(job), blobs_in(job)
        with self._lock:
            lock = self._job_locks.setdefault(key, threading.Lock())
        with lock:  # another thread may have started on the same job
            cached: jobs.A | None = cache.get(key, known)
            if cached is not None and getattr(cached, "seconds", 0.0) <= seconds:
                return cached
            answer = self._computed(job, limits, on_wait)
            if _is_settled(answer):
                cache.put(key, known, answer)
            return answer

    def _uncached(
        self, job: jobs.Job[jobs.A], limits: TimeLimits, on_wait: OnWait | None
    ) -> jobs.A | Failure:
        answer: jobs.A | Failure | None = self._kept.pop(repr(job), None) if self._kept else None
        if answer is None:
            answer = self._computed(job, limits, on_wait)
        if self.is_ahead and _is_settled(answer):
            self._kept[repr(job)] = answer
        return answer

    def _computed(
        self, job: jobs.Job[jobs.A], limits: TimeLimits, on_wait: OnWait | None
    ) -> jobs.A | Failure:
        if self._too_slow and (failure := self._too_slow.get((repr(job), limits))):
            return failure
        try:
            answer = self._ask_worker(job, limits, on_wait)
        except ServerDied as error:
            self._require_not_cancelled()
            return Failure(FailureKind.UNSUPPORTED, f"no worker process could be started: {error}")
        if isinstance(answer, Failure) and answer.kind in _TIMEOUTS:
            self._too_slow[repr(job), limits] = answer
        return answer

    def _ask_worker(
        self, job: jobs.Job[jobs.A], limits: TimeLimits, on_wait: OnWait | None
    ) -> jobs.A | Failure:
        slot, serve = self._slots.current, partial(self._serve, limits.run)
        worker = self._worker(slot)
        was_fresh = not worker.has_run_code
        answer = worker.ask(job, limits, serve, self._settings, on_wait)
        if _failure_kind(answer) is FailureKind.DEVICE_FAULT:
            worker.stop()
        if not (worker.is_usable or was_fresh or _failure_kind(answer) in (None, *_TIMEOUTS)):
            # An earlier snapshot may have damaged the process. Confirm the crash in a new one.
            self._workers[slot] = worker = self._admitted(self._source.new(may_fork=self._may_fork))
            answer = worker.ask(job, limits, serve, self._settings, on_wait)
        if _failure_kind(answer) is FailureKind.OVERWROTE_A_BLOB:
            worker.stop()
            self._settings = replace(self._settings, reads_in_place=False)
            return self._ask_worker(job, limits, on_wait)
        is_too_large = (
            self._worker_bytes is not None and worker.memory_in_use() > self._worker_bytes
        )
        if is_too_large or _failure_kind(answer) in _DAMAGES_A_WORKER:
            worker.stop()
        return answer

    def map(
        self, work: Callable[[_Item], _Result], items: Sequence[_Item], *, is_heavy: bool = False
    ) -> list[_Result]:
        """Return `work(item)` for each item, in parallel if there are enough of them.

        `work` may call `ask`, and keeps one worker for all its jobs.
        """
        count = min(self.size, len(items) // (1 if is_heavy else _ITEMS_PER_WORKER))
        if count <= 1:
            return [work(item) for item in items]
        return self._slots.map(work, items, count, self.cancel)

    def start(self, work: Sequence[Callable[[], object]]) -> None:
        """Have spare workers do work in the background, only to fill the disk cache.

        Without spare workers or that cache, it is not done.
        """
        if self.shares_results and self.size > 1:
            self._slots.start(work, self.size)

    def drop_started(self) -> None:
        """Give up the work of `start`, killing the workers that are in the middle of it."""

        def kill_spares() -> None:
            for slot, worker in list(self._workers.items()):
                if slot and worker.is_busy:
                    worker.kill()

        self._is_stopping_spares = True
        try:
            self._slots.stop(kill_spares)
        finally:
            self._is_stopping_spares = False

    def rpc_owner(self, remote: Remote) -> RpcOwner:
        """Return the holder of this check's one RPC connection."""
        self._rpc_owner = self._rpc_owner or RpcOwner(remote)
        return self._rpc_owner

    def cancel(self) -> None:
        """Kill the workers, from any thread. Later jobs raise `InterruptedError`."""
        self._is_cancelled = True
        if self._is_closed:
            return  # its workers may belong to another check by now
        if self._rpc_owner is not None:
            self._rpc_owner.kill()
        for worker in list(self._workers.values()):
            worker.kill()
        self._source.kill()

    def close(self) -> None:
        """Hand the workers that are still sound to the next check, and trim the disk cache."""
        if self._is_closed:
            return
        self.drop_started()
        self._slots.close()
        self._kept.clear()
        self._is_closed = True
        if self._rpc_owner is not None:
            self._rpc_owner.close()
        for _, worker in sorted(self._workers.items(), reverse=True):
            self._source.give(worker)
        self._workers.clear()
        IDLE_WORKERS.give(self._source)
        if self._disk_cache is not None:
            self._disk_cache.store.trim()

    def _worker(self, slot: int) -> Worker:
        if slot not in self._workers or not self._workers[slot].is_usable:
            self._workers[slot] = self._admitted(self._source.take(may_fork=self._may_fork))
        return self._workers[slot]

    def _admitted(self, worker: Worker) -> Worker:
        if self._is_given_up:
            worker.stop()
        self._require_not_cancelled()
        return worker

    @property
    def _is_given_up(self) -> bool:
        """Whether this thread's work is no longer wanted."""
        return self._is_cancelled or (self._is_stopping_spares and self._slots.current > 0)

    def _require_not_cancelled(self) -> None:
        if self._is_given_up:
            raise InterruptedError("the check was cancelled")

    def _serve(self, seconds: float, request: Callback | jobs.RemoteLaunch) -> Any:
        from relaywatch.execute.worker.callbacks import call_registered

        if isinstance(request, jobs.RemoteLaunch):
            assert self._rpc_owner is not None
            return self._rpc_owner.ask(request, seconds)
        with self._callback_lock:
            return call_registered(request)


def _is_settled(answer: Any) -> bool:
    return not isinstance(answer, Failure) and not getattr(answer, "calls_out", False)


def _failure_kind(answer: Any) -> FailureKind | None:
    return answer.kind if isinstance(answer, Failure) else None

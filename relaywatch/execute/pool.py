"""The workers of one check."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from relaywatch.data.device import Remote
from relaywatch.execute import jobs
from relaywatch.execute.jobs import Failure, Trouble
from relaywatch.execute.spares import SPARES
from relaywatch.execute.worker import Worker

if TYPE_CHECKING:
    from relaywatch.execute.link import Link

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_ITEMS_PER_WORKER = 6  # fewer do not repay the seconds that a worker takes to start
# After a fault, a GPU refuses all further work from that process.
_SPOILS_A_WORKER = (Trouble.OUT_OF_BOUNDS, Trouble.DEVICE_FAULT)


class Pool:
    """Its first worker starts at once, so that TVM loads while the user's compile runs."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._workers: dict[int, Worker] = {}
        self._slot = threading.local()
        self._user_functions: frozenset[str] = frozenset()
        self._callback_lock = threading.Lock()
        self._is_cancelled = False
        self._link: Link | None = None
        self._worker(0)

    def share_functions(self, names: frozenset[str]) -> None:
        """Let snapshots call these functions of this process."""
        self._user_functions = names
        for worker in self._workers.values():
            worker.begin(names)

    def ask(self, job: jobs.Job, seconds: float = 60.0) -> Any:
        """The answer to `job`, or a `Failure`."""
        slot = getattr(self._slot, "number", 0)
        worker = self._worker(slot)
        was_fresh = not worker.has_run_code
        serve = partial(self._serve, seconds)
        answer = worker.ask(job, seconds, serve)
        if not isinstance(answer, Failure):
            return answer
        if answer.trouble is Trouble.DEVICE_FAULT:
            worker.stop()
        if not worker.is_usable and not was_fresh and answer.trouble is not Trouble.TIMED_OUT:
            # An earlier snapshot may have damaged the process. Only a fresh one can convict.
            self._workers[slot] = worker = self._begin(Worker())
            answer = worker.ask(job, seconds, serve)
        if isinstance(answer, Failure) and answer.trouble in _SPOILS_A_WORKER:
            worker.stop()
        return answer

    def map(self, work: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
        """`work` may call `ask`, and keeps one worker for all its jobs."""
        count = min(self._size, len(items) // _ITEMS_PER_WORKER)
        if count <= 1:
            return [work(item) for item in items]
        slots: queue.SimpleQueue[int] = queue.SimpleQueue()
        for number in range(count):
            slots.put(number)

        def take_slot() -> None:
            self._slot.number = slots.get()

        threads = ThreadPoolExecutor(count, initializer=take_slot)
        try:
            return list(threads.map(work, items))
        except BaseException:
            self.cancel()
            raise
        finally:
            threads.shutdown(cancel_futures=True)

    def cancel(self) -> None:
        self._is_cancelled = True
        for worker in list(self._workers.values()):
            worker.kill()

    def link_to(self, remote: Remote) -> Link:
        from relaywatch.execute.link import Link

        self._link = self._link or Link(remote)
        return self._link

    def close(self) -> None:
        if self._link is not None and not self._is_cancelled:
            self._link.close()
        for _, worker in sorted(self._workers.items(), reverse=True):
            if worker.is_usable:
                worker.end()
                SPARES.give(worker)
            else:
                worker.stop()
        self._workers.clear()

    def _worker(self, slot: int) -> Worker:
        if slot not in self._workers or not self._workers[slot].is_usable:
            self._workers[slot] = self._begin(SPARES.take())
        return self._workers[slot]

    def _begin(self, worker: Worker) -> Worker:
        if self._is_cancelled:
            worker.stop()
            raise InterruptedError("the check was cancelled")
        worker.begin(self._user_functions)
        return worker

    def _serve(self, seconds: float, request: jobs.Callback | jobs.RemoteLaunch) -> Any:
        from relaywatch.execute.callbacks import call_registered

        if isinstance(request, jobs.RemoteLaunch):
            assert self._link is not None
            return self._link.run(request, seconds)
        with self._callback_lock:
            return call_registered(request)

"""Spreads work over numbered slots. A `Pool` has one worker for each."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_POLL_SECONDS = 0.05


class Slots:
    """Slot 0 belongs to the caller. Each other one has a thread, for one thing at a time."""

    def __init__(self) -> None:
        self._own = threading.local()
        self._threads: dict[int, ThreadPoolExecutor] = {}
        self._waiting: deque[Callable[[], object]] = deque()
        self._started: list[Future[None]] = []

    @property
    def current(self) -> int:
        """The slot of this thread."""
        return int(getattr(self._own, "number", 0))

    def map(
        self,
        work: Callable[[_Item], _Result],
        items: Sequence[_Item],
        count: int,
        on_error: Callable[[], None],
    ) -> list[_Result]:
        """Return `work(item)` for each item, on up to `count` slots. A busy one joins in when free.

        `on_error` must make the work on the other slots end soon.
        """
        waiting, results = deque(enumerate(items)), dict[int, _Result]()

        def take_part() -> None:
            try:
                for index, item in _taken(waiting):
                    results[index] = work(item)
            finally:
                waiting.clear()

        helpers = [self._submit(number, take_part) for number in range(1, count)]
        try:
            take_part()
            for helper in _begun(helpers):
                helper.result()
        except BaseException:
            on_error()
            wait(_begun(helpers))
            raise
        return [results[index] for index in range(len(items))]

    def start(self, work: Sequence[Callable[[], object]], count: int) -> None:
        """Do some work in order, on all of `count` slots but the first. Its errors are dropped."""

        def take_part() -> None:
            for each in _taken(self._waiting):
                with suppress(Exception):
                    each()

        self._waiting.extend(work)
        self._started += [self._submit(number, take_part) for number in range(1, count)]

    def stop(self, interrupt: Callable[[], None]) -> None:
        """Drop the work that `start` was given, and call `interrupt` until none is going on."""
        self._waiting.clear()
        while busy := [future for future in _begun(self._started) if not future.done()]:
            interrupt()
            wait(busy, _POLL_SECONDS)
        self._started.clear()

    def close(self) -> None:
        """End the threads, which must be idle."""
        while self._threads:
            self._threads.popitem()[1].shutdown(wait=False)

    def _submit(self, number: int, work: Callable[[], None]) -> Future[None]:
        thread = ThreadPoolExecutor(1, initializer=setattr, initargs=(self._own, "number", number))
        return self._threads.setdefault(number, thread).submit(work)


def _taken(shared: deque[_Item]) -> Iterator[_Item]:
    """Yield the items that no other thread takes first."""
    while True:
        try:
            item = shared.popleft()
        except IndexError:
            return
        yield item


def _begun(futures: Sequence[Future[None]]) -> list[Future[None]]:
    """Cancel the futures that have not begun, and return the others."""
    return [future for future in futures if not future.cancel()]

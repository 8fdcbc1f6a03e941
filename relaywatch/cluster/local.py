"""Runs tasks in child processes on this machine, within its cores and memory."""

from __future__ import annotations

import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from itertools import islice
from multiprocessing.connection import wait
from typing import Any

from relaywatch.cluster.task import ATTEMPTS, Lost, finish_task, new_child, pack, start_task
from relaywatch.process import limits
from relaywatch.process.child import Child


@dataclass
class _Task:
    item: Any
    memory: int
    attempts: int = 0


def run_locally(
    function: Callable[[Any], Any],
    items: Iterable[Any],
    jobs: int | None,
    memory_of: Callable[[Any], int] | None,
) -> Generator[tuple[Any, Any], None, None]:
    """Yield each item with its result, or a `Raised` or a `Lost`. See `run_tasks`."""
    most, spare = jobs or limits.cores(), limits.spare_memory()
    new = (_Task(item, memory_of(item) if memory_of else 0) for item in items)
    waiting: deque[_Task] = deque()
    running: dict[Child, _Task] = {}
    idle: list[Child] = []
    try:
        while True:
            while len(running) < most:
                waiting.extend(islice(new, 0 if waiting else 1))
                in_use = sum(task.memory for task in running.values())
                if not waiting or (running and in_use + waiting[0].memory > spare):
                    break
                child = idle.pop() if idle else new_child({})
                running[child] = task = waiting.popleft()
                task.attempts += 1
                start_task(child, pack(function, task.item))
            if not running:
                return
            ready = wait([child.fileno() for child in running])
            child = next(child for child in running if child.fileno() in ready)
            outcome = finish_task(child)
            task = running.pop(child)
            if not isinstance(outcome, Lost):
                idle.append(child)
                yield task.item, pickle.loads(outcome)
            elif task.attempts < ATTEMPTS:
                waiting.append(task)
            else:
                yield task.item, outcome
    finally:
        for child in (*running, *idle):
            child.close()

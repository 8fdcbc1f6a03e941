"""Runs independent tasks on local processes, or on a Dask cluster."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from typing import TypeVar

from relaywatch.cluster.task import Lost, Raised
from relaywatch.errors import RelayWatchError

__all__ = ["run_tasks"]
Item = TypeVar("Item")
Result = TypeVar("Result")


def run_tasks(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    scheduler: str | None = None,
    jobs: int | None = None,
    memory_of: Callable[[Item], int] | None = None,
    if_lost: Callable[[Item, str], Result] | None = None,
) -> Generator[tuple[Item, Result], None, None]:
    """Yield each item with `function(item)`, as they finish. Closing it stops the tasks.

    `function` is a module-level function, and items and results can be pickled. Items are drawn
    only as there is room for them. A task has a process to itself, in which it may start others.
    On Dask that process is new for each task, so each pays for its own import of TVM.

    `jobs` is the most tasks at a time: by default, the cores here or the threads of the cluster.
    Fewer run here if the bytes that `memory_of` expects would not fit.

    What `function` raises is raised here. A task whose process or worker dies is tried again. If
    that keeps happening, its result is `if_lost(item, why)`, and without `if_lost` it is an error.
    """
    if scheduler is None:
        from relaywatch.cluster.local import run_locally

        outcomes = run_locally(function, items, jobs, memory_of)
    else:
        from relaywatch.cluster.remote import run_on_dask

        outcomes = run_on_dask(function, items, jobs, scheduler)
    with closing(outcomes):
        for item, outcome in outcomes:
            if isinstance(outcome, Raised):
                raise outcome.error
            if not isinstance(outcome, Lost):
                yield item, outcome
            elif if_lost is not None:
                yield item, if_lost(item, outcome.why)
            else:
                raise RelayWatchError(f"A task was given up: {outcome.why}.")

"""What a Dask worker does. It never imports TVM, which could crash it or stall its heartbeat."""

from __future__ import annotations

import os
import pickle
from collections.abc import Mapping
from contextlib import closing
from functools import lru_cache

import distributed

from relaywatch.cluster.task import ATTEMPTS, Lost, Raised, finish_task, new_child, pack, start_task
from relaywatch.errors import UsageError
from relaywatch.ir.compat import versions


def run_task(token: str, expected: Mapping[str, str], task: bytes | None) -> bytes:
    """Run a packed task in a child process, and return its pickled outcome.

    It first checks that the worker has the `expected` versions, since a worker may join at any
    time. Without a `task`, that is all it does.
    """
    found = _versions(token)
    if isinstance(found, Lost | Raised):
        why = found.why if isinstance(found, Lost) else str(found.error)
        return _refusal(f"cannot use TVM: {why.rstrip('.')}")
    for name in dict.fromkeys([*expected, *found]):
        if found.get(name) != expected.get(name):
            theirs, ours = found.get(name, "missing"), expected.get(name, "none")
            return _refusal(f"has {name} {theirs}, but this machine has {ours}")
    return pickle.dumps(None) if task is None else _in_a_child(task)


def _refusal(problem: str) -> bytes:
    message = (
        f"The worker at {distributed.get_worker().address} {problem}. Results would depend on "
        "where they ran. Install the same versions on every worker, or stop that one."
    )
    return pickle.dumps(Raised(UsageError(message)))


@lru_cache(maxsize=16)
def _versions(token: str) -> dict[str, str] | Lost | Raised:
    """Get this worker's versions, once for each client's `token`: TVM may be upgraded meanwhile."""
    found: dict[str, str] | Lost | Raised = pickle.loads(_in_a_child(pack(versions)))
    return found


def _in_a_child(task: bytes) -> bytes:
    worker = distributed.get_worker()
    key, environment = worker.get_current_task(), {}
    if (limit := worker.memory_manager.memory_limit) and "RELAYWATCH_MEMORY" not in os.environ:
        environment["RELAYWATCH_MEMORY"] = f"{limit // worker.state.nthreads // 10**6}MB"
    for _ in range(ATTEMPTS):
        with closing(new_child(environment, worker.local_directory)) as child:
            start_task(child, task)
            while not child.wait(0.5):
                # Dask cannot stop a thread, so a client's Ctrl-C would leave the task running.
                if getattr(worker.state.tasks.get(key), "state", "cancelled") == "cancelled":
                    raise distributed.Reschedule
            if not isinstance(outcome := finish_task(child), Lost):
                return outcome
    return pickle.dumps(outcome)

"""Runs one task in a child process. It is sent as bytes, so a Dask worker never imports TVM."""

from __future__ import annotations

import pickle
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from relaywatch.errors import RelayWatchError, brief
from relaywatch.process.child import Child, TaskFailed

ATTEMPTS = 3


@dataclass(frozen=True)
class Raised:
    """The outcome of a task that raised."""

    error: Exception


@dataclass(frozen=True)
class Lost:
    """The outcome of a task whose process or worker kept dying."""

    why: str


def pack(function: Callable[..., Any], *arguments: Any) -> bytes:
    """Return the task that calls `function`."""
    return pickle.dumps((function, arguments), protocol=5)


def new_child(environment: Mapping[str, str], scratch_parent: str | None = None) -> Child:
    """Start a process for tasks. They may print, and their temporary files are removed."""
    return Child(
        environment=environment, is_quiet=False, has_scratch=True, scratch_parent=scratch_parent
    )


def start_task(child: Child, task: bytes) -> None:
    """Hand a packed task to an idle child."""
    child.submit(_outcome, task)


def finish_task(child: Child) -> bytes | Lost:
    """Wait for the task's pickled outcome. After `Lost`, the child is closed."""
    try:
        outcome: bytes = child.result()
    except TaskFailed as failure:
        child.close()
        status = failure.status
        how = f"failed ({failure})"
        if status is not None:
            how = (
                f"died ({status.signal_text})"
                if status.code < 0
                else f"exited with code {status.code}"
            )
        return Lost(f"its process {how}, in each of {ATTEMPTS} attempts")
    return outcome


def _outcome(task: bytes) -> bytes:
    try:
        function, arguments = pickle.loads(task)
        return pickle.dumps(function(*arguments), protocol=5)
    except Exception as error:
        if not isinstance(error, RelayWatchError):
            traceback.print_exc()
        with suppress(Exception):
            pickle.loads(outcome := pickle.dumps(Raised(error)))
            return outcome
        return pickle.dumps(Raised(RuntimeError(brief(error))))  # TVM's errors hold native objects

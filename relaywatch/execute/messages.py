"""What passes between the user's process and a worker, besides the jobs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

from relaywatch.data.cache import CachePlace
from relaywatch.execute.jobs import RemoteLaunch


@dataclass(frozen=True)
class WorkerSettings:
    """To a worker, for the jobs that follow. There is no answer."""

    user_functions: frozenset[str] = frozenset()
    cache: CachePlace | None = None
    cached_bytes: int = 300_000_000
    reads_in_place: bool = True  # see `worker/in_place.py`
    working_folder: str = "."  # the user's, since a kernel may import a file by a relative path


@dataclass(frozen=True)
class End:
    """To a worker: the check is over, so free its tensors. There is no answer."""


@dataclass(frozen=True)
class Answer:
    """From a worker: the job's result, or a `Failure`."""

    value: Any


@dataclass(frozen=True)
class Activity:
    """From a worker: it starts to build or to run. Only a death while running blames a pass."""

    is_running: bool
    kernel: str | None = None
    grace: float = 0.0  # seconds that do not count as running
    imports_code: bool = False  # the kernel is built from files, so no later check may reuse it
    call: int | None = None  # it starts this one of the job's calls


@dataclass(frozen=True)
class Callback:
    """From a worker: call a function that is registered with TVM only in the user's process."""

    name: str
    arguments: tuple[Any, ...]


@dataclass(frozen=True)
class CallbackResult:
    """To a worker: what a `Callback` returned, and its arguments as it left them."""

    returned: Any = None
    arguments: tuple[Any, ...] = ()
    error: str | None = None
    was_called: bool = False  # if so, `error` is the exception that it raised


class UsersProcess(Protocol):
    """The user's process, as a worker sees it. `activity` is what it was last told."""

    activity: Activity

    def tell(self, activity: Activity) -> None:
        """Say what this worker is about to do."""

    def ask(self, request: Callback | RemoteLaunch) -> Any:
        """Have the user's process do what a worker cannot, and return its reply."""

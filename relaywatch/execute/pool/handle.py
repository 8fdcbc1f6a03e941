"""The user's end of one worker process."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from relaywatch.execute.failure import OUT_OF_MEMORY, Failure, FailureKind
from relaywatch.execute.jobs import A, Job, RemoteLaunch
from relaywatch.execute.messages import Activity, Answer, Callback, End, WorkerSettings
from relaywatch.execute.worker.main import main
from relaywatch.process.child import Child, TaskFailed
from relaywatch.process.forkserver import ForkedChild, ForkServer
from relaywatch.process.limits import available_memory

_KERNEL_BUILD_SECONDS = 60.0
_GRAPH_SECONDS = 900.0
_LOADING_SECONDS = 60.0  # beyond a `timeout`, which may be meant for one small kernel
_POLL_SECONDS = 0.1
_NOTICE_SECONDS = 10.0
# A worker that holds more than the first is stopped when the machine has less than the second.
_LARGE_WORKER, _LEAST_FREE = 1_000_000_000, 500_000_000

# Takes what a worker is doing, and the seconds that it has taken and may take.
OnWait: TypeAlias = Callable[[Activity, float, float], None]


@dataclass(frozen=True)
class TimeLimits:
    """The seconds that a job may run in all, and that each of its builds may take."""

    run: float
    build: float | None = None  # None for the defaults

    def for_build(self, kernel: str | None) -> float:
        """Return the limit for building one kernel, or with None for loading and lowering."""
        if kernel is not None:
            return self.build or _KERNEL_BUILD_SECONDS
        return _GRAPH_SECONDS if self.build is None else self.build + _LOADING_SECONDS


class Worker:
    """A `Child` that answers jobs, and says all along whether it is building or running."""

    def __init__(self, server: ForkServer | None = None) -> None:
        """Fork it from `server`, which may raise `ServerDied`, or else start a fresh Python."""
        self._child = Child(main) if server is None else ForkedChild(server, main)
        self.is_forked = server is not None
        self._settings = WorkerSettings()
        self._memory_checked = 0.0
        self.has_run_code = self.has_imported_code = self.is_busy = False

    @property
    def is_usable(self) -> bool:
        """Whether its process is alive, and belongs to this one."""
        return self._child.is_alive

    def memory_in_use(self) -> int:
        """Return the bytes that its process holds."""
        return self._child.memory_in_use()

    def end(self) -> None:
        """Free the check's tensors at both ends."""
        self._child.forget_blobs()
        self._child.send(End())

    def ask(
        self,
        job: Job[A],
        limits: TimeLimits,
        on_request: Callable[[Callback | RemoteLaunch], Any],
        settings: WorkerSettings | None = None,
        on_wait: OnWait | None = None,
    ) -> A | Failure:
        """Return the answer to `job`. `on_wait` is told of each kernel that takes long."""
        if settings is not None and settings is not self._settings:
            self._child.send(settings)
            self._settings = settings
        self._child.send(job)
        self._call: int | None = None
        self.is_busy = True
        answer: A | Failure = self._answer(limits, on_request, on_wait)
        self.is_busy = False
        return replace(answer, call=self._call) if isinstance(answer, Failure) else answer

    def _answer(
        self,
        limits: TimeLimits,
        on_request: Callable[[Callback | RemoteLaunch], Any],
        on_wait: OnWait | None,
    ) -> Any:
        activity, left = Activity(is_running=False), limits.run
        try:
            while True:
                started = time.monotonic()
                limit = (
                    left + activity.grace
                    if activity.is_running
                    else limits.for_build(activity.kernel)
                )
                is_in_time = self._wait(activity, limit, on_wait)
                if activity.is_running:
                    left -= max(0, time.monotonic() - started - activity.grace)
                if not is_in_time or left < 0:
                    self.stop()
                    return _timeout_failure(activity, limits)
                message = self._child.receive()
                if isinstance(message, Answer):
                    return message.value
                if isinstance(message, Activity):
                    activity = message
                    self._call = self._call if activity.call is None else activity.call
                    self.has_run_code |= activity.is_running
                    self.has_imported_code |= activity.imports_code
                else:
                    self._child.send(on_request(message))
        except TaskFailed as death:
            return _death_failure(activity, death)
        except MemoryError:
            self.stop()
            return OUT_OF_MEMORY

    def _wait(self, activity: Activity, seconds: float, on_wait: OnWait | None) -> bool:
        """Whether a message comes in time. Raises `MemoryError` before the machine runs out."""
        started, notice = time.monotonic(), min(_NOTICE_SECONDS, max(2, seconds / 2))
        while True:
            if (now := time.monotonic()) > self._memory_checked + _POLL_SECONDS:
                self._memory_checked = now
                if self.memory_in_use() > _LARGE_WORKER and available_memory() < _LEAST_FREE:
                    raise MemoryError
            if self._child.wait(min(_POLL_SECONDS, seconds)):
                return True
            waited = time.monotonic() - started
            if waited >= seconds:
                return False
            if on_wait is not None and waited >= notice:
                on_wait(activity, waited, seconds)
                notice *= 3

    def kill(self) -> None:
        """Kill its process, from any thread. A thread that is in `ask` gets a `Failure`."""
        self._child.kill()

    def stop(self) -> None:
        """Kill its process, and close the channel."""
        self._child.close()


def _timeout_failure(activity: Activity, limits: TimeLimits) -> Failure:
    if activity.is_running:
        reason = f"did not end within {limits.run:.4g} s"
        return Failure(FailureKind.TIMED_OUT, reason, activity.kernel)
    reason = f"was still being built after {limits.for_build(activity.kernel):.4g} s"
    if activity.kernel is None:
        return Failure(FailureKind.NOT_BUILT, f"its graph {reason}")
    return Failure(FailureKind.BUILD_TIMED_OUT, reason, activity.kernel)


def _death_failure(activity: Activity, death: TaskFailed) -> Failure:
    if death.status is None or death.status.was_killed:
        reason = "the worker process was killed, perhaps for lack of memory"
        return Failure(FailureKind.OUT_OF_MEMORY, reason, activity.kernel)
    if activity.is_running:
        return Failure(
            FailureKind.DIED, f"dies of {death.status}", activity.kernel, str(death.status)
        )
    return Failure(FailureKind.NOT_BUILT, f"building it ends in {death.status}", activity.kernel)

"""The user's end of one worker process."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from relaywatch.execute.failure import Failure, FailureKind
from relaywatch.execute.jobs import A, Job, RemoteLaunch
from relaywatch.execute.messages import Activity, Answer, Callback, End, WorkerSettings
from relaywatch.execute.worker.main import main
from relaywatch.process.child import Child, TaskFailed

BUILD_SECONDS = 900.0


class Worker:
    """A `Child` that answers jobs, and says all along whether it is building or running."""

    def __init__(self) -> None:
        self._child = Child(main)
        self._settings = WorkerSettings()
        self.has_run_code = False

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
        seconds: float,
        on_request: Callable[[Callback | RemoteLaunch], Any],
        settings: WorkerSettings | None = None,
    ) -> A | Failure:
        """Return the answer to `job`. `seconds` limits the time spent running, not building."""
        if settings is not None and settings is not self._settings:
            self._child.send(settings)
            self._settings = settings
        self._child.send(job)
        activity, left = Activity(is_running=False), seconds
        try:
            while True:
                started = time.monotonic()
                limit = left + activity.grace if activity.is_running else BUILD_SECONDS
                is_in_time = self._child.wait(limit)
                if activity.is_running:
                    left -= max(0, time.monotonic() - started - activity.grace)
                if not is_in_time or left < 0:
                    self.stop()
                    return _timeout_failure(activity, seconds)
                message = self._child.receive()
                if isinstance(message, Answer):
                    answer: A | Failure = message.value
                    return answer
                if isinstance(message, Activity):
                    activity = message
                    self.has_run_code |= activity.is_running
                else:
                    self._child.send(on_request(message))
        except TaskFailed as death:
            return _death_failure(activity, death)

    def kill(self) -> None:
        """Kill its process, from any thread. A thread that is in `ask` gets a `Failure`."""
        self._child.kill()

    def stop(self) -> None:
        """Kill its process, and close the channel."""
        self._child.close()


def _timeout_failure(activity: Activity, seconds: float) -> Failure:
    if activity.is_running:
        reason = f"did not end within {seconds:.3g} s"
        return Failure(FailureKind.TIMED_OUT, reason, activity.kernel)
    reason = f"it was still being built after {BUILD_SECONDS:.0f} s"
    return Failure(FailureKind.NOT_BUILT, reason, activity.kernel)


def _death_failure(activity: Activity, death: TaskFailed) -> Failure:
    if death.status is None or death.status.was_killed:
        reason = "the worker process was killed, perhaps for lack of memory"
        return Failure(FailureKind.UNSUPPORTED, reason, activity.kernel)
    if activity.is_running:
        return Failure(
            FailureKind.DIED, f"dies of {death.status}", activity.kernel, str(death.status)
        )
    return Failure(FailureKind.NOT_BUILT, f"building it ends in {death.status}", activity.kernel)

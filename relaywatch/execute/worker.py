"""The user's end of one worker process."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from typing import Any

import psutil

from relaywatch.execute import jobs
from relaywatch.execute.channel import Channel
from relaywatch.execute.jobs import Activity, Failure, Trouble
from relaywatch.execute.processes import start_python

BUILD_SECONDS = 900.0
_ENVIRONMENT = {
    "TOPHUB_LOCATION": "NONE",  # or Relay downloads tuning logs
    "TVM_BIND_THREADS": "0",  # or all workers share the first core
    "OPENBLAS_NUM_THREADS": "1",
}


class Worker:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = start_python(
                "from relaywatch.execute.serve import main; main()",
                [str(theirs.fileno()), str(os.getpid())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=_ENVIRONMENT,
            )
        self._channel = Channel(ours.detach())
        self._owner = os.getpid()
        self._settings = jobs.Settings()
        self.has_run_code = False

    @property
    def is_usable(self) -> bool:
        return self._owner == os.getpid() and self._process.poll() is None

    def memory_in_use(self) -> int:
        """Without the libraries, which it shares with the user's process."""
        try:
            usage = psutil.Process(self._process.pid).memory_info()
        except psutil.Error:
            return 0
        return int(usage.rss - getattr(usage, "shared", 0))

    def end(self) -> None:
        """Free the check's tensors at both ends."""
        self._channel.forget_blobs()
        try:
            self._channel.send(jobs.End())
        except OSError:
            self.stop()

    def ask(
        self,
        job: jobs.Job,
        seconds: float,
        on_request: Callable[[Any], Any],
        settings: jobs.Settings | None = None,
    ) -> Any:
        """The answer, or a `Failure`. `seconds` limits the time spent running, not building."""
        activity, left = Activity(is_running=False), seconds
        try:
            if settings is not None and settings is not self._settings:
                self._channel.send(settings)
                self._settings = settings
            self._channel.send(job)
            while True:
                started = time.monotonic()
                limit = max(left, 0) + activity.grace if activity.is_running else BUILD_SECONDS
                if not self._channel.wait(limit):
                    return self._give_up(activity, seconds)
                if activity.is_running:
                    left -= max(0, time.monotonic() - started - activity.grace)
                    if left < 0:
                        return self._give_up(activity, seconds)
                message = self._channel.receive()
                if isinstance(message, jobs.Answer):
                    return message.value
                if isinstance(message, jobs.Callback | jobs.RemoteLaunch):
                    self._channel.send(on_request(message))
                else:
                    activity = message
                    self.has_run_code |= activity.is_running
        except (EOFError, OSError):
            return self._post_mortem(activity)

    def _give_up(self, activity: Activity, seconds: float) -> Failure:
        self.stop()
        if activity.is_running:
            return Failure(
                Trouble.TIMED_OUT, f"did not end within {seconds:.3g} s", activity.kernel
            )
        reason = f"it was still being built after {BUILD_SECONDS:.0f} s"
        return Failure(Trouble.NOT_BUILT, reason, activity.kernel)

    def _post_mortem(self, activity: Activity) -> Failure:
        try:
            code = self._process.wait(5)
        except subprocess.TimeoutExpired:
            code = -signal.SIGKILL
        self.stop()
        if code in (-signal.SIGKILL, -signal.SIGTERM):
            reason = "the worker process was killed, perhaps for lack of memory"
            return Failure(Trouble.UNSUPPORTED, reason, activity.kernel)
        cause = f"exit status {code}"
        if code < 0:
            cause = f"{signal.Signals(-code).name} ({(signal.strsignal(-code) or '').lower()})"
        if activity.is_running:
            return Failure(Trouble.DIED, f"dies of {cause}", activity.kernel)
        return Failure(Trouble.NOT_BUILT, f"building it ends in {cause}", activity.kernel)

    def kill(self) -> None:
        """Safe from any thread: a thread in `ask` sees the channel end."""
        if self._owner == os.getpid():
            self._process.kill()
            self._process.wait()

    def stop(self) -> None:
        self.kill()
        self._channel.close()

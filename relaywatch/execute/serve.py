"""The main program of a worker process."""

from __future__ import annotations

import ctypes
import gc
import logging
import os
import resource
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from relaywatch.errors import brief
from relaywatch.execute import jobs
from relaywatch.execute.channel import Channel

_ORPHAN_POLL_SECONDS = 0.25


def main() -> None:
    channel, parent = Channel(int(sys.argv[1])), int(sys.argv[2])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # snapshots are expected to crash
    logging.disable()
    threading.Thread(target=_exit_when_orphaned, args=(parent,), daemon=True).start()
    try:
        from relaywatch.ir.modules import on_deep_stack

        on_deep_stack(lambda: _serve(channel))
    except (EOFError, ConnectionError):
        pass
    except Exception as error:
        reason = f"the worker process failed: {brief(error)}"
        channel.send(jobs.Answer(jobs.Failure(jobs.Trouble.UNSUPPORTED, reason)))
    os._exit(0)  # TVM's destructors are slow, and nothing here needs them


def _exit_when_orphaned(parent: int) -> None:
    """The channel's end would do, but for a kernel that never returns."""
    while os.getppid() == parent:
        time.sleep(_ORPHAN_POLL_SECONDS)
    os._exit(0)


def _return_freed_memory() -> None:
    """glibc would keep the holes that a run's tensors leave among the few that stay."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


class _UsersProcess:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def tell(self, activity: jobs.Activity) -> None:
        self._channel.send(activity)

    def ask(self, request: jobs.Callback | jobs.RemoteLaunch) -> Any:
        self._channel.send(request)
        return self._channel.receive()


def _serve(channel: Channel) -> None:
    from relaywatch.execute.callbacks import UserFunctions
    from relaywatch.execute.handlers import Handlers
    from relaywatch.ir.dialects import load_dialects

    load_dialects()
    gc.freeze()  # or every collection walks all of TVM's modules
    sys.setrecursionlimit(1_000_000)  # after the imports, since Relay sets its own
    user = _UsersProcess(channel)
    user_functions = UserFunctions(user.ask)
    handlers = Handlers(user, user_functions)
    while True:
        job = channel.receive()
        if isinstance(job, jobs.End):
            channel.forget_blobs()
            handlers = Handlers(user, user_functions)
        elif isinstance(job, jobs.Settings):
            user_functions.expect(job.user_functions)
            handlers.apply(job)
        else:
            channel.send(jobs.Answer(handlers.answer(job)))
            if isinstance(job, jobs.RunProgram):
                _return_freed_memory()

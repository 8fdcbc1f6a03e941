"""The main function of a worker process. Importing this module imports no TVM."""

from __future__ import annotations

import ctypes
import gc
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from relaywatch.errors import brief
from relaywatch.execute.failure import Failure, FailureKind
from relaywatch.execute.jobs import RemoteLaunch, RunProgram
from relaywatch.execute.messages import Activity, Answer, Callback, End, WorkerSettings
from relaywatch.process.channel import Channel


def warm_up() -> None:
    """Import all that a worker needs, in the process that workers are forked from."""
    with suppress(Exception):  # each worker meets the same error, and reports it
        _import_tvm()


def _import_tvm() -> None:
    from relaywatch.execute.worker import handlers  # noqa: F401
    from relaywatch.ir.dialects import load_dialects

    load_dialects()
    gc.freeze()  # or every collection walks all of TVM's modules


def main(channel: Channel) -> None:
    """Load TVM, and answer jobs until the channel closes."""
    try:
        from relaywatch.ir.modules import on_deep_stack

        on_deep_stack(lambda: _serve(channel))
    except (EOFError, ConnectionError):
        raise
    except Exception as error:
        reason = f"the worker process failed: {brief(error)}"
        channel.send(Answer(Failure(FailureKind.UNSUPPORTED, reason)))


def _return_freed_memory() -> None:
    """Has glibc give back the memory of a run's tensors, which it would otherwise keep."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


class _UsersProcess:
    """Implements `messages.UsersProcess`."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self.activity = Activity(is_running=False)

    def tell(self, activity: Activity) -> None:
        self.activity = activity
        self._channel.send(activity)

    def ask(self, request: Callback | RemoteLaunch) -> Any:
        self._channel.send(request)
        return self._channel.receive()


def _serve(channel: Channel) -> None:
    from relaywatch.execute.worker.callbacks import UserFunctions
    from relaywatch.execute.worker.handlers import Handlers

    with suppress(OSError):  # if memory runs out, Linux is to kill this process and not the user's
        Path("/proc/self/oom_score_adj").write_text("1000")
    _import_tvm()
    sys.setrecursionlimit(1_000_000)  # after the imports, since Relay sets its own
    user = _UsersProcess(channel)
    user_functions = UserFunctions(user.ask)
    handlers = Handlers(user, user_functions)
    while True:
        message = channel.receive()
        if isinstance(message, End):
            channel.forget_blobs()
            handlers = Handlers(user, user_functions)
        elif isinstance(message, WorkerSettings):
            user_functions.expect(message.user_functions)
            handlers.apply(message)
            with suppress(OSError):
                os.chdir(message.working_folder)
        else:
            channel.send(Answer(handlers.answer(message)))
            if isinstance(message, RunProgram):
                _return_freed_memory()

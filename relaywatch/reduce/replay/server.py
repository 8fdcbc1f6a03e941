"""The process in which passes are applied and modules edited, since either may crash or hang."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import ParamSpec, TypeVar

from relaywatch.errors import RelayWatchError
from relaywatch.ir.modules import on_deep_stack
from relaywatch.process.forkserver import ForkServer, ServerDied
from relaywatch.reduce.replay.tasks import warm_up

_P = ParamSpec("_P")
_T = TypeVar("_T")


class ReplayServer:
    """Runs the functions of `tasks.py`, each in a fork of a process that has loaded TVM."""

    def __init__(self) -> None:
        self.seconds = 120.0  # for each task
        self._server = ForkServer(warm_up)

    def call(self, task: Callable[_P, _T], *arguments: _P.args, **keywords: _P.kwargs) -> _T:
        """Return what `task` returns. Raises `TaskFailed`."""
        bound = partial(task, *arguments, **keywords)
        try:
            return self._server.call(partial(on_deep_stack, bound), self.seconds)
        except ServerDied as error:
            raise RelayWatchError(
                "The process that replays passes has ended, perhaps for lack of memory. "
                "See `relaywatch doctor`."
            ) from error

    def restart(self) -> None:
        """Replace the process, which may be in the middle of a task."""
        self.close()
        self._server = ForkServer(warm_up)

    def close(self) -> None:
        """Kill the process."""
        self._server.close()

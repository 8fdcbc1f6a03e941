"""The process in which a log's schedules are replayed, lowered and timed, since TVM may crash."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from relaywatch.errors import Unsupported, UsageError
from relaywatch.process.child import Child, TaskEnd, TaskFailed

_T = TypeVar("_T")
_USUAL_SECONDS = 600.0


class Templates(NamedTuple):
    """A file of the user's that registers templates or workloads, with its content for workers."""

    name: str
    code: bytes


class TuningChild:
    """A `Child` that has run the user's templates. It is started again after it dies."""

    def __init__(self, templates: Sequence[Templates], seconds: float | None = None) -> None:
        self._templates, self._seconds = templates, seconds or _USUAL_SECONDS
        self._child: Child | None = None

    def call(self, function: Callable[..., _T], *arguments: Any) -> _T:
        """Return `function(*arguments)`. Raises `Unsupported` if that fails in any way."""
        try:
            return self._started().call(function, *arguments, seconds=self._seconds)
        except TaskFailed as failure:
            reasons = {
                TaskEnd.TIMED_OUT: f"TVM did not finish with it in {self._seconds:g} s",
                TaskEnd.DIED: f"TVM dies on it, of {failure.status}",
            }
            raise Unsupported(reasons.get(failure.end, failure.reason)) from None

    def _started(self) -> Child:
        if self._child is None or not self._child.is_alive:
            self.close()
            # Its threads stay bound to cores, as they are when the user runs what it times.
            self._child = Child(environment={"TOPHUB_LOCATION": "NONE"})
            for file in self._templates:
                try:
                    self._child.call(_run_templates, file, seconds=_USUAL_SECONDS)
                except TaskFailed as error:
                    raise UsageError(f"Bad --templates: {file.name} fails ({error}).") from error
        return self._child

    def close(self) -> None:
        """Kill the process, if there is one."""
        if self._child is not None:
            self._child.close()
            self._child = None


def _run_templates(file: Templates) -> None:
    sys.path.append(os.path.dirname(file.name))  # noqa: PTH120
    sys.argv = [file.name]
    exec(compile(file.code, file.name, "exec"), {"__name__": "templates", "__file__": file.name})

"""Every patch of TVM. Each is undone when its block ends, or its watch is gone."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

from relaywatch.ir.compat.features import has_relay


class DriverListener(Protocol):
    """Is told what Relay's drivers do outside any pass."""

    def instrument(self) -> Any:
        """Return the instrument to add to a context that a driver opens for itself."""

    def expect_edit(self, name: str, module: Any | None) -> None:
        """Note that `module` is about to be changed outside any pass. None cancels that."""

    def note_error(self, error: BaseException) -> None:
        """Note an exception that left a driver."""


def intercepted(listener: DriverListener) -> AbstractContextManager[None]:
    """Return a context in which `listener` is told what no pass instrument can see."""
    if not has_relay():
        return nullcontext()
    from relaywatch.intercept.relay_drivers import watching_drivers

    return watching_drivers(listener)

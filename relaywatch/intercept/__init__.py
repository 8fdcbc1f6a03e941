"""Every patch of TVM. Each lasts only while a watched block is open."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

from relaywatch.ir.compat.features import has_module


class Listener(Protocol):
    def instrument(self) -> Any: ...

    def expect_edit(self, name: str, module: Any | None) -> None: ...

    def note_error(self, error: BaseException) -> None: ...


def intercepted(listener: Listener) -> AbstractContextManager[None]:
    """What a watch needs to know and no pass instrument is told."""
    if not has_module("tvm.relay"):
        return nullcontext()
    from relaywatch.intercept.relay_drivers import watching_drivers

    return watching_drivers(listener)

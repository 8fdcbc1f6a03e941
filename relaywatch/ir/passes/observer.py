"""A pass instrument made from plain functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import tvm

Hook: TypeAlias = Callable[[Any, Any], None]  # takes the module and the pass's `PassInfo`


def observer(before: Hook, after: Hook | None = None) -> Any:
    """Return an instrument that calls `before` ahead of each pass, and `after` when it returns."""
    return _Observer(before, after)


@tvm.ir.instrument.pass_instrument
class _Observer:
    def __init__(self, before: Hook, after: Hook | None) -> None:
        self._before, self._after = before, after

    def run_before_pass(self, module: Any, info: Any) -> None:
        self._before(module, info)

    def run_after_pass(self, module: Any, info: Any) -> None:
        if self._after is not None:
            self._after(module, info)

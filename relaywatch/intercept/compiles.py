"""Tells when a thread is in a compile: in one of TVM's drivers, a `PassContext`, or a pass.

An error or a death anywhere else is the script's own, and cuts no compile short.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any

import tvm

from relaywatch.intercept.interrupts import INTERRUPTS
from relaywatch.intercept.patches import patched
from relaywatch.ir.compat.features import has_relay

_RELAX_DRIVERS = {
    "tvm.driver.build_module": ("build", "compile"),
    "tvm.relax.vm_build": ("build",),
    "tvm.tirx.build": ("build",),
}
_RELAY_DRIVERS = {
    "tvm.driver.build_module": ("build", "lower"),
    "tvm.relay.build_module": ("build", "optimize"),
    "tvm.relay.backend.vm": ("compile",),
}


class Compiles:
    """Calls `on_change` as compiles begin and end, and `on_error` with what comes out of one."""

    def __init__(
        self, on_change: Callable[[], None], on_error: Callable[[BaseException], None]
    ) -> None:
        self._on_change, self._on_error = on_change, on_error
        self._depths: dict[int, int] = {}  # by thread

    @property
    def is_any_open(self) -> bool:
        """Whether any thread is in a compile."""
        return bool(self._depths)

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Patch the ways into a compile."""
        context = tvm.transform.PassContext
        with ExitStack() as patches:
            patches.enter_context(patched(tvm.transform.Pass, "__call__", self._call))
            patches.enter_context(patched(context, "__enter__", self._enter))
            patches.enter_context(patched(context, "__exit__", self._exit))
            patches.enter_context(patched_drivers(self._call))
            yield

    def _call(self, function: Any, *arguments: Any, **keywords: Any) -> Any:
        self._move(1)
        try:
            return INTERRUPTS.call(function, *arguments, **keywords)
        except BaseException as error:
            self._on_error(error)
            raise
        finally:
            self._move(-1)

    def _enter(self, enter: Any, context: Any) -> Any:
        self._move(1)
        try:
            return enter(context)
        except BaseException:
            self._move(-1)
            raise

    def _exit(self, leave: Any, context: Any, kind: Any, error: Any, trace: Any) -> Any:
        try:
            if error is not None:
                self._on_error(error)
            return leave(context, kind, error, trace)
        finally:
            self._move(-1)

    def _move(self, step: int) -> None:
        thread = threading.get_ident()
        # It is never below 0, though a context may have been entered before the patch was made.
        if (depth := self._depths.get(thread, 0) + step) > 0:
            self._depths[thread] = depth
        else:
            self._depths.pop(thread, None)
        if depth <= max(step, 0):
            self._on_change()


@contextmanager
def patched_drivers(wrapper: Callable[..., Any]) -> Iterator[None]:
    """Route the calls of TVM's drivers, such as `tvm.compile`, as `patched` does."""
    with ExitStack() as patches:
        for home, names in (_RELAY_DRIVERS if has_relay() else _RELAX_DRIVERS).items():
            for name in names:
                module = import_module(home)
                patches.enter_context(patched(module, name, wrapper, _packages_with(home, name)))
        yield


def _packages_with(home: str, name: str) -> list[Any]:
    """The packages above a module that export its function under the same name."""
    parts, function = home.split("."), getattr(sys.modules[home], name)
    packages = (sys.modules[".".join(parts[:length])] for length in range(1, len(parts)))
    return [package for package in packages if vars(package).get(name) is function]

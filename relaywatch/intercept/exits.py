"""Raises an exception from the end of a `PassContext` block.

An exception that leaves an instrument's hook goes through C++: it may lose its type, and the later
instruments never exit. So it is kept until TVM has finished leaving the context.
"""

from __future__ import annotations

import threading
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any

from relaywatch.intercept.patches import patched

_leaving = threading.local()


def deferring_exceptions() -> AbstractContextManager[None]:
    """Return a context in which `raise_after_exit` can defer an exception."""
    return patched(import_module("tvm.ir._ffi_transform_api"), "ExitPassContext", _exit_context)


def raise_after_exit(error: BaseException) -> None:
    """Raise the error once TVM has left the current context, or now if none is being left."""
    deferred = getattr(_leaving, "errors", None)
    if deferred is None:  # the instruments were replaced, so no block is ending
        raise error
    deferred.append(error)


def _exit_context(original: Any, context: Any) -> None:
    outer = getattr(_leaving, "errors", None)
    errors = _leaving.errors = []
    try:
        original(context)
    finally:
        _leaving.errors = outer
    if errors:
        raise errors[0]

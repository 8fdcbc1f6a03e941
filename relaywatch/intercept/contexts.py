"""Adds an instrument to pass contexts that were not given it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import tvm

from relaywatch.intercept.patches import patched


def in_new_contexts(instrument: Callable[[], Any | None]) -> AbstractContextManager[None]:
    """Add what `instrument` returns to each `PassContext` made in Python, after its own."""

    def initialise(original: Any, *arguments: Any, **keywords: Any) -> None:
        call = inspect.signature(original).bind(*arguments, **keywords)
        own = call.arguments.get("instruments") or []
        if isinstance(own, list | tuple | tvm.ir.Array) and (added := instrument()) is not None:
            # A script may pass the current context's instruments on to a new one.
            others = [item for item in own if not added.same_as(item)]
            call.arguments["instruments"] = [*others, added]
        original(*call.args, **call.kwargs)

    return patched(tvm.transform.PassContext, "__init__", initialise)


@contextmanager
def in_current_context(instrument: Any) -> Iterator[None]:
    """Add an instrument to a thread's default context, which is never entered or left."""
    context = tvm.transform.PassContext.current()
    own = list(context.instruments)
    context.override_instruments([*own, instrument])
    try:
        yield
    finally:
        context.override_instruments(own)

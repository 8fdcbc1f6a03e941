"""Reports what Relay's drivers do that a pass instrument cannot see."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any

import tvm

from relaywatch.intercept import DriverListener
from relaywatch.intercept.contexts import in_new_contexts
from relaywatch.intercept.interrupts import INTERRUPTS
from relaywatch.intercept.patches import patched

BIND_PARAMS = "BindParams"
_COMPILERS = {
    ("tvm.relay.build_module", "BuildModule"): ("build", "optimize"),
    ("tvm.relay.backend.vm", "VMCompiler"): ("lower", "optimize"),
}
_EXTRACTION_THREADS = {
    "tvm.autotvm.task.relay_integration": "_lower",
    "tvm.auto_scheduler.relay_integration": "call_all_topi_funcs",
}


@contextmanager
def watching_drivers(listener: DriverListener) -> Iterator[None]:
    """Patch Relay's compilers and the tuners' task extraction, to report to `listener`."""

    def compile_module(original: Any, compiler: Any, *arguments: Any, **keywords: Any) -> Any:
        """Report the module as given, since `params=` are bound before the first pass."""
        module = arguments[0] if arguments else keywords.get("mod")
        listener.expect_edit(BIND_PARAMS, module if isinstance(module, tvm.IRModule) else None)
        try:
            return INTERRUPTS.call(original, compiler, *arguments, **keywords)
        except Exception as error:
            listener.note_error(error)  # task extraction swallows it
            raise
        finally:
            listener.expect_edit(BIND_PARAMS, None)

    def extract_tasks(original: Any, *arguments: Any, **keywords: Any) -> Any:
        """Add the instrument to the context that task extraction opens in its own thread."""
        thread = threading.get_ident()
        with in_new_contexts(
            lambda: listener.instrument() if threading.get_ident() == thread else None
        ):
            return original(*arguments, **keywords)

    with ExitStack() as patches:
        for (home, owner), methods in _COMPILERS.items():
            for method in methods:
                compiler = getattr(import_module(home), owner)
                patches.enter_context(patched(compiler, method, compile_module))
        for home, function in _EXTRACTION_THREADS.items():
            if hasattr(import_module(home), function):
                patches.enter_context(patched(import_module(home), function, extract_tasks))
        yield

"""Reports every pass of this process, for code that does not use RelayWatch itself."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol

import tvm

from relaywatch.intercept.contexts import in_new_contexts
from relaywatch.intercept.factories import capture_factories
from relaywatch.intercept.patches import patched
from relaywatch.ir.importers import is_importing


class PassListener(Protocol):
    """Is told of each pass."""

    def before_pass(self, module: Any, info: Any) -> None:
        """Note that a pass is starting."""

    def after_pass(self, module: Any, info: Any) -> None:
        """Note that a pass has returned."""

    def note_error(self, error: BaseException) -> None:
        """Note an exception that left a pass or a context."""


class Everywhere:
    """Passes the hooks of every context and thread on to a listener.

    `listener` is called again for each pass, so that one context or thread can serve many runs.
    """

    def __init__(self, listener: Callable[[], PassListener | None]) -> None:
        self.listener = listener
        self.latest: PassListener | None = None
        self.unfinished_passes = 0
        self._instrument: Any = _Forwarder(self)
        self._override = tvm.transform.PassContext.override_instruments

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Watch new contexts, and the default context of this thread and of new threads."""
        with (
            self._in_this_thread(),
            in_new_contexts(lambda: self._instrument),
            patched(threading.Thread, "start", self._start_thread),
            patched(tvm.transform.PassContext, "override_instruments", self._keep_instrument),
            patched(tvm.transform.Pass, "__call__", self._call_pass),
            ExitStack() as capture,
        ):
            capture.callback(capture_factories())
            yield

    def note_error(self, error: BaseException | None) -> None:
        """Pass an exception on to the listener of the latest pass."""
        if error is not None and self.latest is not None:
            self.latest.note_error(error)

    @contextmanager
    def _in_this_thread(self) -> Iterator[None]:
        context = tvm.transform.PassContext.current()
        self._keep_instrument(self._override, context, context.instruments)
        try:
            yield
        finally:  # TVM frees a thread's context too late to release a Python instrument safely
            self._override(context, self._others(context.instruments))

    def _others(self, instruments: Any) -> list[Any]:
        return [other for other in instruments or () if not self._instrument.same_as(other)]

    def _keep_instrument(self, override: Any, context: Any, instruments: Any) -> None:
        override(context, [*self._others(instruments), self._instrument])

    def _start_thread(self, start: Any, thread: Any) -> None:
        run = thread.run

        def run_watched() -> None:
            del thread.run
            with self._in_this_thread():
                run()

        thread.run = run_watched
        start(thread)

    def _call_pass(self, call: Any, *arguments: Any, **keywords: Any) -> Any:
        """Apply a pass, and note its exception, which no hook is told of."""
        try:
            return call(*arguments, **keywords)
        except Exception as error:
            self.note_error(error)
            raise


@tvm.ir.instrument.pass_instrument
class _Forwarder:
    def __init__(self, owner: Everywhere) -> None:
        self._owner = owner

    def run_before_pass(self, module: Any, info: Any) -> None:
        if is_importing():
            return
        self._owner.unfinished_passes += 1
        self._owner.latest = listener = self._owner.listener()
        if listener is not None:
            listener.before_pass(module, info)

    def run_after_pass(self, module: Any, info: Any) -> None:
        if is_importing():
            return
        if listener := self._owner.listener():
            listener.after_pass(module, info)
        self._owner.unfinished_passes -= 1

    def exit_pass_ctx(self) -> None:
        self._owner.note_error(sys.exc_info()[1])

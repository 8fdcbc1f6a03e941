"""Reports every pass of this process, for code that does not use RelayWatch itself."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol

import tvm

from relaywatch.intercept.calls import capture_calls
from relaywatch.intercept.compiles import Compiles
from relaywatch.intercept.contexts import in_new_contexts
from relaywatch.intercept.factories import capture_factories
from relaywatch.intercept.imports import capture_imports, is_importing
from relaywatch.intercept.interrupts import INTERRUPTS
from relaywatch.intercept.patches import patched
from relaywatch.intercept.schedules import ScheduleListener, listening_to_schedules


class PassListener(ScheduleListener, Protocol):
    """Is told of each pass and each schedule primitive."""

    def before_pass(self, module: Any, info: Any) -> None:
        """Note that a pass is starting."""

    def after_pass(self, module: Any, info: Any) -> None:
        """Note that a pass has returned."""

    def note_compiling(self, is_compiling: Callable[[], bool]) -> None:
        """Note whether any thread is in a compile. Threads ask in turn, so the last is right."""

    def note_compile_error(self, error: BaseException) -> None:
        """Note an exception that left a pass, a context or one of TVM's drivers."""


class Everywhere:
    """Passes the hooks of every context and thread on to a listener.

    `listener` is called again for each pass, so that one context or thread can serve many runs.
    """

    def __init__(self, listener: Callable[[], PassListener | None]) -> None:
        self.listener = listener
        self._latest: PassListener | None = None
        self._compiles = Compiles(self._note_compiling, self._note_error)
        self._instrument: Any = _Forwarder(self)
        self._override = tvm.transform.PassContext.override_instruments

    @contextmanager
    def listening(self, *, with_imports: bool = True) -> Iterator[None]:
        """Watch new contexts, and the default context of this thread and of new threads.

        `with_imports` also keeps each model that is imported, to be a reference.
        """
        with (
            self._in_this_thread(),
            in_new_contexts(lambda: self._instrument),
            patched(threading.Thread, "start", self._start_thread),
            patched(tvm.transform.PassContext, "override_instruments", self._keep_instrument),
            self._compiles.listening(),
            listening_to_schedules(self.listener),
            ExitStack() as capture,
        ):
            capture.callback(capture_factories())
            capture.callback(capture_calls())
            if with_imports:
                capture.callback(capture_imports())
            yield

    def report_to(self, listener: PassListener | None) -> None:
        """Tell this listener of compiles from now on. Each pass makes its own listener the one."""
        if listener is not self._latest:
            self._latest = listener
            self._note_compiling()

    def _note_compiling(self) -> None:
        if self._latest is not None:
            self._latest.note_compiling(lambda: self._compiles.is_any_open)

    def _note_error(self, error: BaseException) -> None:
        if self._latest is not None and not is_importing():
            self._latest.note_compile_error(error)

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
            vars(thread).pop("run", None)  # another watch may have removed it first
            with self._in_this_thread():
                run()

        thread.run = run_watched
        start(thread)


@tvm.ir.instrument.pass_instrument
class _Forwarder:
    def __init__(self, owner: Everywhere) -> None:
        self._owner = owner

    def run_before_pass(self, module: Any, info: Any) -> None:
        if is_importing():
            return
        with INTERRUPTS.in_hook():
            self._owner.report_to(listener := self._owner.listener())
            if listener is not None:
                listener.before_pass(module, info)

    def run_after_pass(self, module: Any, info: Any) -> None:
        if not is_importing() and (listener := self._owner.listener()):
            listener.after_pass(module, info)

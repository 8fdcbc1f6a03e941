"""Makes Ctrl-C stop a watched script as it would stop one that is not watched.

Python handles a signal when it next runs, which under a watch is usually in a hook. On its way back
through C++ the `KeyboardInterrupt` becomes a `RuntimeError` or is dropped, and a finalizer drops it
too. So it is kept, and raised again once it can reach the user's code. The same goes for whatever
the user's own handler of SIGINT or SIGTERM raises. Each of these is called a stop.
"""

from __future__ import annotations

import _thread
import dis
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import Any

import tvm

from relaywatch.intercept.patches import patched

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_RESEND_SECONDS = 0.02
_RELAY_CALLBACKS = ("tvm.relay.backend.te_compiler", "tvm.relay.op.", "tvm.topi.")
_CONVERTERS = ("ctypes", "tvm._ffi.", "tvm.runtime.")
_PASS_HOOKS = ("run_before_pass", "run_after_pass")
_HOOKS = ("enter_pass_ctx", *_PASS_HOOKS, "exit_pass_ctx")


@dataclass(frozen=True)
class _Handler:
    """Takes the place of a handler that is written in Python, or is Python's own."""

    usual: Callable[[int, FrameType | None], Any]

    def __call__(self, number: int, frame: FrameType | None) -> None:
        INTERRUPTS.handle(self.usual, number, frame)


class _Interrupts:
    """One for the process. It acts only in the main thread, where Python handles signals."""

    def __init__(self) -> None:
        self._latest: BaseException | None = None
        self._number = int(signal.SIGINT)  # the signal that caused it
        self._is_due = False  # it has yet to be raised, or was lost
        self._is_in_tvm = False  # it was raised beneath `call`, and so may be lost
        self._is_resent = False
        self._listeners = self._holds = self._calls = 0
        self._patches = ExitStack()

    @property
    def latest(self) -> BaseException | None:
        """This thread's last stop, or None."""
        return self._latest if _is_main() else None

    def is_stop(self, error: BaseException | None) -> bool:
        """Whether the exception is a stop."""
        return isinstance(error, KeyboardInterrupt) or (error is not None and error is self.latest)

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Make sure that no stop is lost in a `with` block. Such blocks may overlap."""
        if not _is_main():
            yield
            return
        self._listeners += 1
        try:
            if self._listeners == 1:
                self._patches.callback(_unwrap_handlers)
                self._patches.enter_context(patched(sys, "unraisablehook", self._note_dropped))
                self._patches.enter_context(patched(tvm.transform.Pass, "__call__", self.call))
                _wrap_handlers()
            yield
        finally:
            self._listeners -= 1
            try:
                self._raise_if_due()
            finally:
                if not self._listeners:
                    self._latest = None
                    self._patches.close()

    @contextmanager
    def held(self, step: int = 1) -> Iterator[None]:
        """Keep a stop until after a `with` block. A second one is not kept."""
        step = step if _is_main() else 0
        self._holds += step
        try:
            yield
        finally:
            self._holds -= step

    @contextmanager
    def released(self) -> Iterator[None]:
        """Undo `held` in a `with` block. A stop ends the block even if the code in it caught it."""
        earlier = self.latest
        with self.held(-1):
            self._raise_if_due()
            yield
        if (stop := self.latest) is not earlier and stop is not None:
            self._is_due = False
            raise stop

    @contextmanager
    def in_hook(self) -> Iterator[None]:
        """Keep a stop during an instrument's hook, and then make TVM give up the pass."""
        with self.held():
            yield
        if self.latest is not None and not self._holds and self._has_yet_to_arrive():
            raise _ending_the_pass()

    def call(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Call a function of TVM's, and raise any stop that did not come through it."""
        if not self._listeners or not _is_main():
            return function(*arguments, **keywords)
        if not self._calls:
            _wrap_handlers()  # the script may have installed its own since
        self._calls += 1
        try:
            return function(*arguments, **keywords)
        finally:
            self._calls -= 1
            try:
                self._raise_if_due()
            finally:
                self._is_in_tvm &= self._calls > 0

    def handle(self, usual: Callable[..., Any], number: int, frame: FrameType | None) -> None:
        """Call a signal's usual handler, and raise or keep what that raises."""
        is_held = self._holds > 0 or self._is_entering_from_cpp(frame)
        if self._is_resent:
            self._is_resent = False
            if not is_held and not self._calls:
                self._raise_if_due()
            return
        try:
            usual(number, frame)
        except BaseException as stop:
            if not self._listeners:
                raise
            self._latest, self._number = stop, number
            if is_held and not self._is_due:
                self._keep()
            else:
                self._raise(stop)

    def _is_entering_from_cpp(self, frame: FrameType | None) -> bool:
        """Whether a callback is beginning, which is where a signal that came during C++ is handled.

        A hook has not yet called `held`. Relay converts the arguments in Python, and segfaults if
        that raises.
        """
        if frame is None:
            return False
        if self._calls and str(frame.f_globals.get("__name__")).startswith(_CONVERTERS):
            return True
        names = {outer.f_code.co_name for outer, _ in traceback.walk_stack(frame)}
        return frame.f_code.co_name in _HOOKS or not names.isdisjoint(_PASS_HOOKS)

    def _has_yet_to_arrive(self) -> bool:
        if self._is_in_tvm and self._latest is not None and _was_lost(self._latest):
            self._keep()
        return self._is_due

    def _raise_if_due(self) -> None:
        if (stop := self.latest) is not None and not self._holds and self._has_yet_to_arrive():
            self._raise(stop.with_traceback(None))

    def _raise(self, stop: BaseException) -> None:
        # In a callback, a SystemExit makes a Relay build of TVM exit with no cleanup.
        if self._calls and (isinstance(stop, SystemExit) or _is_called_by_relay(sys._getframe())):
            self._keep()
            raise _ending_the_pass()
        self._is_due, self._is_in_tvm = False, self._calls > 0
        raise stop from None

    def _note_dropped(self, usual: Callable[[Any], None], unraisable: Any) -> None:
        if unraisable.exc_value is not None and unraisable.exc_value is self.latest:
            self._keep()
        else:
            usual(unraisable)

    def _keep(self) -> None:
        self._is_in_tvm = False
        if not self._is_due:
            self._is_due = True
            _thread.start_new_thread(self._resend, ())  # `threading` takes locks

    def _resend(self) -> None:
        """Repeats the signal until the stop is raised, in case the script runs no more passes."""
        while True:
            time.sleep(_RESEND_SECONDS)
            if not self._is_due or not isinstance(signal.getsignal(self._number), _Handler):
                return
            if not (self._holds or self._calls or self._is_resent):  # `call` will raise it
                self._is_resent = True
                signal.pthread_kill(threading.main_thread().ident or 0, self._number)


def _ending_the_pass() -> Exception:
    """An exception that every TVM passes on. `call` then raises the stop in its place."""
    return InterruptedError("a signal stopped the compile")


def _is_called_by_relay(frame: FrameType | None) -> bool:
    """Whether Relay's C++ is waiting for Python. It would drop a stop, and use a null result."""
    modules = (str(outer.f_globals.get("__name__")) for outer, _ in traceback.walk_stack(frame))
    return any(module.startswith(_RELAY_CALLBACKS) for module in modules)


def _is_main() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def _wrap_handlers() -> None:
    for number in _SIGNALS:
        if callable(usual := signal.getsignal(number)) and not isinstance(usual, _Handler):
            signal.signal(number, _Handler(usual))


def _unwrap_handlers() -> None:
    for number in _SIGNALS:
        if isinstance(handler := signal.getsignal(number), _Handler):
            signal.signal(number, handler.usual)


def _was_lost(stop: BaseException) -> bool:
    """Whether native code caught it: the last Python frame that it reached did not deal with it."""
    if stop.__traceback__ is None:
        return False
    last = stop.__traceback__.tb_frame
    if any(frame is last for frame, _ in traceback.walk_stack(sys._getframe())):
        return False
    instruction = last.f_code.co_code[last.f_lasti :][:1]
    return not any(dis.opname[code].startswith(("RETURN", "YIELD")) for code in instruction)


INTERRUPTS = _Interrupts()

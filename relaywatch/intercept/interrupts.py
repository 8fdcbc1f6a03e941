"""Makes Ctrl-C stop a watched compile.

Python handles a signal when it next runs, which under a watch is usually in a hook. On the way back
through C++ the KeyboardInterrupt becomes a RuntimeError, or on Relay builds is dropped.
"""

from __future__ import annotations

import signal
import threading
from types import FrameType, TracebackType

_HOOKS = ("run_before_pass", "run_after_pass")


class Interrupts:
    """While it is open, notes a Ctrl-C and makes sure that it stops the compile."""

    def __init__(self) -> None:
        self.happened = False

    def __enter__(self) -> Interrupts:
        self._replace(signal.default_int_handler, self._handle)
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._replace(self._handle, signal.default_int_handler)

    def _replace(self, old: object, new: signal._HANDLER) -> None:
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and signal.getsignal(signal.SIGINT) == old:  # a user's own handler stays
            signal.signal(signal.SIGINT, new)

    def _handle(self, _number: int, frame: FrameType | None) -> None:
        self.happened = True
        while frame is not None:
            code = frame.f_code
            if code.co_name in _HOOKS or code.co_filename.endswith("ir/instrument.py"):
                raise InterruptedError("Ctrl-C")
            frame = frame.f_back
        raise KeyboardInterrupt

"""Starts the workers' source before a check needs it, since a small check takes less than that."""

from __future__ import annotations

import dis
import sys
import threading
from types import FrameType

from relaywatch.execute.pool.idle import IDLE_WORKERS
from relaywatch.execute.pool.source import WorkerSource

# Importing these leaves TVM as a new process would find it.
_HARMLESS = sys.stdlib_module_names | {"numpy", "relaywatch", "tvm", "tvm_ffi"}
_IMPORTING = ("IMPORT_NAME", "IMPORT_FROM")
_PART_OF_AN_IMPORT = {
    *_IMPORTING,
    *("RESUME", "NOP", "EXTENDED_ARG", "LOAD_CONST", "LOAD_SMALL_INT", "STORE_NAME", "POP_TOP"),
    *("SWAP", "ROT_TWO", "SETUP_ANNOTATIONS"),
}


def start_from_this_process() -> None:
    """Start it as a fork, which need not import TVM again. No user's code may have run yet."""
    IDLE_WORKERS.give(WorkerSource(forks_this_process=threading.active_count() == 1))


def start_if_a_script_imports() -> None:
    """Start it if this is called during an import statement of the script that Python was given."""
    frame: FrameType = sys._getframe()
    while frame.f_back is not None:
        frame = frame.f_back
    if (
        frame.f_code.co_filename != frame.f_globals.get("__file__")
        or frame.f_code.co_name != "<module>"
    ):
        return
    done = [each for each in dis.get_instructions(frame.f_code) if each.offset <= frame.f_lasti]
    imported = {each.argval.partition(".")[0] for each in done if each.opname == "IMPORT_NAME"}
    # Any other code may have patched TVM, and the workers must not lower snapshots with that.
    if imported <= _HARMLESS and {each.opname for each in done} <= _PART_OF_AN_IMPORT:
        start_from_this_process()
    elif done[-1].opname in _IMPORTING:
        IDLE_WORKERS.give(WorkerSource())

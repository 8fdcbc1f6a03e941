"""Runs TIR from any stage of a compile, without a TVM pass or a code generator.

Compiled snapshots all share TVM's mandatory lowering and LLVM, so they cannot reveal a bug in
those. This interpreter can. It never guesses: where correct compiled code could give another
answer, it raises `NoOpinion`. On a kernel with threads, it is the GPU simulator.

Each TIR node is first translated to a Python closure, called a thunk, and the thunks are then run:
on plain numbers, or on arrays for a batch of GPU threads or of independent iterations.
"""

from .errors import Fault, NeverWritten, NoOpinion, OutOfBounds, Race, TooMuchWork
from .program import Work, interpret
from .store_log import Store, StoreLog

__all__ = [
    "Fault",
    "NeverWritten",
    "NoOpinion",
    "OutOfBounds",
    "Race",
    "Store",
    "StoreLog",
    "TooMuchWork",
    "Work",
    "interpret",
]

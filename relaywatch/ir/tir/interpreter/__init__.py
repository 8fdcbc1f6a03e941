"""Runs TIR from any stage of a CPU compile, without a TVM pass or a code generator.

Compiled snapshots all share TVM's mandatory lowering and LLVM, so they cannot reveal a bug in
those. This interpreter can. It never guesses: where correct compiled code could give another
answer, it raises `NoOpinion`.

Each TIR node is first translated to a Python closure, called a thunk, and the thunks are then run.
"""

from .errors import Fault, NoOpinion, OutOfBoundsWrite
from .program import interpret
from .store_log import Store, StoreLog

__all__ = ["Fault", "NoOpinion", "OutOfBoundsWrite", "Store", "StoreLog", "interpret"]

"""Runs TIR from any stage of a CPU compile, without a TVM pass or a code generator.

It is a second opinion on the lowering that every compiled reference shares, so it never guesses:
where correct compiled code could give another answer, it raises `NoOpinion`.
"""

from .errors import Fault, NoOpinion, OutOfBoundsWrite
from .program import interpret

__all__ = ["Fault", "NoOpinion", "OutOfBoundsWrite", "interpret"]

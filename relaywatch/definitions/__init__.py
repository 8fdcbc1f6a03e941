"""What each operator means, in NumPy. It is written from the docstrings, and uses no TVM."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from relaywatch.data.operators import Operator
from relaywatch.data.tensors import Array


class NoDefinition(Exception):
    """Nothing says what this call gives. The message says why."""


def is_defined(name: str) -> bool:
    """Whether the operator with this name in TVM has a definition."""
    return False


def evaluate(operator: Operator, arguments: Sequence[Any], working: str) -> tuple[Array, ...]:
    """Return the tensors that a call gives, with the elements that are left open masked.

    `arguments` are read-only arrays, numbers, strings, None, and tuples of them; a shape is a tuple
    of integers. Floats are converted to `working`, which is float32 or float64, and the caller
    rounds the results to their declared types. A NaN in a result is open. Raises `NoDefinition`.
    """
    raise NoDefinition(f"{operator.short_name} has no definition")

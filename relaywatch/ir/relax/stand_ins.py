"""Stands in for an external function that is not registered, so that the rest can be checked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from relaywatch.data.dtypes import is_float
from relaywatch.data.signature import Type
from relaywatch.data.tensors import Array
from relaywatch.errors import Unsupported
from relaywatch.ir.compat.arrays import aligned_empty
from relaywatch.ir.compat.values import arrays_in
from relaywatch.ir.relax.nodes import callee_name, op_name, to_type
from relaywatch.ir.tir.nodes import kind_of


@dataclass(frozen=True)
class StandIn:
    """One call of such a function. It writes the arguments at `outputs`, or returns a `result`."""

    name: str
    outputs: tuple[int, ...]
    result: Type

    def call(self, arguments: Sequence[Any]) -> Array | None:
        """Give results that are continuous in the inputs, so that a wrong input still shows."""
        inputs = list(arrays_in(tuple(a for i, a in enumerate(arguments) if i not in self.outputs)))
        results, dims = [arguments[index] for index in self.outputs], self.result.dims
        shape = tuple(dim for dim in dims or () if isinstance(dim, int))
        if not results and self.result.kind == "tensor" and self.result.dtype and shape == dims:
            results = [aligned_empty(shape, self.result.dtype)]
        if not results:
            raise Unsupported(f"what {self.name} gives is not known")
        for result in results:
            mixed = sum((_folded(a, result.size) / (2 + n) for n, a in enumerate(inputs)), 0.25)
            flat = np.broadcast_to(mixed if is_float(result.dtype.name) else 0, result.size)
            result[...] = flat.reshape(result.shape)
        return None if self.outputs else results[0]


def _folded(array: Array, size: int) -> Array:
    """A vector of `size`, to which every element of the array adds."""
    rows = max(1, -(-array.size // max(1, size)))
    with np.errstate(all="ignore"):
        folded: Array = np.resize(array.astype(np.float64), (rows, size)).sum(axis=0) / rows**0.5
    return folded


class StandIns:
    """Makes the stand-ins of one lowered module. It must be shown every binding, in order."""

    def __init__(self) -> None:
        self.made: list[StandIn] = []
        self._unwritten: set[Any] = set()

    def note(self, binding: Any) -> None:
        """Follow which tensors are allocated and not yet used. A call's outputs are such."""
        call = binding.value
        if op_name(call) == "relax.vm.alloc_tensor":
            self._unwritten.add(binding.var)
        elif kind_of(call) == "Call" and not callee_name(call.op).startswith("vm.builtin.match"):
            self._unwritten.difference_update(call.args)

    def add(self, binding: Any) -> int:
        """Make the stand-in for a binding that has not been noted yet, and return its index."""
        call = binding.value
        outputs = tuple(i for i, argument in enumerate(call.args) if argument in self._unwritten)
        self.made.append(StandIn(callee_name(call.op), outputs, to_type(binding.var.ty)))
        return len(self.made) - 1

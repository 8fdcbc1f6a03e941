"""Stands in for a function that is not registered, or for an operator that cannot be run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from relaywatch.data.made_up import make_up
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
        """Make up its results. Raises `Unsupported` if their shapes are not known."""
        inputs = list(arrays_in(tuple(a for i, a in enumerate(arguments) if i not in self.outputs)))
        results, dims = [arguments[index] for index in self.outputs], self.result.dims
        shape = tuple(dim for dim in dims or () if isinstance(dim, int))
        if not results and self.result.kind == "tensor" and self.result.dtype and shape == dims:
            results = [aligned_empty(shape, self.result.dtype)]
        if not results:
            raise Unsupported(f"what {self.name} gives is not known")
        make_up(inputs, results)
        return None if self.outputs else results[0]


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

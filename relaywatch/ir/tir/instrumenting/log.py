"""The log of an instrumented kernel, and the expressions that write to it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from relaywatch.ir.tir.nodes import (
    LOADS,
    buffer_type,
    dtype_of,
    identity,
    kind_of,
    parameter_buffers,
    post_order,
    tir,
)

LOG_CELLS = 256


def new_log() -> Any:
    """Return the buffer of a log."""
    return tir.decl_buffer((LOG_CELLS,), "float64", "log")


def written(log: Any, cell: int, whole_number: Any) -> Any:
    """Return an expression that writes a whole number to a cell, and whose value is zero.

    An expression cannot store, but C's modf does.
    """
    value = tir.Cast("float64", whole_number)
    return tir.call_extern("float64", "modf", value, tir.address_of(log[cell]))


def with_variables(values: Sequence[Any], body: Callable[..., Any]) -> Any:
    """Return `body` of a variable for each value that reads memory, so that it does so once.

    TVM's simplifier inlines any other value, and raises if it meets that variable a second time.
    """
    operands = [
        tir.Var(f"operand{at}", dtype_of(value)) if _reads_memory(value) else value
        for at, value in enumerate(values)
    ]
    result = body(*operands)
    for operand, value in zip(operands, values, strict=True):
        result = result if operand is value else tir.Let(operand, value, result)
    return result


def _reads_memory(expr: Any) -> bool:
    return any(kind_of(node) in LOADS for node in post_order(expr))


def is_scalar_number(expr: Any) -> bool:
    """Whether an expression is one integer or float, of a type that the CPU computes in."""
    name = dtype_of(expr).removeprefix("u").removeprefix("int").removeprefix("float")
    return name in ("8", "16", "32", "64")


def intrinsic_name(node: Any) -> str:
    """Return what a call calls, without its package, or "" for any other node."""
    return str(getattr(node.op, "name", "")).rpartition(".")[2] if kind_of(node) == "Call" else ""


class DataVariables:
    """Tells the expressions that depend on a kernel's data from its index arithmetic."""

    def __init__(self, function: Any, nodes: Sequence[Any]) -> None:
        buffers = parameter_buffers(function)
        dims = (dim for each in buffers if each is not None for dim in buffer_type(each).shape)
        parts = (node for dim in dims if not isinstance(dim, int) for node in post_order(dim))
        self.sizes = {identity(node) for node in parts if kind_of(node) in ("Var", "SizeVar")}
        scalars = zip(function.params, buffers, strict=True)
        self._data = {identity(each) for each, buffer in scalars if buffer is None} - self.sizes
        binders = [node for node in nodes if kind_of(node) in ("Bind", "LetStmt", "Let")]
        self._bound = {identity(node.var): node.value for node in binders}

    def sources(self, expr: Any) -> list[Any]:
        """Return the loads and the scalar parameters that an expression is computed from."""
        found, seen, pending = [], set(), [expr]
        while pending:
            for node in post_order(pending.pop()):
                if kind_of(node) in LOADS or identity(node) in self._data:
                    found.append(node)
                elif identity(node) in self._bound and identity(node) not in seen:
                    seen.add(identity(node))
                    pending.append(self._bound[identity(node)])
        return found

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
LOG_SIZE = LOG_CELLS + 256  # the spare cells hold operands
_FIELD, _CELLS_BEFORE_FIELD = 8, 5  # a DLTensor's `byte_offset`, which has 64 bits


def new_log() -> Any:
    """Return the buffer of a log."""
    return tir.decl_buffer((LOG_SIZE,), "float64", "log")


def written(log: Any, cell: int, whole_number: Any) -> Any:
    """Return an expression that writes a whole number to a cell, and whose value is zero.

    An expression cannot store, but C's modf does.
    """
    value = tir.Cast("float64", whole_number)
    return tir.call_extern("float64", "modf", value, tir.address_of(log[cell]))


def with_variables(log: Any, values: Sequence[Any], body: Callable[..., Any]) -> Any:
    """Return `body` of a variable for each value that reads memory, so that it does so once.

    TVM's simplifier inlines any other value, and raises if it meets that variable a second time.
    The code generator substitutes a variable's value in each use, which takes exponential time if
    they nest. So a value with variables of its own goes through one of the log's spare cells.
    """
    parts = [post_order(value) for value in values]
    taken = sum(intrinsic_name(node) == "tvm_struct_set" for nodes in parts for node in nodes)
    operands, bindings = [], []
    for at, (value, nodes) in enumerate(zip(values, parts, strict=True)):
        kinds, operand, cell = set(map(kind_of, nodes)), value, LOG_CELLS + taken + at
        if "Let" in kinds and cell < LOG_SIZE:
            store, operand = _through_cell(log, cell, value)
            bindings.append((tir.Var(f"stored{at}", dtype_of(store)), store))
        elif kinds.intersection(LOADS):
            operand = tir.Var(f"operand{at}", dtype_of(value))
            bindings.append((operand, value))
        operands.append(operand)
    result = body(*operands)
    for variable, value in bindings:
        result = tir.Let(variable, value, result)
    return result


def _through_cell(log: Any, cell: int, value: Any) -> tuple[Any, Any]:
    """An expression that stores a number, and one that reads it. They set a DLTensor's field."""
    dtype, field = dtype_of(value), (tir.address_of(log[cell - _CELLS_BEFORE_FIELD]), 0, _FIELD)
    read = tir.tvm_struct_get(*field, "uint64")
    if "float" in dtype:
        bits = tir.reinterpret("uint64", tir.Cast("float64", value))
        return tir.tvm_struct_set(*field, bits), tir.Cast(dtype, tir.reinterpret("float64", read))
    return tir.tvm_struct_set(*field, tir.Cast("uint64", value)), tir.Cast(dtype, read)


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

"""Adds a bounds check to each read of a kernel that may miss its buffer.

Such a read gives whatever lies beside the buffer, which may be the same in every run. A checked
read gives a value that the caller chooses, so the caller can see which results depend on it.
"""

from __future__ import annotations

from collections import Counter
from functools import reduce
from typing import Any

import tvm

from relaywatch.data.tensors import describe_type
from relaywatch.ir.compat.nodes import load_kind, new_analyzer, with_buffer_parameter
from relaywatch.ir.tir.nodes import (
    BLOCKS,
    LOADS,
    buffer_of,
    buffer_type,
    dtype_of,
    identity,
    kind_of,
    parameter_buffers,
    post_order,
    rewrite,
    tir,
    to_dim,
)

STRAY_VALUES = 2  # the log starts with what a read that misses gives: for floats, and for integers


def with_checked_reads(function: Any) -> tuple[Any, list[str]] | None:
    """Return the PrimFunc and a description of each buffer that it may miss, or None if none.

    It takes one more argument, a float64 log. After `STRAY_VALUES` that has a cell for each of
    those buffers, to which a read that misses writes its flat index.
    """
    nodes = post_order(function.body)
    analyzer, owned = _analyzer_for(nodes), _owned_buffers(function, nodes)

    def may_miss(load: Any) -> bool:
        kind = buffer_type(buffer_of(load))
        is_scalar = not any("x" in dtype_of(item) for item in (load, *load.indices))
        if identity(buffer_of(load)) not in owned or len(kind.strides) or not is_scalar:
            return False
        pairs = zip(load.indices, kind.shape, strict=True)
        return not all(analyzer.can_prove(tir.all(i >= 0, i < extent)) for i, extent in pairs)

    loads = (node for node in nodes if kind_of(node) in LOADS)
    suspects = {identity(buffer_of(load)): buffer_of(load) for load in loads if may_miss(load)}
    if not suspects:
        return None
    log = tir.decl_buffer((STRAY_VALUES + len(suspects),), "float64", "stray_log")
    cells = {key: cell for cell, key in enumerate(suspects, STRAY_VALUES)}
    unchecked: dict[int, tuple[Any, Any]] = {}

    def change(node: Any) -> Any:
        if kind_of(node) == "Select":  # which may read an operand, and discard it
            if "x" in dtype_of(node):
                return node
            return tir.if_then_else(node.condition, node.true_value, node.false_value)
        if kind_of(node) == "Call":
            takes_address = str(getattr(node.op, "name", "")).endswith(".address_of")
            if takes_address and identity(node.args[0]) in unchecked:
                return tir.address_of(unchecked[identity(node.args[0])][1])
            return node
        if not may_miss(node) or identity(buffer_of(node)) not in cells:
            return node
        checked = _checked(node, log, cells[identity(buffer_of(node))])
        unchecked[identity(checked)] = checked, node
        return checked

    body = rewrite(function.body, [load_kind(), "Select", "Call"], change)
    names = [
        describe_type(str(buffer.name), tuple(map(to_dim, buffer_type(buffer).shape)))
        for buffer in suspects.values()
    ]
    return with_buffer_parameter(function.with_body(body), log), names


def _checked(load: Any, log: Any, cell: int) -> Any:
    shape = [_as_int64(extent) for extent in buffer_type(buffer_of(load)).shape]
    index = _as_int64(0)
    for at, extent in zip(load.indices, shape, strict=True):
        index = index * extent + _as_int64(at)
    size = reduce(lambda product, extent: product * extent, shape, _as_int64(1))
    # An expression cannot store, but C's modf does: it stores a whole number, and returns zero.
    zero = tir.call_extern("float64", "modf", tir.Cast("float64", index), tir.address_of(log[cell]))
    stray = tir.Cast(dtype_of(load), log[0 if "float" in dtype_of(load) else 1] + zero)
    return tir.if_then_else(tir.all(index >= 0, index < size), load, stray)


def _as_int64(value: Any) -> Any:
    return tir.const(value, "int64") if isinstance(value, int) else tir.Cast("int64", value)


def _owned_buffers(function: Any, nodes: list[Any]) -> set[int]:
    """The buffers whose shape is the size of their memory. A view may declare any shape."""
    buffers = [buffer for buffer in parameter_buffers(function) if buffer is not None]
    for node in nodes:
        if kind_of(node) in BLOCKS:
            buffers += node.alloc_buffers
        elif kind_of(node) in ("AllocBuffer", "BufferRealize"):
            buffers.append(node.buffer)
    return set(map(identity, buffers))


def _analyzer_for(nodes: list[Any]) -> Any:
    """An analyzer that knows the range of each loop variable and the value of each block's axis."""
    bindings = []
    for node in reversed(nodes):  # the outer ones first
        if kind_of(node) == "For":
            bindings.append((node.loop_var, tvm.ir.Range.from_min_extent(node.min, node.extent)))
        elif kind_of(node).endswith("BlockRealize"):
            axes = (axis.var for axis in node.block.iter_vars)
            bindings += zip(axes, node.iter_values, strict=True)
    analyzer, uses = new_analyzer(), Counter(identity(variable) for variable, _ in bindings)
    for variable, value in bindings:
        if uses[identity(variable)] == 1:
            analyzer.bind(variable, value)
    return analyzer

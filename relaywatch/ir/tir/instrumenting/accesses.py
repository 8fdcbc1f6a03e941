"""Checks the reads and writes of a kernel that may miss their buffers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import reduce
from typing import Any

import tvm

from relaywatch.data.execution import UndefinedKind
from relaywatch.data.tensors import describe_type
from relaywatch.ir.compat.nodes import new_analyzer
from relaywatch.ir.tir.instrumenting.log import DataVariables
from relaywatch.ir.tir.nodes import (
    BLOCKS,
    as_int64,
    buffer_of,
    buffer_type,
    dtype_of,
    identity,
    kind_of,
    parameter_buffers,
    tir,
    to_dim,
)


class AccessChecks:
    """Adds a bounds check to each access that cannot be proved in range.

    One that misses logs its flat index. A strict check tests each axis, and writes too.
    """

    def __init__(
        self,
        function: Any,
        nodes: list[Any],
        data: DataVariables,
        log: Any,
        logged: Callable[[UndefinedKind, str, Any], Any],
        is_strict: bool,
    ) -> None:
        self._analyzer, self._owned = _analyzer_for(nodes), _owned_buffers(function, nodes)
        self._data, self._log, self._logged, self._is_strict = data, log, logged, is_strict
        self._unchecked: dict[int, tuple[Any, Any]] = {}

    def load(self, load: Any) -> Any:
        """Return the load, or one that gives the log's stray value if it misses."""
        if "x" in dtype_of(load) or not self._may_miss(load):
            return load
        is_inside, zero = self._test(load, UndefinedKind.READ)
        value = self._log[0 if "float" in dtype_of(load) else 1] + zero
        checked = tir.if_then_else(is_inside, load, tir.Cast(dtype_of(load), value))
        self._unchecked[identity(checked)] = checked, load
        return checked

    def address(self, call: Any) -> Any:
        """Return an `address_of` without the check on its element, which it does not read."""
        known = self._unchecked.get(identity(call.args[0]))
        return call if known is None else tir.address_of(known[1])

    def store(self, store: Any) -> Any:
        """Return the store, or one that is left out if it misses."""
        if not (self._is_strict and self._may_miss(store)):
            return store
        is_inside, zero = self._test(store, UndefinedKind.WRITE)
        return tir.IfThenElse(is_inside, store, tir.Evaluate(zero))

    def _may_miss(self, access: Any) -> bool:
        kind = buffer_type(buffer_of(access))
        is_scalar = not any("x" in dtype_of(index) for index in access.indices)
        if identity(buffer_of(access)) not in self._owned or len(kind.strides) or not is_scalar:
            return False
        pairs = zip(access.indices, kind.shape, strict=True)
        return not all(self._analyzer.can_prove(tir.all(i >= 0, i < size)) for i, size in pairs)

    def _test(self, access: Any, kind: UndefinedKind) -> tuple[Any, Any]:
        """Whether the access is in range, and the expression that logs it if not."""
        buffer = buffer_of(access)
        shape = [as_int64(extent) for extent in buffer_type(buffer).shape]
        axes = list(zip(map(as_int64, access.indices), shape, strict=True))
        index = reduce(lambda flat, axis: flat * axis[1] + axis[0], axes, as_int64(0))
        size = reduce(lambda product, extent: product * extent, shape, as_int64(1))
        # Without data, an index past its axis is a kernel's own way to reach the next row.
        is_by_axis = self._is_strict and any(map(self._data.sources, access.indices))
        ranges = axes if is_by_axis else [(index, size)]
        name = describe_type(str(buffer.name), tuple(map(to_dim, buffer_type(buffer).shape)))
        is_inside = tir.all(*(tir.all(at >= 0, at < extent) for at, extent in ranges))
        return is_inside, self._logged(kind, name, index)


def _owned_buffers(function: Any, nodes: list[Any]) -> set[int]:
    """The buffers whose shape is the size of their memory. A view may declare any shape."""
    buffers = [buffer for buffer in parameter_buffers(function) if buffer is not None]
    for node in nodes:
        if kind_of(node) in BLOCKS:
            buffers.extend(node.alloc_buffers)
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

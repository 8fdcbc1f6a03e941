"""Logs, for each comparison and clamp of a kernel, how far its two sides were from each other."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from relaywatch.data.branches import CLAMP, Branch, Gaps
from relaywatch.data.tensors import Array
from relaywatch.ir.compat.nodes import with_buffer_parameter
from relaywatch.ir.tir.instrumenting.log import (
    LOG_CELLS,
    LOG_SIZE,
    DataVariables,
    intrinsic_name,
    is_scalar_number,
    new_log,
    with_variables,
    written,
)
from relaywatch.ir.tir.nodes import (
    LOADS,
    buffer_of,
    dtype_of,
    identity,
    kind_of,
    post_order,
    rewrite,
    tir,
)

_TESTS = {"LT": "<", "LE": "≤", "GT": ">", "GE": "≥", "EQ": "=", "NE": "≠"}
_TESTS |= dict.fromkeys(("Min", "Max"), CLAMP)
_LITERALS = ("IntImm", "FloatImm")
_CELLS = 3  # for each branch: the lowest gap, the highest, and whether one was zero
_SCALE = 2.0**200  # the log takes whole numbers
_SENTINEL = 1e30  # a larger constant only stands for infinity
EMPTY_LOG = ((math.inf, -math.inf, 0.0) * LOG_SIZE)[:LOG_SIZE]


def with_branch_log(function: Any) -> tuple[Any, list[Branch]] | None:
    """Return the PrimFunc and the branches that it logs, or None if it has none.

    The log must start as `EMPTY_LOG`, and `gaps_in` reads it.
    """
    log, nodes = new_log(), post_order(function.body)
    data = DataVariables(function, nodes)
    stored = {identity(node.buffer) for node in nodes if kind_of(node) == "BufferStore"}
    promises = [node.condition for node in nodes if kind_of(node) == "AssertStmt"]
    promises += [node for node in nodes if intrinsic_name(node) == "assume"]
    promised = {identity(node) for promise in promises for node in post_order(promise)}
    branches: list[Branch] = []

    def is_branch(node: Any) -> bool:
        if identity(node) in promised or not is_scalar_number(node.a):
            return False
        literals = [side.value for side in (node.a, node.b) if kind_of(side) in _LITERALS]
        if not (sources := _sources(node, data, log)):
            return _TESTS[kind_of(node)] != CLAMP and _has_only_sizes(node, data)
        if literals:
            return bool(abs(literals[0]) < _SENTINEL)
        # The rest of those that read the kernel's own results are reductions, such as a maximum.
        return not any(kind_of(s) in LOADS and identity(buffer_of(s)) in stored for s in sources)

    def change(node: Any) -> Any:
        cell = _CELLS * len(branches)
        if cell + _CELLS > LOG_CELLS or not is_branch(node):
            return node
        left, right = (_describe(side, data, log) for side in (node.a, node.b))
        branches.append(Branch(left, _TESTS[kind_of(node)], right, len(branches)))

        def body(a: Any, b: Any) -> Any:
            zero = _logged(log, cell, tir.Cast("float64", a) - tir.Cast("float64", b))
            return type(node)(a + tir.Cast(dtype_of(a), zero), b)

        return with_variables(log, [node.a, node.b], body)

    kinds = sorted({kind_of(node) for node in nodes}.intersection(_TESTS))
    body = rewrite(function.body, kinds, change) if kinds else None
    return (with_buffer_parameter(function.with_body(body), log), branches) if branches else None


def gaps_in(log: Array, branches: Sequence[Branch]) -> list[tuple[Branch, Gaps]]:
    """Return what a log says of each branch that was reached."""
    rows = log[: _CELLS * len(branches)].reshape(-1, _CELLS).tolist()
    return [
        (branch, Gaps(low / _SCALE, high / _SCALE, bool(has_zero)))
        for branch, (low, high, has_zero) in zip(branches, rows, strict=True)
        if low <= high
    ]


def _logged(log: Any, cell: int, gap: Any) -> Any:
    gap, zero = gap * tir.const(_SCALE, "float64"), tir.const(0, "float64")
    return (
        tir.if_then_else(gap < log[cell], written(log, cell, gap), zero)
        + tir.if_then_else(gap > log[cell + 1], written(log, cell + 1, gap), zero)
        + tir.if_then_else(tir.EQ(gap, zero), written(log, cell + 2, tir.const(1)), zero)
    )


def _sources(expr: Any, data: DataVariables, log: Any) -> list[Any]:
    sources = data.sources(expr)
    return [s for s in sources if kind_of(s) not in LOADS or not buffer_of(s).same_as(log)]


def _has_only_sizes(expr: Any, data: DataVariables) -> bool:
    variables = {identity(node) for node in post_order(expr) if kind_of(node) in ("Var", "SizeVar")}
    return bool(variables) and variables <= data.sizes


def _describe(expr: Any, data: DataVariables, log: Any) -> str:
    """A number, a tensor's name, a formula of sizes, or `f(...)` of the tensors that it reads."""
    if kind_of(expr) in _LITERALS:
        return f"{expr.value:g}"
    sources = _sources(expr, data, log)
    names = dict.fromkeys(str((buffer_of(s) if kind_of(s) in LOADS else s).name) for s in sources)
    if not names:
        return str(expr.name) if kind_of(expr) in ("Var", "SizeVar") else str(expr)
    is_plain = len(names) == 1 and kind_of(expr) in (*LOADS, "Var")
    return next(iter(names)) if is_plain else f"f({', '.join(names)})"

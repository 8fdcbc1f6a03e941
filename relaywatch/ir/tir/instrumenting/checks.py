"""Adds a check to each operation of a kernel that may be undefined.

Such an operation may give the same result in every run. A checked one gives a value that the caller
chooses, so the caller can see which results depend on it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from relaywatch.data.execution import UndefinedKind, UndefinedOperation
from relaywatch.data.tensors import Array
from relaywatch.ir.compat.nodes import load_kind, with_buffer_parameter
from relaywatch.ir.tir.instrumenting.accesses import AccessChecks
from relaywatch.ir.tir.instrumenting.arithmetic import ARITHMETIC, ArithmeticChecks
from relaywatch.ir.tir.instrumenting.log import (
    LOG_CELLS,
    LOG_SIZE,
    DataVariables,
    intrinsic_name,
    new_log,
    written,
)
from relaywatch.ir.tir.lowering.cpu import REPEATS_VARIABLES
from relaywatch.ir.tir.nodes import LOADS, dtype_of, kind_of, post_order, rewrite, tir

_STRAY_VALUES = 2  # the log starts with what a failed check gives: for floats, and for integers


def with_checks(function: Any, *, is_strict: bool) -> tuple[Any, list[UndefinedOperation]] | None:
    """Return the PrimFunc and what each cell of its log stands for, or None if it needs no check.

    The log must start as `empty_log`, and `undefined_in` reads it. `Variation.is_strict` says what
    a strict check adds.
    """
    log, nodes = new_log(), post_order(function.body)
    cells: dict[UndefinedOperation, int] = {}

    def logged(kind: UndefinedKind, subject: str, index: Any) -> Any:
        cell = cells.setdefault(UndefinedOperation(kind, subject), _STRAY_VALUES + len(cells))
        return written(log, min(cell, LOG_CELLS - 1), index)

    data = DataVariables(function, nodes)
    accesses = AccessChecks(function, nodes, data, log, logged, is_strict)
    arithmetic = ArithmeticChecks(data, log, logged, is_strict)

    def change(node: Any) -> Any:
        kind = kind_of(node)
        if kind == "Select":  # which may compute an operand, and discard it
            if "x" in dtype_of(node):
                return node
            return tir.if_then_else(node.condition, node.true_value, node.false_value)
        if kind in LOADS:
            return accesses.load(node)
        if kind == "BufferStore":
            return accesses.store(node)
        if intrinsic_name(node) == "address_of":
            return accesses.address(node)
        if kind == "Evaluate":
            if intrinsic_name(node.value) != "assume":
                return node
            broken = logged(UndefinedKind.ASSUMPTION, "", tir.const(1))
            return tir.IfThenElse(tir.Not(node.value.args[0]), tir.Evaluate(broken), None)
        return arithmetic.checked(node)

    present = {kind_of(node) for node in nodes}
    kinds = ["Select", "Call", "BufferStore", "Evaluate", *present.intersection(ARITHMETIC)]
    body = rewrite(function.body, [load_kind(), *kinds], change)
    checked = with_buffer_parameter(function.with_body(body), log)
    return (checked.with_attr(REPEATS_VARIABLES, 1), list(cells)) if cells else None


def empty_log(stray_values: tuple[float, int]) -> Array:
    """Return a log that makes failed checks give these values."""
    return np.array([*stray_values, *[np.nan] * (LOG_SIZE - _STRAY_VALUES)], np.float64)


def undefined_in(
    log: Array, cells: Sequence[UndefinedOperation], kernel: str
) -> list[UndefinedOperation]:
    """Return the operations that a log shows to have been undefined."""
    pairs = zip(cells, log[_STRAY_VALUES:LOG_CELLS], strict=False)
    return [replace(each, kernel=kernel, index=int(at)) for each, at in pairs if not np.isnan(at)]

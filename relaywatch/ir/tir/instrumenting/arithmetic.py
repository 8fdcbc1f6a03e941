"""Checks arithmetic on a kernel's data: casts, overflow, divisors, shifts and NaN."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relaywatch.data.execution import UndefinedKind
from relaywatch.ir.tir.instrumenting.log import (
    DataVariables,
    intrinsic_name,
    is_scalar_number,
    with_variables,
)
from relaywatch.ir.tir.nodes import dtype_of, kind_of, tir

_RING = ("Add", "Sub", "Mul")
_DIVISIONS = ("Div", "Mod", "FloorDiv", "FloorMod")
_SHIFTS = ("LShift", "RShift")
ARITHMETIC = (*_RING, *_DIVISIONS, *_SHIFTS, "Min", "Max", "Cast")


class ArithmeticChecks:
    """Replaces each operation that may be undefined by one that tests its operands first."""

    def __init__(
        self,
        data: DataVariables,
        log: Any,
        logged: Callable[[UndefinedKind, str, Any], Any],
        is_strict: bool,
    ) -> None:
        self._data, self._log, self._logged, self._is_strict = data, log, logged, is_strict

    def checked(self, node: Any) -> Any:
        """Return the node with its check, or as it is if it needs none."""
        kind, name = kind_of(node), intrinsic_name(node)
        if not is_scalar_number(node):
            return node
        dtype = dtype_of(node)
        if kind == "Cast":
            if "float" in dtype or "float" not in dtype_of(node.value):
                return node
            return self._guarded(node, UndefinedKind.CAST, [node.value], _misses_type)
        if kind in _SHIFTS or name in ("shift_left", "shift_right"):
            operands = list(node.args) if name else [node.a, node.b]
            return self._guarded(node, UndefinedKind.SHIFT, operands, _shifts_too_far, 1)
        if kind in _DIVISIONS and (self._is_strict or "int" in dtype):
            return self._guarded(node, UndefinedKind.DIVISOR, [node.a, node.b], _cannot_divide, 1)
        if kind in ("Min", "Max") and self._is_strict and "float" in dtype:
            return self._guarded(node, UndefinedKind.NAN, [node.a, node.b], _has_nan)
        # TVM's code generators let narrower integers wrap, but its operators do not promise that.
        is_signed = dtype in ("int32", "int64") or (self._is_strict and dtype.startswith("int"))
        if kind in _RING and is_signed:
            return self._guarded(node, UndefinedKind.OVERFLOW, [node.a, node.b], _overflows)
        return node

    def _guarded(
        self,
        node: Any,
        kind: UndefinedKind,
        operands: Sequence[Any],
        fails: Callable[..., Any],
        first_tested: int = 0,
    ) -> Any:
        if not any(map(self._data.sources, operands[first_tested:])):
            return node

        def body(*variables: Any) -> Any:
            stray = self._stray(dtype_of(node), self._logged(kind, dtype_of(node), tir.const(1)))
            return tir.if_then_else(fails(node, *variables), stray, _remade(node, variables))

        return with_variables(self._log, operands, body)

    def _stray(self, dtype: str, zero: Any) -> Any:
        """An integer is its type's highest, its lowest or 1, as the float is +, - or NaN."""
        value = self._log[0] + zero
        if "float" in dtype:
            return tir.Cast(dtype, value)
        rest = tir.if_then_else(self._log[0] < 0, tir.min_value(dtype), tir.const(1, dtype))
        return tir.if_then_else(value > 0, tir.max_value(dtype), rest)


def _remade(node: Any, operands: Sequence[Any]) -> Any:
    if kind_of(node) == "Cast":
        return tir.Cast(dtype_of(node), *operands)
    if name := intrinsic_name(node):
        return getattr(tir, name)(*operands)
    return type(node)(*operands)


def _wide(value: Any) -> Any:
    return tir.const(value, "float64") if isinstance(value, float) else tir.Cast("float64", value)


def _is_outside(value: Any, dtype: str) -> Any:
    """float64 rounds the limits of 64 bits, so the last few values count as outside."""
    limits = np.iinfo(dtype)
    return tir.Not(tir.all(value > _wide(limits.min - 1.0), value < _wide(limits.max + 1.0)))


def _misses_type(cast: Any, value: Any) -> Any:
    return _is_outside(_wide(value), dtype_of(cast))


def _overflows(node: Any, a: Any, b: Any) -> Any:
    return _is_outside(type(node)(_wide(a), _wide(b)), dtype_of(node))


def _shifts_too_far(node: Any, _: Any, count: Any) -> Any:
    return tir.any(_wide(count) < 0, _wide(count) >= np.iinfo(dtype_of(node)).bits)


def _cannot_divide(node: Any, a: Any, b: Any) -> Any:
    dtype = dtype_of(node)
    is_zero = tir.EQ(b, tir.const(0, dtype))
    if not dtype.startswith("int"):
        return is_zero
    overflows = tir.all(tir.EQ(a, tir.min_value(dtype)), tir.EQ(b, tir.const(-1, dtype)))
    return tir.any(is_zero, overflows)


def _has_nan(_: Any, a: Any, b: Any) -> Any:
    return tir.any(tir.isnan(a), tir.isnan(b))

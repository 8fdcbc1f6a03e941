"""Applies an operation to all the members of a batch.

`arithmetic.py` and `intrinsics.py` say what each operation means. The NumPy versions here give the
same results, and return None if any operand is unusual, so that each is then computed by itself.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from . import arithmetic, intrinsics
from .arithmetic import Operation
from .batch import PartlyUndefined, parts_of, spread
from .dtypes import Scalar, array_rounder, parse
from .errors import UndefinedValue

if TYPE_CHECKING:
    from .machine import Machine

_Array = np.ndarray
_OPERATIONS_PER_STORE = 8
_SMALLEST_INEXACT = 1 << 53


def for_batches(
    machine: Machine, operation: Operation, on_arrays: Operation | None, result: Scalar
) -> Operation:
    """Return the operation for values that may be arrays, or partly undefined."""
    dtype = result.array_type

    def apply(*values: Any) -> Any:
        kinds = [*map(type, values)]
        if PartlyUndefined in kinds:
            numbers, causes = zip(*map(parts_of, values), strict=True)
            worst = np.maximum.reduce([each for each in causes if each is not None])
        elif _Array in kinds:
            numbers, worst = values, None
        else:
            return operation(*values)
        found = None if on_arrays is None else on_arrays(*numbers)
        if found is None:
            return _one_by_one(machine, operation, numbers, worst, dtype)
        found = found.astype(dtype, copy=False)
        return found if worst is None else PartlyUndefined(found, worst, machine.causes)

    return apply


def operator(machine: Machine, kind: str, operand: Scalar) -> Operation:
    """Return a binary operator whose result has the type of its operands, for any values."""
    both = arithmetic.binary(kind, operand, machine.wide), binary(kind, operand, machine.wide)
    return for_batches(machine, *both, operand)


def comparison(machine: Machine, kind: str) -> Operation:
    """Return a comparison, for any values."""
    compare = arithmetic.COMPARISONS[kind]
    return for_batches(machine, compare, compare, parse("bool")[0])


def converter(machine: Machine, source: Scalar, target: Scalar) -> Operation:
    """Return a cast, for any values."""
    both = arithmetic.cast(source, target, machine.wide), cast(source, target, machine.wide)
    return for_batches(machine, *both, target)


def _one_by_one(
    machine: Machine, operation: Operation, values: Any, causes: Any, dtype: Any
) -> Any:
    size = max(len(value) for value in values if type(value) is _Array)
    machine.count_stores(size // _OPERATIONS_PER_STORE)
    causes = [0] * size if causes is None else causes.tolist()
    results, cause = [0] * size, 0
    columns = [spread(value, size, object).tolist() for value in values]
    for member, operands in enumerate(zip(*columns, strict=True)):
        try:
            results[member] = 0 if causes[member] else operation(*operands)
        except UndefinedValue as error:
            causes[member] = cause = cause or machine.causes.of_operation(str(error))
    return machine.causes.mark(np.array(results, dtype), np.array(causes))


def _magnitude(value: Any) -> int:
    """A bound on the absolute values of integers. It takes one pass if none is negative."""
    if type(value) is not _Array:
        return abs(int(value))
    bits = int(np.bitwise_or.reduce(value))
    return bits if bits >= 0 else max(-int(value.min()), int(value.max()))


def _has_nan(*values: Any) -> bool:
    return any(np.isnan(value).any() for value in values)


def _wrapper(scalar: Scalar) -> Operation:
    mask, lowest = (1 << scalar.bits) - 1, scalar.lowest
    return (lambda value: value) if scalar.bits == 64 else lambda v: (v - lowest & mask) + lowest


def binary(kind: str, operand: Scalar, wide: bool) -> Operation | None:
    """Return the NumPy version of `arithmetic.binary`, if there is one."""
    if kind in arithmetic.COMPARISONS:
        return arithmetic.COMPARISONS[kind]
    if operand.is_float:
        return _float_binary(kind, array_rounder(operand, wide))
    if operand.array_type is object:
        return None
    if kind in arithmetic.BITWISE:
        return arithmetic.BITWISE[kind]
    if kind in ("Min", "Max"):
        return np.minimum if kind == "Min" else np.maximum
    if operand.bits == 1:
        return None
    if kind in arithmetic.RING:
        return _ring(kind, operand)
    return _division(kind) if kind in arithmetic.DIVISIONS else _shift(kind, operand)


def _float_binary(kind: str, fit: Operation) -> Operation | None:
    if kind in ("Min", "Max"):
        compare = np.less if kind == "Min" else np.greater
        return lambda a, b: None if _has_nan(a, b) else np.where(compare(a, b), a, b)
    apply: Operation | None = np.divide if kind == "Div" else arithmetic.RING.get(kind)
    return apply and (lambda a, b: fit(apply(a, b)))


def _ring(kind: str, scalar: Scalar) -> Operation:
    apply, highest = arithmetic.RING[kind], scalar.highest
    if scalar.bits == 64:
        bound = arithmetic.RING["Mul" if kind == "Mul" else "Add"]
        return lambda a, b: apply(a, b) if bound(_magnitude(a), _magnitude(b)) <= highest else None
    if scalar.name == "int32":
        return lambda a, b: exact if _magnitude(exact := apply(a, b)) <= highest else None
    wrap = _wrapper(scalar)
    return lambda a, b: wrap(apply(a, b))


def _division(kind: str) -> Operation:
    operations: dict[str, Operation] = {
        "Div": lambda a, b: (a - np.fmod(a, b)) // b,
        "Mod": np.fmod,
        "FloorDiv": np.floor_divide,
        "FloorMod": lambda a, b: a - a // b * b,  # NumPy divides faster than it takes a remainder
    }
    apply = operations[kind]
    return lambda a, b: apply(a, b) if (b.min() if type(b) is _Array else b) > 0 else None


def _shift(kind: str, scalar: Scalar) -> Operation:
    wrap = _wrapper(scalar)

    def shift(value: Any, count: Any) -> Any:
        if not 0 <= (np.bitwise_or.reduce(count) if type(count) is _Array else count) < scalar.bits:
            return None
        return wrap(value << count) if kind == "LShift" else value >> count

    return shift


def cast(source: Scalar, target: Scalar, wide: bool) -> Operation | None:
    """Return the NumPy version of `arithmetic.cast`, if there is one."""
    if object in (source.array_type, target.array_type):
        return None
    if target.bits == 1:
        return lambda value: None if _has_nan(value) else value != 0
    if target.is_float:
        fit = array_rounder(target, wide)
        if source.is_float or source.bits < 64:
            return lambda value: fit(value.astype(np.float64, copy=False))
        return lambda v: fit(v.astype(np.float64)) if _magnitude(v) < _SMALLEST_INEXACT else None
    if not source.is_float:
        wrap = _wrapper(target)
        return lambda value: wrap(value.astype(np.int64, copy=False))

    def truncate(value: Any) -> Any:
        whole = np.trunc(value)
        fits = target.lowest <= float(whole.min()) and float(whole.max()) <= target.highest
        return whole if fits else None

    return truncate


def reinterpret(source: Scalar, target: Scalar) -> Operation:
    """Return the NumPy version of `arithmetic.reinterpret`."""

    def same_bits(value: Any) -> Any:
        is_unusual = source.is_float and _has_nan(value)
        return None if is_unusual else value.astype(source.numpy).view(target.numpy)

    return same_bits


def invert(scalar: Scalar) -> Operation | None:
    """Return the NumPy version of a logical or bitwise `not`, if there is one."""
    wrap = _wrapper(scalar)
    if scalar.bits == 1:
        return np.logical_not
    return None if scalar.array_type is object else lambda value: wrap(~value)


def intrinsic(name: str, result: Scalar, wide: bool) -> Operation | None:
    """Return the NumPy version of `intrinsics.intrinsic`, if there is one."""
    if name in intrinsics.PREDICATES:
        predicate: Operation = getattr(np, name)
        return predicate
    if name in intrinsics.OPERATORS:
        return binary(intrinsics.OPERATORS[name], result, wide)
    if not result.is_float:
        return None
    fit = array_rounder(result, wide)
    if name in ("fma", "fmuladd") and result.bits > 8:
        return lambda a, b, c: fit(fit(np.asarray(a * b)) + c)
    function: Callable[..., Any] | None = intrinsics.ARRAY_FUNCTIONS.get(name)
    return function and (lambda *values: fit(function(*values)))

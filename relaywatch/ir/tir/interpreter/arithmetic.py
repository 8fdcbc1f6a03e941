"""Implements TIR's operators and casts on one lane. With `wide`, floats stay in float64."""

import math
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from .dtypes import Scalar, rounder
from .errors import DivisionByZero, NoOpinion, UndefinedValue

Operation = Callable[..., Any]

# IEEE comparisons: of these, only "not equal" is true of a NaN.
COMPARISONS: dict[str, Operation] = {
    "EQ": operator.eq,
    "NE": operator.ne,
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
}
BITWISE: dict[str, Operation] = {
    "And": operator.and_,
    "Or": operator.or_,
    "BitwiseAnd": operator.and_,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
}
RING: dict[str, Operation] = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul}
DIVISIONS = ("Div", "Mod", "FloorDiv", "FloorMod")
BINARY = (*COMPARISONS, *BITWISE, *RING, *DIVISIONS, "Min", "Max", "LShift", "RShift")


def binary(kind: str, operand: Scalar, wide: bool) -> Operation:
    """Return the function for the binary node class `kind`, on operands of this type."""
    if kind in COMPARISONS:
        return COMPARISONS[kind]
    if operand.is_float:
        return _float_binary(kind, rounder(operand, wide))
    if kind in BITWISE:
        return BITWISE[kind]
    if kind in DIVISIONS:
        return _integer_division(kind, operand)
    if kind in ("LShift", "RShift"):
        return _shift(kind, operand)
    if kind in ("Min", "Max"):
        return min if kind == "Min" else max
    apply, lowest, highest = RING[kind], operand.lowest, operand.highest

    def ring(a: int, b: int) -> int:
        exact: int = apply(a, b)
        return exact if lowest <= exact <= highest else overflowed(exact, operand)

    return ring


def overflowed(exact: int, scalar: Scalar) -> int:
    """Wrap an integer that is out of range. For int32 and int64, overflow is undefined."""
    if scalar.is_signed and scalar.bits >= 32:
        raise UndefinedValue(f"overflow of {scalar.name}")
    return scalar.wrap(exact)


def _truncating_divide(a: int, b: int) -> int:
    return a // b if (a < 0) == (b < 0) else -(-a // b)


def _integer_division(kind: str, scalar: Scalar) -> Operation:
    operations: dict[str, Callable[[int, int], int]] = {
        "Div": _truncating_divide,
        "Mod": lambda a, b: a - b * _truncating_divide(a, b),
        "FloorDiv": operator.floordiv,
        "FloorMod": operator.mod,
    }
    apply = operations[kind]

    def divide(a: int, b: int) -> int:
        if b == 0:
            raise DivisionByZero("integer division by zero")
        if b == -1 and a == scalar.lowest:
            raise NoOpinion(f"the lowest {scalar.name} is divided by -1")
        return apply(a, b)

    return divide


def _shift(kind: str, scalar: Scalar) -> Operation:
    def shift(value: int, count: int) -> int:
        if not 0 <= count < scalar.bits:
            raise UndefinedValue(f"shift of {scalar.name} by {count}")
        return scalar.wrap(value << count) if kind == "LShift" else value >> count

    return shift


def _float_divide(a: float, b: float) -> float:
    return a / b if b else float(np.divide(a, b))


def _unordered() -> NoReturn:
    # The result depends on the order of the operands, which TVM's simplifier is free to swap.
    raise UndefinedValue("min or max of NaN")


def _float_binary(kind: str, fit: Callable[[float], float]) -> Operation:
    # Rounding a float64 result again is exact for these operations on float32 and narrower.
    def floor_divide(a: float, b: float) -> float:
        return float(np.floor(fit(_float_divide(a, b))))

    operations: dict[str, Callable[[float, float], float]] = {
        "Add": lambda a, b: fit(a + b),
        "Sub": lambda a, b: fit(a - b),
        "Mul": lambda a, b: fit(a * b),
        "Div": lambda a, b: fit(_float_divide(a, b)),
        "Mod": lambda a, b: fit(float(np.fmod(a, b))),
        "FloorDiv": floor_divide,
        "FloorMod": lambda a, b: fit(a - fit(floor_divide(a, b) * b)),
        "Min": lambda a, b: a if a < b else b if a >= b else _unordered(),
        "Max": lambda a, b: a if a > b else b if a <= b else _unordered(),
    }
    if kind not in operations:
        raise NoOpinion(f"unsupported {kind} of floats")
    return operations[kind]


def cast(source: Scalar, target: Scalar, wide: bool) -> Operation:
    """Return the function that converts a value from one type to another."""
    if target.name == "bool":
        return _to_boolean
    if target.is_float:
        fit = rounder(target, wide)
        if source.is_float or source.bits < 64 or fit is float:
            return lambda value: fit(float(value))
        return lambda value: fit(_round_to_odd(value))
    if not source.is_float:
        widens = target.lowest <= source.lowest and source.highest <= target.highest
        return int if widens else target.wrap

    def truncate(value: float) -> int:
        if math.isfinite(value) and target.lowest <= int(value) <= target.highest:
            return int(value)
        raise UndefinedValue(f"cast of {value:g} to {target.name}")

    return truncate


def _to_boolean(value: float) -> bool:
    if value != value:
        raise UndefinedValue("cast of NaN to bool")  # False on TVM 0.16, true on 0.26.
    return value != 0


def _round_to_odd(value: int) -> float:
    """Return a float64 that rounds to any narrower float as the integer itself would."""
    excess = max(abs(value).bit_length() - 53, 0)
    kept = value >> excess
    return float((kept | (kept << excess != value)) << excess)


def reinterpret(source: Scalar, target: Scalar, wide: bool) -> Operation:
    """Return the function that reads a value's bits as another type of the same width."""
    if source is target:
        return lambda value: value
    if source.bits != target.bits:
        raise NoOpinion(f"unsupported reinterpret of {source.name} as {target.name}")
    if not (source.is_float or target.is_float):
        return target.wrap
    if wide:
        raise NoOpinion("the kernel reinterprets the bits of a float")
    written = np.zeros(1, source.numpy)
    read, convert = written.view(target.numpy), float if target.is_float else int

    def same_bits(value: float) -> Any:
        if value != value:
            raise UndefinedValue("the bits of a NaN are read")  # Its sign and payload vary.
        written[0] = value
        return convert(read[0])

    return same_bits

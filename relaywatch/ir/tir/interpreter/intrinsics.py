"""Implements TIR's pure intrinsics, and their LLVM and C equivalents, on one lane."""

import math
from collections.abc import Sequence

import numpy as np

from . import arithmetic
from .arithmetic import Operation
from .dtypes import Scalar, rounder
from .errors import NoOpinion, UndefinedValue


def _round_half_away(value: float) -> float:
    fraction, whole = math.modf(value)
    return whole + math.copysign(1, value) if abs(fraction) >= 0.5 else whole


def _round_either_way(value: float) -> float:
    nearest = float(np.rint(value))
    if value == value and nearest != _round_half_away(value):
        raise UndefinedValue("round of a tie")
    return nearest


def _copysign(magnitude: float, sign: float) -> float:
    if sign != sign:
        raise UndefinedValue("the sign of a NaN is read")
    return math.copysign(magnitude, sign)


# NumPy's functions return NaN or infinity where those of `math` raise.
_SPELLED_ALIKE = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt", "hypot", "fmod"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "floor", "ceil", "trunc", "fabs", "rint"),
)
_INVERSES = ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
ARRAY_FUNCTIONS: dict[str, Operation] = {
    **{name: getattr(np, name) for name in _SPELLED_ALIKE},
    **{f"a{name}": getattr(np, f"arc{name}") for name in _INVERSES},
    "erf": np.vectorize(math.erf, [np.float64]),
    "exp10": lambda x: np.power(10.0, x),
    "nearbyint": np.rint,
    "pow": np.power,
    "roundeven": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}
FLOAT_FUNCTIONS: dict[str, Operation] = {
    **ARRAY_FUNCTIONS,
    "copysign": _copysign,
    "erf": math.erf,
    "round": _round_half_away,
    "round_either_way": _round_either_way,
}
PREDICATES: dict[str, Operation] = {
    "isnan": math.isnan,
    "isinf": math.isinf,
    "isfinite": math.isfinite,
}
# Calls before TVM 0.27, and nodes since.
OPERATORS = {
    "bitwise_and": "BitwiseAnd",
    "bitwise_or": "BitwiseOr",
    "bitwise_xor": "BitwiseXor",
    "shift_left": "LShift",
    "shift_right": "RShift",
}


def intrinsic(name: str, operands: Sequence[Scalar], result: Scalar, wide: bool) -> Operation:
    """Return the function for an intrinsic. Raises `NoOpinion` if it is not supported."""
    if name in PREDICATES:
        return PREDICATES[name]
    if name in OPERATORS:
        return arithmetic.binary(OPERATORS[name], result, wide)
    if operands and result.is_float:
        return _float_intrinsic(name, operands, result, wide)
    if operands and not any(operand.is_float for operand in operands):
        return _integer_intrinsic(name, operands[0])
    raise NoOpinion(f"unsupported call to {name}")


def _float_intrinsic(
    name: str, operands: Sequence[Scalar], result: Scalar, wide: bool
) -> Operation:
    fit = rounder(result, wide)
    if name in ("fma", "fmuladd"):
        # Fusing is optional. Unfused, it equals the expression that LowerIntrin made it from.
        return lambda a, b, c: fit(fit(a * b) + c)
    if name == "nextafter" and not wide and result.bits >= 32:
        typed = result.numpy.type
        return lambda a, b: float(np.nextafter(typed(a), typed(b)))
    if name not in FLOAT_FUNCTIONS or not all(operand.is_float for operand in operands):
        raise NoOpinion(f"unsupported call to {name}")
    function = FLOAT_FUNCTIONS[name]
    return lambda *values: fit(float(function(*values)))


def _integer_intrinsic(name: str, operand: Scalar) -> Operation:
    mask = (1 << operand.bits) - 1

    def leading_zeros(value: int, zero_is_undefined: int = 1) -> int:
        if value == 0 and zero_is_undefined:
            raise UndefinedValue("count of the leading zeros of 0")
        return operand.bits - (value & mask).bit_length()

    operations: dict[str, Operation] = {
        "bitwise_not": lambda value: operand.wrap(~int(value)),
        "clz": leading_zeros,
        "ctlz": leading_zeros,
        "ctpop": lambda value: (value & mask).bit_count(),
        "large_uint_imm": lambda low, high: high << 32 | low,
        "popcount": lambda value: (value & mask).bit_count(),
        "q_multiply_shift": _q_multiply_shift,
        "q_multiply_shift_per_axis": _fixed_point_multiply,
    }
    if name not in operations:
        raise NoOpinion(f"unsupported call to {name}")
    return operations[name]


def _q_multiply_shift(x: int, y: int, q: int, shift: int) -> int:
    # TVM multiplies by a power of two in int32, and takes q to be 31.
    if y == 1 << 30 and (q != 31 or (shift < 1 and x + (1 << min(-shift, 32)) >= 1 << 31)):
        raise UndefinedValue("overflow in a fixed-point multiplication")
    return _fixed_point_multiply(x, y, max(shift, 0), max(-shift, 0), q, shift > 0)


def _fixed_point_multiply(x: int, y: int, left: int, right: int, q: int, shifts_left: int) -> int:
    left, right = left if shifts_left else 0, right + q
    if 0 <= left < 32 and 0 < right < 64:
        product = (x << left) * y + (1 << (right - 1))
        if abs(product) < 1 << 63 and -(1 << 31) <= product >> right < 1 << 31:
            return product >> right
    raise UndefinedValue("overflow in a fixed-point multiplication")

"""Unary and binary operators, with NumPy's broadcasting."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from relaywatch.definitions.open_results import (
    OVERFLOW,
    arithmetic,
    has_floats,
    is_near_integer,
    leave_open,
    require_floats,
    unless_overflowed,
)
from relaywatch.definitions.registry import Values, define, require

_ZERO_DIVISOR = "An integer divided by zero; signed overflow"
_NEAR_MULTIPLE = f"{_ZERO_DIVISOR}; a float within rounding of a multiple of the divisor"


def _erf(x: Values) -> Values:
    from scipy import special

    return special.erf(x)


def sigmoid(x: Values) -> Values:
    """Return `1 / (1 + exp(-x))`, without overflow."""
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def _tensors(*operands: Values) -> list[Values]:
    """Return the operands as arrays. A number takes the type of the tensor beside it."""
    dtype = next((each.dtype for each in operands if isinstance(each, np.ndarray)), None)
    return [each if isinstance(each, np.ndarray) else np.asarray(each, dtype) for each in operands]


def _on_floats(function: Callable[..., Values]) -> Callable[..., Values]:
    def apply(*operands: Values) -> Values:
        tensors = _tensors(*operands)
        require_floats(*tensors)
        return function(*tensors)

    return apply


def _on_any(function: Callable[..., Values]) -> Callable[..., Values]:
    return lambda *operands: function(*_tensors(*operands))


def _with_overflow(function: Callable[..., Values]) -> Callable[..., Values]:
    return lambda *operands: arithmetic(function, *_tensors(*operands))


def _to_whole(function: Callable[..., Values]) -> Callable[..., Values]:
    return lambda x: function(x) if has_floats(x) else x


_FLOAT_FUNCTIONS: dict[str, Callable[..., Values]] = {
    **{name: getattr(np, name) for name in ("cos", "cosh", "sin", "sinh", "tan", "tanh")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("cos", "sin", "tan", "tan2")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("cosh", "sinh", "tanh")},
    "erf": _erf,
    "exp": np.exp,
    "log": np.log,
    "log_add_exp": np.logaddexp,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": sigmoid,
    "sqrt": np.sqrt,
}
_AS_IN_NUMPY = (
    *("equal", "not_equal", "greater", "greater_equal", "less", "less_equal"),
    *("logical_and", "logical_or", "logical_xor", "logical_not"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not"),
    *("isfinite", "isinf", "isnan", "maximum", "minimum", "sign"),
)
for _name, _function in _FLOAT_FUNCTIONS.items():
    define(f"relax.{_name}")(_on_floats(_function))
for _name in _AS_IN_NUMPY:
    define(f"relax.{_name}")(_on_any(getattr(np, _name)))
for _name in ("add", "subtract", "multiply", "negative", "square"):
    define(f"relax.{_name}", leaves_open=OVERFLOW)(_with_overflow(getattr(np, _name)))
for _name in ("ceil", "floor", "trunc"):
    define(f"relax.{_name}")(_to_whole(getattr(np, _name)))
define("relax.ewise_fma", leaves_open=OVERFLOW)(_with_overflow(lambda a, b, c: a * b + c))


@define("relax.abs", leaves_open=OVERFLOW)
def absolute(x: Values) -> Values:
    """Return the magnitude."""
    return arithmetic(np.abs, x) if x.dtype.kind == "i" else np.abs(x)


@define("relax.round", leaves_open="Exact halves", only_ties=True)
def nearest(x: Values) -> Values:
    """Return the nearest integer."""
    return leave_open(np.rint(x), np.abs(x - np.trunc(x)) == 0.5) if has_floats(x) else x


@define("relax.clip", leaves_open="A minimum above the maximum; a bound that is not of the type")
def clip(x: Values, low: float, high: float) -> Values:
    """Return `x` limited to a range."""
    require(low <= high, "a minimum above the maximum")
    if has_floats(x):
        return np.clip(x, x.dtype.type(low), x.dtype.type(high))
    limits = np.iinfo(x.dtype)
    require(
        all(limits.min <= bound <= limits.max and bound == int(bound) for bound in (low, high)),
        f"bounds that are not {x.dtype} values",
    )
    return np.clip(x, x.dtype.type(low), x.dtype.type(high))


@define("relax.where")
def where(condition: Values, chosen: Values, other: Values) -> Values:
    """Return `chosen` where the condition holds, and `other` elsewhere."""
    return np.where(condition, chosen, other)


def _divided(function: Callable[[Values, Values], Values], a: Values, b: Values) -> Values:
    require(a.dtype.kind in "iu", "booleans")
    is_open = b == 0
    if a.dtype.kind == "i":
        is_open = is_open | ((a == np.iinfo(a.dtype).min) & (b == -1))
    return leave_open(function(a, np.where(is_open, b.dtype.type(1), b)), is_open)


def _unless_near_a_multiple(values: Values, a: Values, b: Values, resolution: float) -> Values:
    quotient = a / b
    is_near = is_near_integer(quotient, resolution) & (np.fmod(a, b) != 0)
    # A quotient that underflows is within rounding of zero.
    is_tiny = (np.abs(quotient) < resolution**2) & (a != 0) & (np.signbit(a) != np.signbit(b))
    return leave_open(values, is_near | is_tiny | ~np.isfinite(b))


@define("relax.divide", leaves_open=_ZERO_DIVISOR)
def divide(a: Values, b: Values) -> Values:
    """Return the quotient. That of integers is rounded towards zero, as in ONNX."""
    a, b = _tensors(a, b)
    return a / b if has_floats(a) else _divided(lambda a, b: (a - np.fmod(a, b)) // b, a, b)


@define("relax.mod", leaves_open=_ZERO_DIVISOR)
def mod(a: Values, b: Values) -> Values:
    """Return the remainder with the sign of the dividend."""
    a, b = _tensors(a, b)
    return np.fmod(a, b) if has_floats(a) else _divided(np.fmod, a, b)


@define("relax.floor_divide", leaves_open=_NEAR_MULTIPLE)
def floor_divide(a: Values, b: Values, *, resolution: float) -> Values:
    """Return the quotient, rounded down."""
    a, b = _tensors(a, b)
    if has_floats(a):
        return _unless_near_a_multiple(np.floor(a / b), a, b, resolution)
    return _divided(np.floor_divide, a, b)


@define("relax.floor_mod", leaves_open=_NEAR_MULTIPLE)
def floor_mod(a: Values, b: Values, *, resolution: float) -> Values:
    """Return the remainder with the sign of the divisor."""
    a, b = _tensors(a, b)
    if has_floats(a):
        # Unlike `np.mod`, which is exact, this shows how much rounding the formula allows.
        return _unless_near_a_multiple(a - np.floor(a / b) * b, a, b, resolution)
    return _divided(np.mod, a, b)


@define("relax.power", leaves_open="A negative power of an integer; signed overflow")
def power(base: Values, exponent: Values) -> Values:
    """Return `base` to the power of `exponent`."""
    base, exponent = _tensors(base, exponent)
    if has_floats(base):
        return np.power(base, exponent)
    return leave_open(arithmetic(np.power, base, np.maximum(exponent, 0)), exponent < 0)


def _is_bad_shift(x: Values, count: Values) -> Values:
    return (count < 0) | (count >= 8 * x.itemsize)


@define("relax.left_shift", leaves_open="A count outside the type's width; signed overflow")
def left_shift(x: Values, count: Values) -> Values:
    """Return the bits moved up."""
    x, count = _tensors(x, count)
    shifted = np.asarray(np.left_shift(x, count)).astype(x.dtype)
    estimate = x * np.exp2(count.astype(np.float64))
    return leave_open(unless_overflowed(shifted, estimate), _is_bad_shift(x, count))


@define("relax.right_shift", leaves_open="A count outside the type's width")
def right_shift(x: Values, count: Values) -> Values:
    """Return the bits moved down, with the sign kept."""
    x, count = _tensors(x, count)
    return leave_open(np.right_shift(x, count), _is_bad_shift(x, count))

"""Relay's elementwise operators, casts, matrix products, reductions and sorting."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from relaywatch.definitions import (  # noqa: F401 (they define the Relax operators)
    activations,
    casts,
    elementwise,
    linear_algebra,
    reductions,
    sorting,
)
from relaywatch.definitions.layouts import along, positive_axes
from relaywatch.definitions.open_results import has_floats, leave_open, require_floats
from relaywatch.definitions.registry import Ints, Values, define, require
from relaywatch.definitions.relay.aliases import define_like, like, relax

_AS_IN_RELAX = (
    *("abs", "negative", "sign", "ceil", "floor", "trunc", "round", "isfinite", "isinf", "isnan"),
    *("exp", "log", "sqrt", "rsqrt", "erf", "sigmoid", "sin", "cos", "tan", "sinh", "cosh", "tanh"),
    *("asin", "acos", "atan", "asinh", "acosh", "atanh", "maximum", "minimum", "where"),
    *("add", "subtract", "multiply", "divide", "mod", "floor_divide", "floor_mod", "power"),
    *("equal", "not_equal", "greater", "greater_equal", "less", "less_equal"),
    *("logical_and", "logical_or", "logical_xor", "logical_not", "left_shift", "right_shift"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not", "cumsum", "cumprod"),
    *("nn.relu", "nn.prelu", "nn.softmax", "nn.log_softmax"),
)
for _name in _AS_IN_RELAX:
    define_like(_name, _name)
define_like("nn.leakyrelu", "nn.leaky_relu")
define_like("astype", "cast")
define_like("mod", "trunc_mod")
define("log2")(lambda x: relax("log")(x) / math.log(2))
define("log10")(lambda x: relax("log")(x) / math.log(10))


@like("astype", "cast_like")
def _cast_like(x: Values, other: Values, *, working: str) -> Values:
    return casts.cast(x, dtype=other.dtype.name, working=working)


@like("clip", "clip")
def _clip(x: Values, *, a_min: float, a_max: float) -> Values:
    return elementwise.clip(x, a_min, a_max)


@like("add", "nn.bias_add")
def _bias_add(x: Values, bias: Values, *, axis: int) -> Values:
    return relax("add")(x, along(bias, (axis,), x.ndim))


@like("matmul", "nn.matmul", "nn.batch_matmul")
def matmul(
    a: Values,
    b: Values,
    *,
    transpose_a: bool,
    transpose_b: bool,
    out_dtype: str,
    units: object = None,
    working: str,
) -> Values:
    """Return the matrix product, of operands that may be transposed first."""
    a, b = a.swapaxes(-1, -2) if transpose_a else a, b.swapaxes(-1, -2) if transpose_b else b
    return linear_algebra.matmul(a, b, out_dtype=out_dtype or None, working=working)


@like("matmul", "nn.dense")
def dense(x: Values, weight: Values, *, units: object, out_dtype: str, working: str) -> Values:
    """Return `x` times the transposed weight."""
    require(weight.ndim == 2, "a weight that is not a matrix")
    return linear_algebra.matmul(x, weight.T, out_dtype=out_dtype or None, working=working)


@like("einsum", "einsum")
def _einsum(operands: tuple[Values, ...], *, equation: str) -> Values:
    return linear_algebra.einsum(operands, subscripts=equation)


def _reduced_axes(x: Values, axis: Ints | None, exclude: bool) -> tuple[int, ...]:
    if axis is None:
        require(not exclude, "exclude without axes")
        return tuple(range(x.ndim))
    require(axis, "an empty list of axes")
    named = positive_axes(axis, x.ndim)
    return tuple(each for each in range(x.ndim) if (each in named) != bool(exclude))


def _reduce(
    function: Callable[..., Values], x: Values, *, axis: Ints | None, keepdims: bool, exclude: bool
) -> Values:
    return function(x, axis=_reduced_axes(x, axis, exclude), keepdims=bool(keepdims))


for _name in ("sum", "prod", "max", "min", "mean"):
    define_like(_name, _name, function=partial(_reduce, relax(_name)))
define("all")(partial(_reduce, np.all))
define("any")(partial(_reduce, np.any))


@define("variance")
def _variance(
    x: Values, mean: Values, *, axis: Ints | None, keepdims: bool, exclude: bool, unbiased: bool
) -> Values:
    require_floats(x)
    axes = _reduced_axes(x, axis, exclude)
    kept = tuple(1 if each in axes else size for each, size in enumerate(x.shape))
    require(mean.shape == kept, "a mean without the reduced axes")
    count = math.prod(x.shape[each] for each in axes) - bool(unbiased)
    require(count > 0, "too few elements")
    return np.square(x - mean).sum(axes, keepdims=bool(keepdims)) / count


def _position(
    find: Callable[..., Values],
    x: Values,
    *,
    axis: Ints | None,
    keepdims: bool,
    exclude: bool,
    select_last_index: bool,
) -> Values:
    axes = _reduced_axes(x, axis, exclude)
    require(len(axes) == 1, "several axes, or none")
    found = find(np.flip(x, axes) if select_last_index else x, axes[0], keepdims=bool(keepdims))
    found = x.shape[axes[0]] - 1 - found if select_last_index else found
    is_open = has_floats(x) and ~np.isfinite(x).all(axes, keepdims=bool(keepdims))
    return leave_open(np.asarray(found, np.int32), is_open)


_NOT_FINITE = "Several axes; a row that has NaN or an infinity"
define("argmax", leaves_open=_NOT_FINITE)(partial(_position, np.argmax))
define("argmin", leaves_open=_NOT_FINITE)(partial(_position, np.argmin))


@like("sort", "sort")
def _sort(x: Values, *, axis: int, is_ascend: bool, dtype: str = "") -> Values:
    return sorting.sort(x, axis=axis, descending=not is_ascend)


@like("argsort", "argsort")
def _argsort(x: Values, *, axis: int, is_ascend: bool, dtype: str) -> Values:
    return sorting.argsort(x, axis=axis, descending=not is_ascend, dtype=dtype)


@like("topk", "topk")
def _topk(x: Values, *, k: int, axis: int, ret_type: str, is_ascend: bool, dtype: str) -> Values:
    return sorting.topk(x, k=k, axis=axis, ret_type=ret_type, largest=not is_ascend, dtype=dtype)

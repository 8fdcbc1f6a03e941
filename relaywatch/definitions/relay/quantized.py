"""Relay's `qnn` operators. A quantized tensor stands for `scale * (values - zero_point)`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from relaywatch.data.dtypes import epsilon
from relaywatch.definitions import casts
from relaywatch.definitions.casts import per_channel
from relaywatch.definitions.layouts import to_plain
from relaywatch.definitions.open_results import OVERFLOW, ROUNDINGS, leave_open
from relaywatch.definitions.registry import Values, define, require, require_one_of
from relaywatch.definitions.relay import arithmetic, layers
from relaywatch.definitions.relay.aliases import define_like, like, relax

_NEAR_A_TIE = (
    "A result that a fixed-point or float32 multiplier, or rounding twice, moves past a half"
)
_FLOAT32 = ROUNDINGS * epsilon("float32")
_LARGEST_FIXED_POINT = 2**30

define_like("quantize", "qnn.quantize")


@like("dequantize", "qnn.dequantize")
def _dequantize(*tensors: Values, axis: int, out_dtype: str = "float32", working: str) -> Values:
    return casts.dequantize(*tensors, axis=axis, out_dtype=out_dtype, working=working)


def _centered(x: Values, zero_point: Values, axis: int = -1) -> Values:
    return x.astype(np.int64) - per_channel(zero_point, axis, x)


def _ratio(scale: Values, output_scale: Values) -> Values:
    return np.asarray(scale, np.float64) / np.asarray(output_scale, np.float64)


def _is_near_a_tie(steps: Values, multiplier: Values, zero_point: Values) -> Values:
    """Return where a multiplication by `multiplier`, which gave `steps`, may round either way."""
    # One in fixed point may round to the multiplier's leading bit first, and to a step after.
    twice = np.where(np.abs(multiplier) < 0.5, np.minimum(np.abs(multiplier), 0.25), 0)
    slack = twice + _FLOAT32 * (np.abs(steps) + np.abs(zero_point) + 1)
    is_clear = np.abs(steps - np.floor(steps) - 0.5) > slack
    return ~(is_clear & (np.abs(steps) < _LARGEST_FIXED_POINT))


def _stored(steps: Values, zero_point: Values, dtype: str, is_open: Values) -> Values:
    """Return real numbers of steps as quantized values, which are clamped to their type."""
    limits = np.iinfo(dtype)
    whole = np.rint(np.nan_to_num(steps)) + zero_point
    return leave_open(np.clip(whole, limits.min, limits.max).astype(dtype), is_open)


@define("qnn.requantize", leaves_open=_NEAR_A_TIE)
def _requantize(
    x: Values,
    scale: Values,
    zero_point: Values,
    output_scale: Values,
    output_zero_point: Values,
    *,
    axis: int,
    rounding: str,
    compute_dtype: str = "None",
    out_dtype: str,
) -> Values:
    require_one_of("rounding", rounding, "None", "UPWARD", "TONEAREST")
    require_one_of("compute_dtype", compute_dtype, "None", "int64", "float32", "float64")
    multiplier = _ratio(per_channel(scale, axis, x), output_scale.reshape(()))
    steps, offset = _centered(x, zero_point, axis) * multiplier, output_zero_point.reshape(())
    moved = np.abs(offset) + np.abs(per_channel(zero_point, axis, x) * multiplier)
    return _stored(steps, offset, out_dtype, _is_near_a_tie(steps, multiplier, moved))


@define("qnn.concatenate", leaves_open=_NEAR_A_TIE)
def _concatenate(
    tensors: tuple[Values, ...],
    scales: tuple[Values, ...],
    zero_points: tuple[Values, ...],
    *output: Values,
    axis: int,
) -> Values:
    require(all(each.size == 1 for each in (*scales, *zero_points)), "a scale for each channel")
    parts = [
        _requantize(x, scale, zero_point, *output, axis=-1, rounding="None", out_dtype=x.dtype.name)
        for x, scale, zero_point in zip(tensors, scales, zero_points, strict=True)
    ]
    join: Values = np.ma.concatenate
    return join(parts, axis)


def _sum(sign: int, a: Values, b: Values, *rest: Values, lhs_axis: int, rhs_axis: int) -> Values:
    a_scale, a_zero, b_scale, b_zero, scale, zero_point = rest
    offset = zero_point.reshape(())
    terms: list[Values] = []
    is_open: Values = False
    for x, own, zero, axis in ((a, a_scale, a_zero, lhs_axis), (b, b_scale, b_zero, rhs_axis)):
        multiplier = _ratio(per_channel(own, axis, x), scale.reshape(()))
        terms.append(_centered(x, zero, axis) * multiplier)
        is_open = is_open | _is_near_a_tie(terms[-1], multiplier, offset)
    steps = terms[0] + sign * terms[1]
    # Nothing says whether the operands are rounded to the output's scale before they are added.
    is_open = is_open | (np.rint(steps) != np.rint(terms[0]) + sign * np.rint(terms[1]))
    return _stored(steps, offset, a.dtype.name, is_open | _is_near_a_tie(steps, 1, offset))


_EACH_ROUNDED = f"{_NEAR_A_TIE}, or that changes if each operand is rounded first"
define("qnn.add", leaves_open=_EACH_ROUNDED)(partial(_sum, 1))
define("qnn.subtract", leaves_open=_EACH_ROUNDED)(partial(_sum, -1))


@define("qnn.mul", leaves_open=_NEAR_A_TIE)
def _product(a: Values, b: Values, *rest: Values, lhs_axis: int, rhs_axis: int) -> Values:
    a_scale, a_zero, b_scale, b_zero, scale, zero_point = rest
    scales = _ratio(per_channel(a_scale, lhs_axis, a), scale.reshape(()))
    multiplier, offset = scales * per_channel(b_scale, rhs_axis, b), zero_point.reshape(())
    product = _centered(a, a_zero, lhs_axis) * _centered(b, b_zero, rhs_axis)
    steps = product * multiplier
    is_open = _is_near_a_tie(steps, multiplier, offset) | (np.abs(product) >= 2**31)
    return _stored(steps, offset, a.dtype.name, is_open)


def _through_floats(function: Callable[[Values], Values], x: Values, *rest: Values) -> Values:
    scale, zero_point, output_scale, offset = (each.reshape(()) for each in rest)
    steps = _ratio(function(_centered(x, zero_point) * np.float64(scale)), output_scale)
    # The function's argument is rounded too, and `exp` amplifies that.
    is_open = _is_near_a_tie(steps, 1, np.abs(offset) + 16 * np.abs(steps))
    return _stored(steps, offset, x.dtype.name, is_open)


for _name in ("abs", "erf", "exp", "log", "rsqrt", "sigmoid", "sqrt", "tanh"):
    define(f"qnn.{_name}", leaves_open="A result within rounding of a half, or not finite")(
        partial(_through_floats, relax(_name))
    )


@define("qnn.conv2d", leaves_open=OVERFLOW)
def _conv2d(
    data: Values,
    weight: Values,
    data_zero: Values,
    weight_zero: Values,
    *scales: Values,
    kernel_layout: str,
    working: str,
    **attributes: Any,
) -> Values:
    layout = attributes["data_layout"]
    require(attributes["out_dtype"], "no out_dtype")
    inputs = to_plain(data, layout, "NCHW").shape[1]
    weight = layers.plain_weight(weight, kernel_layout, attributes["groups"], inputs)
    data, weight = _centered(data, data_zero, layout.index("C")), _centered(weight, weight_zero, 0)
    return layers.conv(data, weight, kernel_layout="OIHW", working=working, **attributes)


@define("qnn.dense", leaves_open=OVERFLOW)
def _dense(
    x: Values,
    weight: Values,
    zero_point: Values,
    weight_zero: Values,
    *scales: Values,
    units: object,
    out_dtype: str,
    working: str,
) -> Values:
    require(out_dtype, "no out_dtype")
    x, weight = _centered(x, zero_point.reshape(())), _centered(weight, weight_zero, 0)
    return arithmetic.dense(x, weight, units=units, out_dtype=out_dtype, working=working)


@define("qnn.batch_matmul", leaves_open=OVERFLOW)
def _batch_matmul(
    a: Values,
    b: Values,
    a_zero: Values,
    b_zero: Values,
    *scales: Values,
    working: str,
    **attributes: Any,
) -> Values:
    require(attributes["out_dtype"], "no out_dtype")
    a, b = _centered(a, a_zero.reshape(())), _centered(b, b_zero.reshape(()))
    return arithmetic.matmul(a, b, working=working, **attributes)

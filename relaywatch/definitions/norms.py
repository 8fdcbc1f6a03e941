"""Batch, layer, group, instance and RMS normalization."""

from __future__ import annotations

import numpy as np

from relaywatch.definitions.layouts import along, positive_axes
from relaywatch.definitions.open_results import leave_open, require_floats
from relaywatch.definitions.reductions import mean, variance
from relaywatch.definitions.registry import Ints, Values, define, require

_ORDER = "Axes that are out of order"


def standardized(x: Values, axes: Ints, epsilon: float) -> Values:
    """Return `x` with a mean of 0 and a variance of 1 over `axes`."""
    require_floats(x)
    centered = x - mean(x, axis=axes, keepdims=True)
    return centered / np.sqrt(mean(np.square(centered), axis=axes, keepdims=True) + epsilon)


def _affine(
    x: Values, gamma: Values, beta: Values, axes: Ints, center: bool, scale: bool
) -> Values:
    if scale:
        x *= along(gamma, axes, x.ndim)
    if center:
        x += along(beta, axes, x.ndim)
    return x


@define("relax.nn.batch_norm", leaves_open="The new moving mean and variance, in training")
def batch_norm(
    x: Values,
    gamma: Values,
    beta: Values,
    moving_mean: Values,
    moving_var: Values,
    *,
    axis: int,
    epsilon: float,
    center: bool,
    scale: bool,
    momentum: float = 0.1,
    training: bool = False,
) -> tuple[Values, Values, Values]:
    """Return the normalized data, the moving mean and the moving variance."""
    require_floats(x)
    (axis,) = positive_axes((axis,), x.ndim)
    others = [each for each in range(x.ndim) if each != axis]
    middle, spread = moving_mean, moving_var
    if training:
        middle = mean(x, axis=others, keepdims=False)
        spread = variance(x, axis=others, keepdims=False)
        # The docstring weighs the old value by `momentum`. Importers and passes weigh the new one.
        moving_mean = leave_open((1 - momentum) * moving_mean + momentum * middle, True)
        moving_var = leave_open((1 - momentum) * moving_var + momentum * spread, True)
    result = x - along(middle, (axis,), x.ndim)
    result /= along(np.sqrt(spread + epsilon), (axis,), x.ndim)
    return _affine(result, gamma, beta, (axis,), center, scale), moving_mean, moving_var


@define("relax.nn.layer_norm", leaves_open=_ORDER)
def layer_norm(
    x: Values, gamma: Values, beta: Values, *, axes: Ints, epsilon: float, center: bool, scale: bool
) -> Values:
    """Return the data normalized over `axes`, which `gamma` and `beta` also span."""
    return _affine(standardized(x, axes, epsilon), gamma, beta, axes, center, scale)


@define("relax.nn.instance_norm")
def instance_norm(
    x: Values,
    gamma: Values,
    beta: Values,
    *,
    channel_axis: int,
    axes: Ints,
    epsilon: float,
    center: bool,
    scale: bool,
) -> Values:
    """Return the data normalized over `axes`, with a `gamma` and a `beta` for each channel."""
    return _affine(standardized(x, axes, epsilon), gamma, beta, (channel_axis,), center, scale)


@define("relax.nn.group_norm")
def group_norm(
    x: Values,
    gamma: Values,
    beta: Values,
    *,
    num_groups: int,
    channel_axis: int,
    axes: Ints,
    epsilon: float,
    center: bool,
    scale: bool,
) -> Values:
    """Return the data normalized over `axes` and the channels of each group."""
    channel, *others = positive_axes((channel_axis, *axes), x.ndim)
    require(channel not in others, "axes that include the channel axis")
    groups = (num_groups, x.shape[channel] // num_groups)
    grouped = x.reshape(*x.shape[:channel], *groups, *x.shape[channel + 1 :])
    within = [channel + 1, *(axis + (axis > channel) for axis in others)]
    result = standardized(grouped, within, epsilon).reshape(x.shape)
    return _affine(result, gamma, beta, (channel,), center, scale)


@define("relax.nn.rms_norm", leaves_open=_ORDER)
def rms_norm(x: Values, weight: Values, *, axes: Ints, epsilon: float) -> Values:
    """Return the data divided by its root mean square over `axes`, times the weight."""
    require_floats(x)
    root = np.sqrt(mean(np.square(x), axis=axes, keepdims=True) + epsilon)
    return x / root * along(weight, axes, x.ndim)


@define("relax.nn.dropout", leaves_open="The mask", converts=False)
def dropout(x: Values, *, rate: float) -> tuple[Values, Values]:
    """Return the data unchanged, and a mask."""
    return x, leave_open(np.ones_like(x), rate != 0)

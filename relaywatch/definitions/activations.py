"""Activation functions, and softmax."""

from __future__ import annotations

import math

import numpy as np

from relaywatch.definitions.elementwise import sigmoid
from relaywatch.definitions.layouts import along
from relaywatch.definitions.open_results import ROUNDINGS, leave_open, require_floats
from relaywatch.definitions.registry import Values, define, require

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


@define("relax.nn.relu")
def relu(x: Values) -> Values:
    """Return `max(x, 0)`."""
    return np.maximum(x, x.dtype.type(0))


@define("relax.nn.leakyrelu")
def leaky_relu(x: Values, *, alpha: Values) -> Values:
    """Return `x` where it is positive, and `alpha * x` elsewhere."""
    require_floats(x)
    return np.where(x > 0, x, alpha * x)


@define("relax.nn.prelu")
def prelu(x: Values, alpha: Values, *, axis: int) -> Values:
    """Return a leaky ReLU with a slope for each channel."""
    require(alpha.ndim == 1, "slopes that are not a vector")
    return leaky_relu(x, alpha=along(alpha, (axis,), x.ndim))


@define("relax.nn.gelu")
def gelu(x: Values) -> Values:
    """Return `x` times the normal distribution function of `x`."""
    from scipy import special

    require_floats(x)
    return 0.5 * x * (1 + special.erf(x * math.sqrt(0.5)))


@define("relax.nn.gelu_tanh")
def gelu_tanh(x: Values) -> Values:
    """Return GELU's approximation by `tanh`."""
    require_floats(x)
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


@define("relax.nn.selu")
def selu(x: Values) -> Values:
    """Return the scaled exponential linear unit."""
    require_floats(x)
    return _SELU_SCALE * np.where(x > 0, x, _SELU_ALPHA * (np.exp(x) - 1))


@define("relax.nn.silu")
def silu(x: Values) -> Values:
    """Return `x * sigmoid(x)`."""
    require_floats(x)
    return x * sigmoid(x)


@define("relax.nn.softplus", leaves_open="A value within rounding of the threshold")
def softplus(x: Values, *, beta: float, threshold: float, resolution: float) -> Values:
    """Return `log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` is above the threshold."""
    require_floats(x)
    scaled = beta * x
    values = np.where(scaled > threshold, x, np.logaddexp(scaled, 0) / beta)
    return leave_open(values, np.abs(scaled - threshold) < ROUNDINGS * resolution * abs(threshold))


def _less_the_largest(x: Values, axis: int) -> Values:
    require_floats(x)
    return x - np.max(x, axis, keepdims=True, initial=-np.inf)


@define("relax.nn.softmax")
def softmax(x: Values, *, axis: int) -> Values:
    """Return the exponentials, scaled to a sum of 1 along an axis."""
    powers = _less_the_largest(x, axis)
    np.exp(powers, out=powers)
    powers /= powers.sum(axis, keepdims=True)
    return powers


@define("relax.nn.log_softmax")
def log_softmax(x: Values, *, axis: int) -> Values:
    """Return the logarithm of softmax."""
    shifted = _less_the_largest(x, axis)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))

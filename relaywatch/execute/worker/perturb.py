"""Moves floats by about a rounding error, to see how much a result can depend on one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from relaywatch.data.dtypes import is_float
from relaywatch.data.execution import Variation
from relaywatch.data.tensors import Array, Tensor, Value
from relaywatch.judge.distance import as_numbers

PERTURBATIONS = (1, -1, 2, -2)
_MIX = 0x9E3779B97F4A7C15


def perturbed(value: Value, variation: Variation, literals: Sequence[float] = ()) -> Value:
    """Return a kernel's argument perturbed as the variation says: in float64, if it is wide.

    An element that equals one of the kernel's `literals` stays equal to it.
    """
    if not (isinstance(value, Tensor) and variation.perturbation):
        return value
    tensor = widened_tensor(value) if variation.wide else value
    return perturbed_tensor(tensor, variation, literals)


def perturbed_tensor(tensor: Tensor, variation: Variation, kept: Sequence[float] = ()) -> Tensor:
    """Return a tensor with each float moved by a few units in the last place.

    The move depends on the value alone, so equal values stay equal. Zeros stay zero. A wide
    variation looks for exact ties, and so moves only the values that `is_unrounded` accepts.
    """
    if not variation.perturbation or not is_float(tensor.dtype):
        return tensor
    return _mapped(tensor, tensor.dtype, partial(_moved, variation, kept))


def widened_tensor(tensor: Tensor) -> Tensor:
    """Return a tensor of floats in float64, and any other as it is."""
    is_narrow = is_float(tensor.dtype) and tensor.dtype != "float64"
    return _mapped(tensor, "float64", as_numbers) if is_narrow else tensor


def _mapped(tensor: Tensor, dtype: str, change: Callable[[Array], Array]) -> Tensor:
    flat = tensor.array.reshape(-1)
    return Tensor.made(tensor.shape, dtype, lambda part: change(flat[part]))


def is_unrounded(values: Array) -> Array:
    """Return a mask of the floats that end in too many zero bits to have come from rounding."""
    if values.itemsize < 4:
        return np.zeros(values.shape, bool)
    return np.asarray(values.view(f"u{values.itemsize}").astype(np.uint16) == 0)


def _moved(variation: Variation, kept: Sequence[float], array: Array) -> Array:
    perturbation = variation.perturbation
    bits = array.view(f"u{array.itemsize}")
    mixed = (bits.astype(np.uint64) + np.uint64(abs(perturbation))) * np.uint64(_MIX)
    mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(_MIX)
    draw = (mixed >> np.uint64(58)).astype(np.int64)
    units = 1 + (draw >> 1) % (16 if array.itemsize >= 4 else 1)
    steps = units * np.where(draw & 1, 1, -1) * np.sign(perturbation)
    moved = (bits + steps.astype(bits.dtype)).view(array.dtype)
    old, new = as_numbers(array), as_numbers(moved)
    is_movable = np.isfinite(old) & np.isfinite(new)
    with np.errstate(over="ignore"):
        is_movable &= ~np.isin(old, as_numbers(np.array([0, *kept], array.dtype)))
    if variation.wide:
        is_movable &= is_unrounded(array)
    return np.where(is_movable, moved, array)

"""Moves floats by about a rounding error, to see how much a result can depend on one."""

from __future__ import annotations

import numpy as np

from relaywatch.data.dtypes import is_float
from relaywatch.data.tensors import Tensor, Value
from relaywatch.judge.distance import as_numbers

PERTURBATIONS = (1, -1, 2, -2)
_MIX = 0x9E3779B97F4A7C15


def perturbed(value: Value, perturbation: int) -> Value:
    """Return a value with its float tensors perturbed. A `perturbation` of 0 changes nothing."""
    if isinstance(value, tuple):
        return tuple(perturbed(member, perturbation) for member in value)
    return perturbed_tensor(value, perturbation) if isinstance(value, Tensor) else value


def perturbed_tensor(tensor: Tensor, perturbation: int) -> Tensor:
    """Return a tensor with each float moved by a few units in the last place.

    The move depends on the value alone, so equal values stay equal. Zeros stay zero.
    """
    if not perturbation or not is_float(tensor.dtype):
        return tensor
    array = tensor.array.reshape(-1)
    bits = array.view(f"u{array.itemsize}")
    mixed = (bits.astype(np.uint64) + np.uint64(abs(perturbation))) * np.uint64(_MIX)
    mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(_MIX)
    draw = (mixed >> np.uint64(58)).astype(np.int64)
    units = 1 + (draw >> 1) % (16 if array.itemsize >= 4 else 1)
    steps = units * np.where(draw & 1, 1, -1) * np.sign(perturbation)
    moved = (bits + steps.astype(bits.dtype)).view(array.dtype)
    old, new = as_numbers(array), as_numbers(moved)
    is_movable = np.isfinite(old) & np.isfinite(new) & (old != 0)
    return Tensor.of(np.where(is_movable, moved, array).astype(array.dtype).reshape(tensor.shape))

"""Operators that move elements to places which do not depend on any tensor's values."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from relaywatch.definitions.layouts import positive_axes
from relaywatch.definitions.open_results import has_floats
from relaywatch.definitions.registry import Ints, Values, define, require, require_one_of

_PAD_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_AS_IN_NUMPY: dict[str, Callable[..., Values]] = {
    "broadcast_to": lambda x, shape: np.broadcast_to(x, shape),
    "concat": lambda tensors, *, axis: np.concatenate(tensors, axis),
    "expand_dims": lambda x, *, axis: np.expand_dims(x, axis),
    "flatten": lambda x: x.reshape(-1),
    "flip": lambda x, *, axis: np.flip(x, axis),
    "grad.end_checkpoint": lambda x: x,
    "grad.no_grad": lambda x: x,
    "grad.start_checkpoint": lambda x: x,
    "meshgrid": lambda tensors, *, indexing: np.meshgrid(*tensors, indexing=indexing or "ij"),
    "nn.batch_flatten": lambda x: x.reshape(len(x), math.prod(x.shape[1:])),
    "permute_dims": lambda x, *, axes: np.transpose(x, axes),
    "repeat": lambda x, *, repeats, axis: np.repeat(x, repeats, axis),
    "reshape": lambda x, shape: x.reshape(shape),
    "squeeze": lambda x, *, axis: np.squeeze(x, axis),
    "stack": lambda tensors, *, axis: np.stack(tensors, axis or 0),
    "tile": lambda x, *, repeats: np.tile(x, repeats),
    "tril": lambda x, diagonal: np.tril(x, int(diagonal)),
    "triu": lambda x, diagonal: np.triu(x, int(diagonal)),
}
for _name, _function in _AS_IN_NUMPY.items():
    define(f"relax.{_name}")(_function)


@define("relax.split", leaves_open="Indices that are negative or out of order")
def split(x: Values, *, indices_or_sections: int | Ints, axis: int) -> list[Values]:
    """Return the parts between indices, or sections of which only the last may be smaller."""
    indices = indices_or_sections
    if isinstance(indices, int):
        length = -(-x.shape[axis] // indices)
        indices = [length * section for section in range(1, indices)]
    require([0, *indices] == sorted([0, *indices]), "indices that are negative or out of order")
    return list(np.split(x, indices, axis))


@define("relax.nn.pad", leaves_open="Negative widths; reflecting or wrapping more than once")
def pad(x: Values, *, pad_width: Ints, pad_value: float, pad_mode: str) -> Values:
    """Return `x` with elements added before and after each axis."""
    require_one_of("pad_mode", pad_mode, "constant", *_PAD_MODES)
    widths: Values = np.reshape(pad_width, (x.ndim, 2))
    if pad_mode == "constant":
        fits = has_floats(x) or np.array(pad_value).astype(x.dtype) == pad_value
        require(fits, f"a pad_value that is not of the type {x.dtype}")
        return np.pad(x, widths, constant_values=pad_value)
    room = np.array(x.shape) - (pad_mode == "reflect")
    is_once = pad_mode == "replicate" or (widths.max(1) <= room).all()
    require(is_once, "padding that is wider than the data")
    mode: Values = _PAD_MODES[pad_mode]
    return np.pad(x, widths, mode)


@define("relax.nn.pixel_shuffle")
def pixel_shuffle(x: Values, *, upscale_factor: int) -> Values:
    """Return groups of channels rearranged into squares of pixels."""
    *batch, channels, height, width = x.shape
    side, kept = upscale_factor, channels // upscale_factor**2
    squares = x.reshape(math.prod(batch), kept, side, side, height, width)
    return squares.transpose(0, 1, 4, 2, 5, 3).reshape(*batch, kept, height * side, width * side)


@define(
    "relax.strided_slice",
    leaves_open="With assume_inbound, an index outside the axis",
    converts=False,
)
def strided_slice(
    x: Values,
    axes: Ints,
    begin: Ints,
    end: Ints,
    strides: Ints | None = None,
    *,
    assume_inbound: bool = False,
) -> Values:
    """Return a slice of some axes, as in Python."""
    axes, index = positive_axes(axes, x.ndim), [slice(None)] * x.ndim
    require(len(set(axes)) == len(axes), "an axis that is given twice")
    steps = [1] * len(axes) if strides is None else strides
    for axis, start, stop, step in zip(axes, begin, end, steps, strict=True):
        first, last = (start, stop) if step > 0 else (stop, start + 1)
        is_inside = 0 <= first <= last <= x.shape[axis]
        require(is_inside or not assume_inbound, "assume_inbound with an index outside the axis")
        index[axis] = slice(start, stop, step)
    return x[(*index, ...)]


@define("relax.dynamic_strided_slice", converts=False)
def dynamic_strided_slice(x: Values, begin: Values, end: Values, strides: Values) -> Values:
    """Return a slice of every axis, whose bounds are tensors."""
    return strided_slice(x, range(x.ndim), begin.tolist(), end.tolist(), strides.tolist())


@define("relax.slice_scatter")
def slice_scatter(
    x: Values, source: Values, start: int, end: int, step: int, *, axis: int
) -> Values:
    """Return `x` with a slice of one axis replaced."""
    require(step > 0, "a step below 1")
    result = x.copy()
    target = strided_slice(result, (axis,), (start,), (end,), (step,))
    require(target.shape == source.shape, "a source that has not the shape of the slice")
    target[...] = source
    return result

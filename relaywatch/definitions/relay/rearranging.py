"""Relay's operators that make, reshape, slice, pad and index tensors."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from relaywatch.definitions import casts, creation, indexing, manipulation
from relaywatch.definitions.layouts import from_plain, positive_axes, to_plain
from relaywatch.definitions.registry import Ints, Values, define, require, require_one_of
from relaywatch.definitions.relay.aliases import define_like, like

_COPY, _INFER, _COPY_REST, _MERGE, _SPLIT = 0, -1, -2, -3, -4

for _name in ("nn.batch_flatten", "repeat", "stack", "split", "scatter_elements"):
    define_like(_name, _name)
define_like("concat", "concatenate")
define_like("flip", "reverse")
define_like("reverse_sequence", "reverse_sequence")
define_like("gather_elements", "gather")
define("copy")(lambda x: x)
define("tile")(lambda x, *, reps: np.tile(x, reps))
define("broadcast_to")(lambda x, *, shape, dtype: np.broadcast_to(x, shape))
define("broadcast_to_like")(lambda x, other: np.broadcast_to(x, other.shape))
define("trilu")(lambda x, k, *, upper: (np.triu if upper else np.tril)(x, k.item()))
define("shape_of", converts=False)(lambda x, *, dtype: np.array(x.shape, dtype))
for _name, _value in (("zeros", 0), ("ones", 1)):
    define(_name)(partial(creation.full, value=_value))
    define(f"{_name}_like", converts=False)(partial(creation.full_like, value=_value, dtype=None))
define_like("full_like", "full_like", function=partial(creation.full_like, dtype=None))


@like("full", "full")
def _full(value: Values, *, shape: Ints, dtype: str, working: str) -> Values:
    return creation.full(shape, value, dtype=dtype, working=working)


@like("one_hot", "one_hot")
def _one_hot(
    indices: Values, on: Values, off: Values, *, depth: int, axis: int, dtype: str, working: str
) -> Values:
    on, off = (casts.cast(each, dtype=dtype, working=working) for each in (on, off))
    return creation.one_hot(indices, on, off, depth=depth, axis=axis)


def _resolved(shape: Ints, newshape: Ints) -> list[int]:
    """Return `newshape` without its special values, but for one -1."""
    sizes: list[int] = []
    wanted, axis = list(newshape), 0
    while wanted:
        size, used = wanted.pop(0), 1
        if size == _COPY:
            sizes.append(shape[axis])
        elif size == _COPY_REST:
            sizes += shape[axis:]
            used = len(shape) - axis
        elif size == _MERGE:
            sizes.append(shape[axis] * shape[axis + 1])
            used = 2
        elif size == _SPLIT:
            parts = wanted.pop(0), wanted.pop(0)
            sizes += [shape[axis] // max(parts) if part == _INFER else part for part in parts]
        else:
            require(size >= _INFER, f"the size {size}")
            sizes.append(size)
        axis += used
    return sizes


@define("reshape", converts=False)
def _reshape(x: Values, *, newshape: Ints, allowzero: bool = False) -> Values:
    return x.reshape(newshape if allowzero and 0 in newshape else _resolved(x.shape, newshape))


@define("contrib_reverse_reshape", converts=False)
def _reverse_reshape(x: Values, *, newshape: Ints, allowzero: bool = False) -> Values:
    return x.reshape(_resolved(x.shape[::-1], newshape[::-1])[::-1])


@define("reshape_like", converts=False)
def _reshape_like(
    x: Values,
    other: Values,
    *,
    lhs_begin: int,
    lhs_end: int | None,
    rhs_begin: int,
    rhs_end: int | None,
) -> Values:
    shape = list(x.shape)
    shape[lhs_begin:lhs_end] = other.shape[rhs_begin:rhs_end]
    return x.reshape(shape)


@define("transpose", converts=False)
def _transpose(x: Values, *, axes: Ints | None) -> Values:
    return np.transpose(x, axes or None)


@define("squeeze", converts=False)
def _squeeze(x: Values, *, axis: Ints | None) -> Values:
    return np.squeeze(x, None if axis is None else tuple(axis))


@define("expand_dims", converts=False)
def _expand_dims(x: Values, *, axis: int, num_newaxis: int) -> Values:
    (axis,) = positive_axes((axis,), x.ndim + 1)
    return np.expand_dims(x, tuple(range(axis, axis + num_newaxis)))


@define("layout_transform", converts=False)
def _layout_transform(x: Values, *, src_layout: str, dst_layout: str) -> Values:
    plain = "".join(filter(str.isupper, src_layout))
    return from_plain(to_plain(x, src_layout, plain), plain, dst_layout)


@define("strided_slice", leaves_open="In size mode, a negative start", converts=False)
def _strided_slice(
    x: Values, *, begin: Ints, end: Ints, strides: Ints, slice_mode: str, axes: Ints | None = None
) -> Values:
    require_one_of("slice_mode", slice_mode, "end", "size")
    axes = range(len(begin)) if axes is None else axes
    steps = [*strides, *[1] * (len(axes) - len(strides))]
    if slice_mode == "size":
        require(
            min(begin, default=0) >= 0 and min(end, default=0) >= -1, "a negative start or size"
        )
        sizes = zip(axes, begin, end, strict=True)
        end = [x.shape[axis] if size == -1 else start + size for axis, start, size in sizes]
        steps = [1] * len(axes)
    return manipulation.strided_slice(x, axes, begin, end, steps)


@define("slice_like", converts=False)
def _slice_like(x: Values, other: Values, *, axes: Ints | None) -> Values:
    require(x.ndim == other.ndim or (axes and min(axes) >= 0), "tensors of different ranks")
    axes = range(x.ndim) if axes is None else axes
    return manipulation.strided_slice(x, axes, [0] * len(axes), [other.shape[a] for a in axes])


@like("take", "take")
def _take(x: Values, indices: Values, *, batch_dims: int, axis: int | None, mode: str) -> Values:
    require_one_of("batch_dims", batch_dims, 0)
    return indexing.take(x, indices, axis=axis, mode=mode)


@like("gather_nd", "gather_nd")
def _gather_nd(x: Values, indices: Values, *, batch_dims: int, index_rank: object = None) -> Values:
    return indexing.gather_nd(x, np.moveaxis(indices, 0, -1), batch_dims=batch_dims)


@like("scatter_nd", "scatter_nd")
def _scatter_nd(x: Values, indices: Values, updates: Values, *, mode: str) -> Values:
    return indexing.scatter_nd(x, np.moveaxis(indices, 0, -1), updates, reduction=mode)


@like("index_tensor", "adv_index")
def _adv_index(tensors: tuple[Values, ...]) -> Values:
    return indexing.index_tensor(tensors[0], tensors[1:])


@like("nn.pad", "nn.pad")
def _pad(x: Values, value: Values, *, pad_width: Values, pad_mode: str) -> Values:
    require_one_of("pad_mode", pad_mode, "constant", "edge", "reflect")
    mode = "replicate" if pad_mode == "edge" else pad_mode
    return manipulation.pad(x, pad_width=pad_width, pad_value=value.item(), pad_mode=mode)


@like("nn.pad", "nn.mirror_pad")
def _mirror_pad(x: Values, *, pad_width: Values, mode: str) -> Values:
    require_one_of("mode", mode, "SYMMETRIC", "REFLECT")
    if mode == "REFLECT":
        return manipulation.pad(x, pad_width=pad_width, pad_value=0, pad_mode="reflect")
    require((np.max(pad_width, 1) <= x.shape).all(), "padding that is wider than the data")
    return np.pad(x, pad_width, "symmetric")


@define("nn.depth_to_space")
def _depth_to_space(x: Values, *, block_size: int, layout: str, mode: str) -> Values:
    require_one_of("mode", mode, "DCR", "CRD")
    x = to_plain(x, layout, "NCHW")
    if mode == "DCR":  # the channel varies fastest, and `pixel_shuffle` has it slowest
        x = x.reshape(len(x), block_size**2, -1, *x.shape[2:]).swapaxes(1, 2).reshape(x.shape)
    return from_plain(manipulation.pixel_shuffle(x, upscale_factor=block_size), "NCHW", layout)


@define("nn.space_to_depth")
def _space_to_depth(x: Values, *, block_size: int, layout: str, mode: str = "") -> Values:
    require_one_of("mode", mode, "", "DCR")
    x = to_plain(x, layout, "NCHW")
    batch, channels, height, width = x.shape
    rows, columns = height // block_size, width // block_size
    blocks = x.reshape(batch, channels, rows, block_size, columns, block_size)
    depth = math.prod((block_size, block_size, channels))
    moved = blocks.transpose(0, 3, 5, 1, 2, 4).reshape(batch, depth, rows, columns)
    return from_plain(moved, "NCHW", layout)

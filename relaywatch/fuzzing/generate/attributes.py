"""Draws the arguments that are not tensors, by the names that TVM's operators give them.

A key is a parameter's name, or `operator:name` where it means something else for some operators.
A parameter with no entry is varied by the type of its default, so most operators need none.
"""

from __future__ import annotations

import math
import string
from typing import Any

from relaywatch.data.generated import IndexMap
from relaywatch.data.signature import Dim, Formula
from relaywatch.fuzzing.generate.choices import Choices, Draw

_NUMBERS = (0.0, 0.1, 0.5, 1.0, 2.0, 6.0, -1.0, -0.5)


def by_default(c: Choices) -> Any:
    """Return a value like the parameter's default."""
    default = c[c.name]
    if isinstance(default, bool):
        return not default
    if isinstance(default, int):
        return default + c.one_of(-1, 1, 2)
    return c.one_of(*_NUMBERS) if isinstance(default, float) else default


def _channels_last(c: Choices) -> str:
    default: str = c[c.name]
    return c.one_of(default, f"N{default[2:]}C")


def _kernel_layout(c: Choices) -> str:
    default: str = c[c.name]
    return c.one_of(default, default[0] + default[2:] + default[1], default[2:] + default[1::-1])


def _channels(c: Choices) -> int:
    return c.x.shape[str(c["data_layout"]).index("C")]


def _same_elements(c: Choices) -> list[Dim]:
    """A shape for `reshape`: an earlier tensor's, or this one's with axes merged and split."""
    dims = list(c.x.dims)
    earlier = [t for t in (*c.tensors.inputs, *c.tensors.computed) if t.dims != c.x.dims]
    earlier = [t for t in earlier if t.samples[0].size == c.x.samples[0].size]
    if earlier and c.chance(0.3):
        return list(c.one_of(*earlier).dims)
    for _ in range(c.random.randint(0, 3) if dims else 0):
        at = c.random.randrange(len(dims))
        first, second = dims[at], dims[(at + 1) % len(dims)]
        if at + 1 < len(dims) and c.chance(0.6):
            is_static = isinstance(first, int) and isinstance(second, int)
            product = math.prod(dims[at : at + 2]) if is_static else Formula("*", first, second)  # type: ignore[arg-type]
            dims[at : at + 2] = [product]
        elif isinstance(first, int):
            dims[at : at + 1] = [factor := c.divisor(first), first // factor]
    if c.chance(0.2):
        c.random.shuffle(dims)
    return dims


def _bounds(c: Choices) -> list[int]:
    """The `begin` or `end` of a slice, which may be negative or beyond the axis."""
    is_end, found = c.name == "end", []
    for axis, stride in zip(c["axes"], c["strides"] or [1] * len(c["axes"]), strict=True):
        length = c.x.shape[axis]
        low = c.one_of(0, -length - 1, 1, length // 2, -length, -2)
        high = c.one_of(length, length, length - 1, (length + 1) // 2, -1, length + 3, 2**31 - 1)
        found.append(high if is_end == (stride > 0) else low)
    return found


def _index_map(c: Choices) -> IndexMap:
    order = tuple(c.order())
    if c.chance(0.6):
        return IndexMap(order)
    return IndexMap(order, c.random.randrange(c.rank), c.one_of(2, 3, 4))


def _sections(c: Choices) -> int | list[int]:
    length = c.x.shape[c["axis"]]
    if c.chance(0.5):
        return c.one_of(2, 2, 3)
    return sorted(c.random.sample(range(1, length), c.one_of(1, 2)))


def _subscripts(c: Choices) -> str:
    first = list(string.ascii_lowercase[: c.rank])
    second = c.random.sample([*first, "z"], c.one_of(1, 2))
    inputs = [first, second] if c.chance(0.75) else [first]
    letters = sorted({letter for each in inputs for letter in each})
    output = c.random.sample(letters, c.random.randint(0, len(letters)))
    return f"{','.join(map(''.join, inputs))}->{''.join(output)}"


def _pad_width(c: Choices) -> list[int]:
    unpadded = c.one_of(0, 2, 2) * (c.rank > 2)  # as before a convolution or a pool
    return [c.one_of(0, 1, 1, 2) * (at >= 2 * unpadded) for at in range(2 * c.rank)]


def _normalised_axes(c: Choices) -> list[int]:
    return c.axes() if c.chance(0.25) else list(range(-c.random.randint(1, min(c.rank, 2)), 0))


def _bound(c: Choices) -> float:
    value = c.one_of(0, 0, -1, 1, -3) if c.name == "min" else c["min"] + c.one_of(1, 2, 6)
    return float(value) if "float" in c.x.dtype else value


# These are drawn in this order, since the later ones depend on the earlier.
ATTRIBUTES: dict[str, Draw] = {
    "*layout_transform:index_map": _index_map,
    "data_layout": _channels_last,
    "layout": _channels_last,
    "kernel_layout": _kernel_layout,
    "out_layout": lambda c: None,  # TVM documents that it lowers only the data's own
    "groups": lambda c: c.divisor(_channels(c)),
    "channel_axis": lambda c: 1,
    "num_groups": lambda c: c.divisor(c.x.shape[1]),
    "expand_dims:axis": lambda c: c.axis(1) if c.chance(0.8) else [0, -1],
    "stack:axis": lambda c: c.axis(1),
    "one_hot:axis": lambda c: c.one_of(0, 1, -1),
    "squeeze:axis": lambda c: [at for at, dim in enumerate(c.x.dims) if dim == 1][:1],
    "nn.batch_norm:axis": lambda c: c.one_of(min(1, c.rank - 1), c.axis()),
    "axis": lambda c: c.axes() if "keepdims" in c.parameters and c.chance(0.4) else c.axis(),
    "permute_dims:axes": Choices.order,
    "nn.[gi]*_norm:axes": lambda c: list(range(2, c.rank)),
    "nn.*_norm:axes": _normalised_axes,
    "axes": Choices.axes,
    "strided_slice:strides": lambda c: [c.one_of(1, 1, 2, 3, -1, -2) for _ in c["axes"]],
    "strided_slice:begin": _bounds,
    "strided_slice:end": _bounds,
    "dynamic_strided_slice:strides": lambda c: c.integers([c.one_of(1, 2) for _ in c.x.dims]),
    "dynamic_strided_slice:begin": lambda c: c.integers([c.one_of(0, 0, -2) for _ in c.x.dims]),
    "dynamic_strided_slice:end": lambda c: c.integers([c.one_of(2, 9, -1) for _ in c.x.dims]),
    "start": lambda c: c.one_of(0, 0, 1, 2),
    "end": lambda c: c["start"] + c.one_of(1, 2, 3, 5),
    "step": lambda c: c.one_of(1, 1, 2, 3),
    "strides": lambda c: c.per_axis(1, 2, 2, 3),
    "dilation": lambda c: c.per_axis(1, 1, 2),
    "padding": lambda c: c.per_axis(0, 1, 1, 2, times=2),
    "output_padding": lambda c: c.per_axis(0, 1),
    "pool_size": lambda c: c.per_axis(1, 2, 2, 3),
    "output_size": lambda c: c.per_axis(1, 1, 2, 3, 4),
    "pooled_size": lambda c: c.per_axis(1, 2, 3),
    "image.affine_grid:size": lambda c: (c.size(), c.size()),
    "size": lambda c: tuple(c.per_axis(1, 2, 3, 4, 6, 8)),
    "reshape:shape": _same_elements,
    "broadcast_to:shape": lambda c: [c.size(), *(c.size() if d == 1 else d for d in c.x.dims)],
    "collapse_sum_to:shape": Choices.broadcast,
    "shape": lambda c: list(c.x.dims),
    "shape_to_tensor:expr": lambda c: list(c.x.dims),
    "quantize:out_dtype": lambda c: c.one_of("int8", "uint8", "int16"),
    "out_dtype": lambda c: c.one_of(None, "float32" if "float" in c.x.dtype else "int32"),
    "astype:dtype": lambda c: c.one_of("float32", "float16", "float64", "int32", "int8", "bool"),
    "*sort:dtype": lambda c: "int64",
    "topk:dtype": lambda c: "int64",
    "dtype": lambda c: c.x.dtype if c.chance(0.7) else c.tensors.random_dtype(c.random),
    "min": _bound,
    "max": _bound,
    "tile:repeats": lambda c: [c.one_of(1, 2, 3) for _ in range(c.random.randint(1, c.rank + 1))],
    "repeats": lambda c: c.one_of(1, 2, 3),
    "indices_or_sections": _sections,
    "subscripts": _subscripts,
    "pad_width": _pad_width,
    "pad_value": lambda c: c.one_of(0.0, 1.0, 2.0, -1.0 if c.x.dtype[0] != "u" else 3.0),
    "pad_mode": lambda c: c.one_of("constant", "reflect", "replicate", "circular"),
    "epsilon": lambda c: c.one_of(1e-3, 0.1),
    "momentum": lambda c: c.one_of(0.01, 0.5),
    "training": lambda c: c.chance(0.2),
    "nn.softplus:beta": lambda c: c.one_of(0.5, 2.0),
    "nn.softplus:threshold": lambda c: c.one_of(1.0, 6.0),
    "nn.attention*:scale": lambda c: None,
    "causal_mask": lambda c: c.one_of("TopLeft", "BottomRight"),
    "nn.attention*:window_size": lambda c: None,
    "hamming_window:alpha": lambda c: 0.54,
    "hamming_window:beta": lambda c: 0.46,
    "periodic": lambda c: c.chance(0.5),
    **dict.fromkeys(("n", "m", "depth", "window_size"), Choices.size),
    **dict.fromkeys(("on_value", "off_value"), lambda c: c.one_of(*_NUMBERS)),
    "upscale_factor": lambda c: 2,
    "spatial_scale": lambda c: c.one_of(1.0, 0.5),
    "sample_ratio": lambda c: c.one_of(1, 2),
    "ret_type": lambda c: c.one_of("values", "indices"),
    "indexing": lambda c: "xy",
    "take:mode": lambda c: c.one_of("clip", "wrap", "nan" if "float" in c.x.dtype else "fast"),
    "vision.roi_align:mode": lambda c: "max",
    "scatter_*:reduction": lambda c: c.one_of("add", "mul", "min", "max"),
    "reduction": lambda c: c.one_of("sum", "none"),
    "ignore_index": lambda c: c.one_of(0, 1),
    "image.grid_sample:method": lambda c: c.one_of("nearest", "bicubic"),
    "padding_mode": lambda c: c.one_of("border", "reflection"),
    "method": lambda c: c.one_of("nearest_neighbor", "cubic"),
    "rounding_method": lambda c: c.one_of("floor", "ceil", "round_prefer_floor"),
    "coordinate_transformation_mode": lambda c: c.one_of(
        "align_corners", "asymmetric", "pytorch_half_pixel"
    ),
}
# The defaults of these make a call trivial, or are not for inference.
ALWAYS_DRAWN = frozenset({"pool_size", "output_size", "training"})

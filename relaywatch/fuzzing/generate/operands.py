"""Draws the tensors of a call other than its main operand. The keys are as in `attributes.py`.

An operand with no entry gets `any_operand`, and the call is tried again until it is valid.
"""

from __future__ import annotations

import numpy as np

from relaywatch.data.generated import GeneratedTensor
from relaywatch.data.signature import Dim
from relaywatch.fuzzing.generate.choices import Choices, Draw


def any_operand(c: Choices) -> GeneratedTensor:
    """Return a tensor of the main operand's shape, a scalar, or one that broadcasts against it."""
    return c.partner(c.x.dims, c.x.dims, (), (), c.broadcast(), c.broadcast(), c.x.dims[-1:])


def _factor(c: Choices) -> GeneratedTensor:
    """The other side of a matrix product. The main operand may yet be made the right side."""
    dims = c.x.dims
    batch = list(c.one_of((), (), dims[:-2], (1,) * len(dims[:-2]), (*dims[:-2], c.size())[-1:]))
    right, left = [*batch, dims[-1], c.size()], [*batch, c.size(), dims[-2:][0]]
    return c.partner(right, right, right, left, left, [dims[-1]])


def _filter(c: Choices) -> GeneratedTensor:
    groups, channels = c["groups"], c.x.shape[c["data_layout"].index("C")]
    sizes = dict(zip("DHW"[5 - c.rank :], c.per_axis(1, 2, 3, 3), strict=True))
    outputs = c.one_of(1, 2, 3, 4, channels // groups)
    if c.operator.endswith("transpose"):
        sizes |= {"I": channels, "O": outputs}
    else:
        sizes |= {"I": channels // groups, "O": outputs * groups}
    return c.new([sizes[axis] for axis in c["kernel_layout"]])


def _channel_dims(c: Choices) -> list[Dim]:
    name = next(name for name in ("channel_axis", "axis", "axes") if name in c.parameters)
    return [c.x.dims[axis] for axis in np.atleast_1d(c[name])]


def _per_channel(c: Choices) -> GeneratedTensor:
    return c.new(_channel_dims(c))


def _quantisation(c: Choices) -> GeneratedTensor:
    dims = c.one_of([], _channel_dims(c))
    if c.name == "scale":
        return c.new(dims, "float32", lambda numbers, shape: numbers.uniform(0.05, 2, shape))
    return c.new(dims, "int8", lambda numbers, shape: numbers.integers(0, 9, shape))


def _joined(c: Choices) -> list[GeneratedTensor]:
    shapes = [c.x.dims, c.resized(c["axis"])] if c.operator == "concat" else [c.x.dims]
    tensors = [c.x, *(c.partner(*shapes) for _ in range(c.one_of(0, 1, 1, 1, 1, 2, 2)))]
    return tensors[::-1] if c.chance(0.5) else tensors


def _einsum_operands(c: Choices) -> list[GeneratedTensor]:
    first, *others = c["subscripts"].partition("->")[0].split(",")
    sizes = {"z": c.size(), **dict(zip(first, c.x.dims, strict=True))}
    return [c.x, *(c.new([sizes[letter] for letter in other]) for other in others)]


def _taken(c: Choices) -> GeneratedTensor:
    dims = [c.size() for _ in range(c.one_of(0, 1, 1, 1, 2))]
    return c.indices(dims, c.least(c["axis"] or 0))


def _coordinates(c: Choices) -> GeneratedTensor:
    count = c.random.randint(1, c.rank)
    return c.indices([c.one_of(1, 2), count], min(map(c.least, range(count))))


def _index_lists(c: Choices) -> tuple[GeneratedTensor, ...]:
    count = c.rank if c.operator == "index_put" else c.random.randint(1, c.rank)
    return tuple(c.indices([2], c.least(axis)) for axis in range(count))


def _gradient(c: Choices) -> GeneratedTensor:
    """The gradient of a pool, whose shape is that of its result."""
    if c["layout"] != "NCHW" or c["ceil_mode"]:
        raise ValueError("only the usual pools are drawn")
    dims: list[Dim] = list(c.x.dims[:2])
    for at, length in enumerate(c.x.shape[2:]):
        span = (c["pool_size"][at] - 1) * c["dilation"][at] + 1
        dims.append((length + sum(c["padding"][at::2]) - span) // c["strides"][at] + 1)
    return c.new(dims)


def _regions(c: Choices) -> GeneratedTensor:
    low, high = [0, 0, 0, 2, 2], [0, 2, 2, 5, 5]
    return c.new([2, 5], fill=lambda numbers, shape: numbers.uniform(low, high, shape))


OPERANDS: dict[str, Draw] = {
    "matmul:x2": _factor,
    "outer:x2": lambda c: c.partner([c.size()]),
    "nn.conv*:weight": _filter,
    **dict.fromkeys(("gamma", "beta", "moving_mean", "weight", "nn.prelu:alpha"), _per_channel),
    "moving_var": lambda c: c.between(_channel_dims(c), 0.25, 2),
    "*quantize:scale": _quantisation,
    "zero_point": _quantisation,
    "condition": lambda c: c.one_of(
        *(t for t in c.tensors.computed if t.dtype == "bool"), c.new(c.broadcast(), "bool")
    ),
    "tensors": _joined,
    "operands": _einsum_operands,
    "fill_value": lambda c: c.new(()),
    "*take*:indices": _taken,
    "*_elements:indices": lambda c: c.indices(c.resized(c["axis"], 1), c.least(c["axis"])),
    "*_nd:indices": _coordinates,
    "index_*:indices": _index_lists,
    "one_hot:indices": lambda c: c.indices(c.x.dims, c["depth"]),
    "scatter_elements:updates": lambda c: c.partner(c["indices"].dims),
    "scatter_nd:updates": lambda c: c.new(
        [c["indices"].dims[0], *c.x.dims[c["indices"].dims[1] :]]
    ),
    "index_put:values": lambda c: c.new([2]),
    "src": lambda c: c.new(c.resized(c["axis"], len(range(c["start"], c["end"], c["step"])))),
    "seq_lengths": lambda c: c.indices([c.x.dims[c["batch_axis"]]], c.least(c["seq_axis"]) + 1),
    "boundaries": lambda c: c.new([4], fill=lambda n, shape: np.sort(n.uniform(-3, 3, shape))),
    "targets": lambda c: c.indices([*c.x.dims[: c.rank > 1], *c.x.dims[2:]], c.least(c.rank > 1)),
    "weights": lambda c: c.between([c.x.dims[c.rank > 1]], 0.25, 2),
    "key": lambda c: c.partner(c.resized(1)),
    "value": lambda c: c.partner(c["key"].dims),
    "bias": lambda c: c.new([c.x.dims[0], c.x.dims[2], c.x.dims[1], c["key"].dims[1]]),
    "grid": lambda c: c.between([c.x.dims[0], 2, c.size(), c.size()], -1.25, 1.25),
    "image.affine_grid:data": lambda c: c.new([c.size(), 2, 3]),
    "rois": _regions,
    "grad.*pool*:output_grad": _gradient,
    "grad.take*:output_grad": lambda c: c.new(c.resized(c["axis"], c["indices"].dims[0])),
    "output_grad": lambda c: c.new(c.one_of((), c["targets"].dims)),
}

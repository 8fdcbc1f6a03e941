"""Which arguments of which operators are indices or regions, and the range of each."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from relaywatch.data.graph import Node, ValueConstraint, plain_op_name
from relaywatch.inputs.columns import Coordinate, columns

# Their second argument indexes their first.
_ONE_AXIS = ("take", "gather", "gather_elements", "scatter_elements", "scatter", "scatter_add")
_ANY_AXIS = ("gather_nd", "scatter_nd", "index_tensor", "adv_index", "index_put")


def index_constraints(
    node: Node, shapes: Sequence[Sequence[int]]
) -> Iterator[tuple[int, ValueConstraint]]:
    """Yield the position and the range of each index argument. `shapes` are the arguments'."""
    op, attrs = plain_op_name(node.op), node.attrs
    if op == "sparse_to_dense" and isinstance(dense := attrs.get("output_shape"), tuple) and dense:
        yield 0, ValueConstraint(below=min(dense))
    if not shapes or not (dims := shapes[0]):
        return
    if op in (*_ONE_AXIS, *_ANY_AXIS, "nll_loss"):
        axis = min(1, len(dims) - 1) if op == "nll_loss" else attrs.get("axis")
        yield 1, ValueConstraint(below=_size(dims, None if op in _ANY_AXIS else axis))
    elif op in ("roi_align", "roi_pool") and len(dims) == 4:
        yield 1, _regions(node, dims)
    elif op == "crop_and_resize":  # its boxes are shares of the image: y1, x1, y2, x2
        yield 1, columns(_corners(1, 1))
        yield 2, ValueConstraint(below=dims[0])
    elif op == "non_max_suppression" and len(dims) == 3:  # the valid boxes' count and indices
        yield 1, ValueConstraint(below=dims[1] + 1, positive=True)
        yield 2, ValueConstraint(below=dims[1])
    elif op in ("reverse_sequence", "sequence_mask"):  # the sequences' lengths
        length = _size(dims, attrs.get("seq_axis", attrs.get("axis")))
        yield 1, ValueConstraint(below=length + 1, positive=True)
    elif op == "invert_permutation":
        yield 0, ValueConstraint(below=math.prod(dims))


def _size(dims: Sequence[int], axis: object) -> int:
    return dims[axis] if isinstance(axis, int) and -len(dims) <= axis < len(dims) else min(dims)


def _regions(node: Node, dims: Sequence[int]) -> ValueConstraint:
    """Rows of a batch index, x1, y1, x2 and y2, in the image before `spatial_scale` shrank it."""
    height, width = dims[1:3] if node.attrs.get("layout") == "NHWC" else dims[2:]
    scale = node.attrs.get("spatial_scale")
    scale = scale if isinstance(scale, int | float) and scale > 0 else 1
    corners = _corners((width - 1) / scale, (height - 1) / scale)
    return columns([ValueConstraint(below=dims[0]), *corners])


def _corners(first: float, second: float) -> list[Coordinate]:
    """Two corners of a box that is not empty, in an image of these sizes."""
    starts = [Coordinate(low=0, high=0.4 * size) for size in (first, second)]
    return [*starts, *(Coordinate(low=0.6 * size, high=size) for size in (first, second))]

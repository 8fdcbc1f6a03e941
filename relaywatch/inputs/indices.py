"""The range of each argument that is an index or a region.

An operator's definition declares it. The operators that are named here have no definition, or take
regions.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from relaywatch.data.graph import Node, ValueConstraint, plain_op_name
from relaywatch.definitions import index_limits_of
from relaywatch.inputs.columns import Coordinate, columns


def index_constraints(
    node: Node, shapes: Sequence[Sequence[int]]
) -> Iterator[tuple[int, ValueConstraint]]:
    """Yield the position and the range of each index argument. `shapes` are the arguments'."""
    op, attrs = plain_op_name(node.op), node.attrs
    if limits := index_limits_of(node.op, shapes, attrs):
        yield from ((at, ValueConstraint(below=limit)) for at, limit in limits.items())
        return
    if op == "sparse_to_dense" and isinstance(dense := attrs.get("output_shape"), tuple) and dense:
        yield 0, ValueConstraint(below=min(dense))
    if not shapes or not (dims := shapes[0]):
        return
    if op in ("scatter", "scatter_add", "nll_loss"):
        axis = min(1, len(dims) - 1) if op == "nll_loss" else attrs.get("axis")
        yield 1, ValueConstraint(below=_size(dims, axis))
    elif op in ("roi_align", "roi_pool") and len(dims) == 4:
        yield 1, _regions(node, dims)
    elif op == "crop_and_resize":  # its boxes are shares of the image: y1, x1, y2, x2
        yield 1, columns(_corners(1, 1))
        yield 2, ValueConstraint(below=dims[0])
    elif op == "non_max_suppression" and len(dims) == 3:  # the valid boxes' count and indices
        yield 1, ValueConstraint(below=dims[1] + 1, positive=True)
        yield 2, ValueConstraint(below=dims[1])
    elif op == "sequence_mask":  # the sequences' lengths
        yield 1, ValueConstraint(below=_size(dims, attrs.get("axis")) + 1, positive=True)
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

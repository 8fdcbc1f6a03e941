"""Constraints that differ along one axis, as for a region: a batch index, then four coordinates."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from relaywatch.data.graph import Graph, Node, ValueConstraint, plain_op_name
from relaywatch.data.tensors import Tensor

# These keep the order of the elements in memory.
RESHAPING = (
    *("reshape", "reshape_like", "contrib_reverse_reshape", "expand_dims", "squeeze", "flatten"),
    *("batch_flatten", "cast", "cast_like", "copy", "wrap_param", "stop_lift_params"),
    *("stop_fusion", "floor", "ceil", "round", "trunc"),
)
_MOST_COLUMNS = 8


@dataclass(frozen=True)
class Coordinate(ValueConstraint):
    """A position in an image, which is tested best between `low` and `high`."""

    low: float = 0.0
    high: float = 1.0


@dataclass(frozen=True)
class Columns(ValueConstraint):
    """The element at flat position i is bound by `each[i // stride % len(each)]`.

    A reshape changes none of that. The inherited fields are safe for every column, and are what is
    left after an operator through which the columns cannot be followed.
    """

    each: tuple[ValueConstraint, ...] = ()
    stride: int = 1


def columns(each: Sequence[ValueConstraint], stride: int = 1) -> ValueConstraint:
    """Return the constraint of a tensor with these columns."""
    if len(set(each)) == 1:
        return each[0]
    whole = ValueConstraint()
    for column in each:
        whole |= column
    return Columns(whole.below, whole.positive, whole.fan_in, tuple(each), stride)


def both(first: ValueConstraint, second: ValueConstraint) -> ValueConstraint:
    """Return the constraint on a tensor that has two uses."""
    if isinstance(second, Columns) and not isinstance(first, Columns):
        first, second = second, first
    if not isinstance(first, Columns):
        merged = first | second
        is_free = merged == ValueConstraint()
        return next((c for c in (first, second) if is_free and isinstance(c, Coordinate)), merged)
    if not isinstance(second, Columns):
        return columns([both(column, second) for column in first.each], first.stride)
    if (first.stride, len(first.each)) == (second.stride, len(second.each)):
        return columns(list(map(both, first.each, second.each)), first.stride)
    return first | second


def followed_back(
    node: Node, constraint: ValueConstraint, graph: Graph
) -> list[tuple[int, ValueConstraint]]:
    """Return what a constraint asks of the columns of the nodes that `node` is made from.

    The list is empty if the columns cannot be followed through this operator.
    """
    if node.kind not in ("operator", "item") or not node.inputs:
        return []
    op = plain_op_name(node.op)
    if isinstance(constraint, Columns | Coordinate) and op in RESHAPING:
        return [(node.inputs[0], constraint)]
    if picked := _picked_columns(node, constraint, graph):
        return [picked]
    if isinstance(constraint, Columns) and (axis := _axis_of(constraint, node)) is not None:
        return list(_rearranged(node, constraint, axis, graph))
    return []


def _rearranged(
    node: Node, constraint: Columns, axis: int, graph: Graph
) -> Iterator[tuple[int, ValueConstraint]]:
    op, first = plain_op_name(node.op), graph.nodes[node.inputs[0]]
    rank = len(node.type.dims or ())
    if op in ("concatenate", "stack") and first.kind == "tuple":
        joined, start = _integer(node.attrs.get("axis")) % rank, 0
        for source in first.inputs:
            field = graph.nodes[source]
            if joined != axis:
                yield (
                    source,
                    _along(constraint.each, field, axis - (op == "stack" and joined < axis)),
                )
            elif op == "stack":
                yield source, constraint.each[start]
                start += 1
            else:
                width = _integer((field.type.dims or ())[axis])
                yield source, _along(constraint.each[start : start + width], field, axis)
                start += width
    elif op == "transpose":
        order = node.attrs.get("axes")
        order = order if isinstance(order, tuple) else tuple(reversed(range(rank)))
        yield node.inputs[0], _along(constraint.each, first, order[axis] % rank)
    elif op in ("add", "subtract", "strided_slice", "take"):  # an offset, or some of the rows
        dims, offset = first.type.dims or (), graph.nodes[node.inputs[-1]]
        keeps_columns = len(dims) == rank and dims[axis] == len(constraint.each)
        if op == "take":
            keeps_columns &= node.attrs.get("axis") not in (None, axis, axis - rank)
        if keeps_columns and (op in ("strided_slice", "take") or offset.kind == "constant"):
            yield node.inputs[0], _along(constraint.each, first, axis)


def _picked_columns(
    node: Node, constraint: ValueConstraint, graph: Graph
) -> tuple[int, ValueConstraint] | None:
    """Constrain only the columns that `node` takes from a tensor of floats, if it takes some."""
    if constraint.below is None and not isinstance(constraint, Columns | Coordinate):
        return None
    picker = graph.nodes[node.inputs[0]] if node.kind == "item" else node
    if picker.kind != "operator" or not picker.inputs:
        return None
    source = graph.nodes[picker.inputs[0]]
    width = (source.type.dims or (None,))[-1]
    if "float" not in source.type.dtype or not isinstance(width, int) or width > _MOST_COLUMNS:
        return None
    places = _places(node, picker, source, width, graph)
    asked = constraint.each if isinstance(constraint, Columns) else (constraint,) * len(places)
    if not places or len(asked) != len(places) or getattr(constraint, "stride", 1) != 1:
        return None
    each = [ValueConstraint()] * width
    for place, column in zip(places, asked, strict=True):
        each[place] = both(each[place], column)
    return picker.inputs[0], columns(each)


def _places(node: Node, picker: Node, source: Node, width: int, graph: Graph) -> Sequence[int]:
    """Return the positions on the last axis of `source` that `node` holds, if they are known."""
    op, attrs, last = plain_op_name(picker.op), picker.attrs, len(source.type.dims or ()) - 1
    is_on_last = attrs.get("axis") in (last, -1)
    if op == "take" and is_on_last and isinstance(v := graph.nodes[picker.inputs[1]].value, Tensor):
        places = [int(place) for place in v.array.flat]
        return places if all(-width <= place < width for place in places) else ()
    if op == "split" and is_on_last and node.kind == "item":
        widths = [_integer((field.dims or (0,))[-1]) for field in picker.type.fields]
        index = _integer(node.attrs.get("index"))
        return range(sum(widths[:index]), sum(widths[: index + 1]))
    begin, axes, strides = attrs.get("begin"), attrs.get("axes"), attrs.get("strides")
    has_unit_strides = not isinstance(strides, tuple) or set(strides) <= {1}
    if op == "strided_slice" and isinstance(begin, tuple) and has_unit_strides:
        starts = dict(
            zip(axes if isinstance(axes, tuple) else range(last + 1), begin, strict=False)
        )
        count = _integer((node.type.dims or (0,))[-1])
        return range(width)[starts.get(last, starts.get(-1, 0)) :][:count]
    return ()


def _axis_of(constraint: Columns, node: Node) -> int | None:
    for axis, dim in enumerate(node.type.dims or ()):
        if dim == len(constraint.each) and _stride(node, axis) == constraint.stride:
            return axis
    return None


def _along(each: Sequence[ValueConstraint], node: Node, axis: int) -> ValueConstraint:
    constraint = columns(each) if each else ValueConstraint()
    if not isinstance(constraint, Columns):
        return constraint
    stride = _stride(node, axis)
    return replace(constraint, stride=stride) if stride else constraint | ValueConstraint()


def _stride(node: Node, axis: int) -> int:
    """The elements between neighbours on an axis, or 0 if a size is symbolic."""
    return math.prod(map(_integer, (node.type.dims or ())[axis + 1 :]))


def _integer(value: object) -> int:
    return value if isinstance(value, int) else 0

"""Works out which values each parameter may have, from the operators that use it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from relaywatch.data.graph import Graph, Node, ValueConstraint, fan_in, plain_op_name
from relaywatch.data.signature import Sizes, size_of, symbols_of
from relaywatch.inputs.columns import RESHAPING, Columns, both, followed_back
from relaywatch.inputs.indices import index_constraints

_POSITIVE = {
    "batch_norm": 4,
    **dict.fromkeys(("divide", "floor_divide", "floor_mod", "mod", "trunc_divide"), 1),
    **dict.fromkeys(("log", "sqrt", "rsqrt", "power"), 0),
    **dict.fromkeys(("quantize", "dequantize"), 1),
}
_REARRANGING = (
    *RESHAPING,
    *("transpose", "broadcast_to", "strided_slice", "split", "concatenate", "stack", "tile"),
    *("repeat", "flip", "reverse", "layout_transform", "tuple", "item"),
    *("broadcast_to_like", "slice_like"),
)


def parameter_constraints(graph: Graph, sizes: Sizes | None = None) -> list[ValueConstraint]:
    """Return a constraint for each parameter: an index's range, a sign, a weight's scale.

    A symbolic size that is not in `sizes` counts as 2, the least that ordinary inputs have.
    """
    constraints = [ValueConstraint()] * len(graph.nodes)
    for position in reversed(range(len(graph.nodes))):
        node = graph.nodes[position]
        followed = followed_back(node, constraints[position], graph)
        passed = () if followed else _passed_on(node, constraints[position], graph)
        by_argument = (*_asked_by(node, graph, sizes or {}), *passed)
        asked = [(node.inputs[i], each) for i, each in by_argument if i < len(node.inputs)]
        for source, constraint in (*asked, *followed):
            constraints[source] = both(constraints[source], constraint)
    return [
        constraint
        for constraint, node in zip(constraints, graph.nodes, strict=True)
        if node.kind == "parameter"
    ]


def _passed_on(
    node: Node, constraint: ValueConstraint, graph: Graph
) -> Iterator[tuple[int, ValueConstraint]]:
    op = plain_op_name(node.op)
    if isinstance(constraint, Columns):
        constraint |= ValueConstraint()  # what holds for every column
    if op in _REARRANGING:
        count = 1 if op.endswith("_like") else len(node.inputs)
        yield from ((argument, constraint) for argument in range(count))
    elif op in ("add", "multiply", "where", "maximum", "minimum"):
        # A variance plus epsilon must be positive, and an index plus an offset in range.
        if constraint.positive or constraint.below is not None:
            kept = replace(
                constraint,
                fan_in=None,
                below=constraint.below and _operand_bound(op, constraint.below),
            )
            yield from ((argument, kept) for argument in range(len(node.inputs)))
    elif op in ("take", "gather", "gather_elements", "gather_nd"):
        holds_integers = graph.nodes[node.inputs[0]].type.dtype.startswith(("int", "uint"))
        if holds_integers or constraint.below is not None:
            yield 0, constraint


def _operand_bound(op: str, bound: int) -> int:
    return {"add": max(1, bound // 2), "multiply": max(1, math.isqrt(bound))}.get(op, bound)


def _asked_by(node: Node, graph: Graph, sizes: Sizes) -> Iterator[tuple[int, ValueConstraint]]:
    if node.kind == "kernel":
        yield from enumerate(node.constraints)  # the rules for its operator's name apply too
    op = plain_op_name(node.op)
    shapes = [_dims(graph.nodes[source], sizes) for source in node.inputs]
    if op in _POSITIVE and (node.kind != "kernel" or op == "batch_norm"):
        yield _POSITIVE[op], ValueConstraint(positive=True)
    if op in ("left_shift", "right_shift"):
        yield 1, ValueConstraint(below=7)
    if op == "dynamic_strided_slice":
        yield from (
            (1, ValueConstraint(below=1)),
            (2, ValueConstraint(positive=True)),
            (3, ValueConstraint(below=3, positive=True)),
        )
    if node.kind == "kernel":
        return
    yield from index_constraints(node, shapes)
    if len(shapes) > 1 and shapes[1] and (count := fan_in(node, shapes[0], shapes[1])):
        yield 1, ValueConstraint(fan_in=count)


def _dims(node: Node, sizes: Sizes) -> list[int]:
    dims = node.type.dims or ()
    return [size_of(dim, sizes) if sizes.keys() >= set(symbols_of(dim)) else 2 for dim in dims]

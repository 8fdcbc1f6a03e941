"""Reads and rebuilds Relay nodes without recursion in Python, and without inferring types."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tvm
from tvm import relay

from relaywatch.data.signature import Type
from relaywatch.ir.compat.relay import with_children, with_data
from relaywatch.ir.tir.nodes import kind_of, to_dim

_LEAVES = ("Var", "GlobalVar", "Op", "Constructor")
_REBUILT = ("Constant", "Call", "Tuple", "TupleGetItem", "Let", "If", "Function")


def post_order(expr: Any) -> list[Any]:
    """Return the nodes of an expression, children first."""
    nodes: list[Any] = []
    relay.analysis.post_order_visit(expr, nodes.append)
    return nodes


def op_name(call: Any) -> str | None:
    """Return the name of the operator that a call applies, or None if it calls a function."""
    return str(call.op.name) if isinstance(call.op, tvm.ir.Op) else None


def checked_type(expr: Any) -> Any | None:
    """Return an expression's inferred type, or None if it has not been inferred."""
    return expr._checked_type_


def model_name(expr: Any) -> str | None:
    """Return the name of the layer that an importer made the expression from, if it is known."""
    span = getattr(expr, "span", None)
    while span is not None and kind_of(span) == "SequentialSpan":
        span = span.spans[0] if len(span.spans) else None
    if span is None or not span.source_name or span.line:  # a parser's span names a file
        return None
    return str(span.source_name.name) or None


def to_type(ty: Any) -> Type:
    """Convert a Relay type to a `Type`. Unknown sizes on one axis are taken to be equal."""
    if isinstance(ty, relay.TupleType):
        return Type("tuple", fields=tuple(map(to_type, ty.fields)))
    if not isinstance(ty, relay.TensorType):
        return Type("opaque")
    dims = (f"?{axis}" if kind_of(d) == "Any" else to_dim(d) for axis, d in enumerate(ty.shape))
    return Type("tensor", str(ty.dtype), tuple(dims))


def replace_constants(function: Any, nodes: list[Any], data_for: Callable[[Any], Any]) -> Any:
    """Return the function with each constant's data replaced, unless `data_for` gives None.

    `nodes` is its `post_order`. A function with references or pattern matching is left as it is.
    """
    if any(kind_of(node) not in _LEAVES + _REBUILT for node in nodes):
        return function
    new: dict[Any, Any] = {}
    for node in nodes:
        if kind_of(node) == "Constant":
            if (data := data_for(node.data)) is not None:
                new[node] = with_data(node, data)
        elif new and kind_of(node) in _REBUILT:
            children = _children(node)
            if any(child in new for child in children):
                new[node] = with_children(node, [new.get(child, child) for child in children])
    return new.get(function, function)


def _children(node: Any) -> list[Any]:
    kind = kind_of(node)
    if kind == "Call":
        return [node.op, *node.args]
    if kind == "Tuple":
        return list(node.fields)
    fields = {
        "TupleGetItem": ["tuple_value"],
        "Let": ["value", "body"],
        "If": ["cond", "true_branch", "false_branch"],
        "Function": ["body"],
    }
    return [getattr(node, field) for field in fields[kind]]

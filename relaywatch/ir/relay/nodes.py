"""Reading and rebuilding Relay nodes without recursion in Python, and without inferring types."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tvm
from tvm import relay

from relaywatch.data.signature import Type
from relaywatch.ir.tir.nodes import kind_of, to_dim

_LEAVES = ("Var", "GlobalVar", "Op", "Constructor")
_REBUILT = ("Constant", "Call", "Tuple", "TupleGetItem", "Let", "If", "Function")


def post_order(expr: Any) -> list[Any]:
    nodes: list[Any] = []
    relay.analysis.post_order_visit(expr, nodes.append)
    return nodes


def op_name(call: Any) -> str | None:
    return str(call.op.name) if isinstance(call.op, tvm.ir.Op) else None


def checked_type(expr: Any) -> Any | None:
    return expr._checked_type_


def model_name(expr: Any) -> str | None:
    """The layer that an importer made the expression from."""
    span = getattr(expr, "span", None)
    while span is not None and kind_of(span) == "SequentialSpan":
        span = span.spans[0] if len(span.spans) else None
    return (str(span.source_name.name) or None) if span is not None and span.source_name else None


def to_type(ty: Any) -> Type:
    """Unknown sizes on the same axis are taken to be one size, as batch sizes are."""
    if isinstance(ty, relay.TupleType):
        return Type("tuple", fields=tuple(map(to_type, ty.fields)))
    if not isinstance(ty, relay.TensorType):
        return Type("opaque")
    dims = (f"?{axis}" if kind_of(d) == "Any" else to_dim(d) for axis, d in enumerate(ty.shape))
    return Type("tensor", str(ty.dtype), tuple(dims))


def replace_constants(function: Any, nodes: list[Any], data_for: Callable[[Any], Any]) -> Any:
    """`data_for` gives a constant's new data, or None. Types, spans and devices are kept."""
    can_rebuild = hasattr(relay.expr, "CallWithFields")  # from TVM 0.10
    if not can_rebuild or any(kind_of(node) not in _LEAVES + _REBUILT for node in nodes):
        return function
    new: dict[Any, Any] = {}
    for node in nodes:
        if kind_of(node) == "Constant":
            if (data := data_for(node.data)) is not None:
                new[node] = relay.expr.ConstantWithFields(node, data)
        elif new and kind_of(node) in _REBUILT:
            children = _children(node)
            if any(child in new for child in children):
                new[node] = _with_children(node, [new.get(child, child) for child in children])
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


def _with_children(node: Any, children: list[Any]) -> Any:
    kind = kind_of(node)
    if kind == "Call":
        return relay.expr.CallWithFields(node, children[0], children[1:])
    if kind == "Tuple":
        return relay.expr.TupleWithFields(node, children)
    if kind == "Let":
        return relay.expr.LetWithFields(node, None, *children)
    if kind == "Function":
        return relay.function.FunctionWithFields(node, None, *children)
    return getattr(relay.expr, f"{kind}WithFields")(node, *children)

"""The parts of Relay's API that differ between TVM 0.8 and 0.19."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import tvm
from tvm import relay

from relaywatch.ir.compat.features import (
    has_infer_type_local,
    has_relay_parser,
    has_relay_with_fields,
)
from relaywatch.ir.compat.nodes import kind_of


def parser_source() -> str:
    """Return the source of the function that parses Relay text, for a script to call."""
    return "relay.parse" if has_relay_parser() else "tvm.parser.parse"


def parse(text: str, meta_table: dict[str, list[Any]] | None = None) -> Any:
    """Return the module that Relay text describes. `meta_table` has the values of `meta[...]`."""
    parser = relay if has_relay_parser() else import_module("tvm.parser")
    return parser.parse(text, init_meta_table=meta_table)


def inferred_type(expr: Any) -> Any:
    """Return the type of an expression that is not in a module."""
    if has_infer_type_local():
        return relay.transform.InferTypeLocal(expr)
    return relay.transform.InferType()(tvm.IRModule.from_expr(expr))["main"].body.checked_type


def compile_engine() -> Any:
    """Return the module that has `select_implementation`. It was renamed shortly before 0.8."""
    return getattr(relay.backend, "te_compiler", None) or relay.backend.compile_engine


def with_data(constant: Any, data: Any) -> Any:
    """Return a constant that holds `data`. From 0.12 it keeps the old one's type and device."""
    if has_relay_with_fields():
        return relay.expr.ConstantWithFields(constant, data)
    return relay.Constant(data)


def with_children(node: Any, children: list[Any]) -> Any:
    """Return a copy of a node with other children. From 0.12 it keeps its type and device.

    The children of a call are its callee and its arguments; of a `Let`, its value and its body; and
    of a function, its body.
    """
    kind = kind_of(node)
    if not has_relay_with_fields():
        return _constructed(node, children)
    if kind == "Call":
        return relay.expr.CallWithFields(node, children[0], children[1:])
    if kind == "Tuple":
        return relay.expr.TupleWithFields(node, children)
    if kind == "Let":
        return relay.expr.LetWithFields(node, None, *children)
    if kind == "Function":
        return relay.function.FunctionWithFields(node, None, *children)
    return getattr(relay.expr, f"{kind}WithFields")(node, *children)


def _constructed(node: Any, children: list[Any]) -> Any:
    kind = kind_of(node)
    if kind == "Call":
        return relay.Call(children[0], children[1:], node.attrs, node.type_args, node.span)
    if kind == "Tuple":
        return relay.Tuple(children, node.span)
    if kind == "TupleGetItem":
        return relay.TupleGetItem(*children, node.index)
    if kind == "Let":
        return relay.Let(node.var, *children)
    if kind == "Function":
        return relay.Function(node.params, *children, node.ret_type, node.type_params, node.attrs)
    return relay.If(*children)

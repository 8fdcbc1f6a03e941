"""Cuts and resizes a Relay function. Spans are dropped, and with them the model's layer names."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tvm
from tvm import relay

from relaywatch.data.cuts import Cut, Item, Sketch
from relaywatch.errors import Unsupported
from relaywatch.ir.compat.arrays import tensor_data
from relaywatch.ir.compat.features import has_relay_with_fields
from relaywatch.ir.compat.relay import inferred_type
from relaywatch.ir.editing.shapes import fitted_shape
from relaywatch.ir.protocol import Shapes
from relaywatch.ir.relay.nodes import model_name, op_name, post_order, replace_constants, to_type
from relaywatch.ir.tir.nodes import kind_of

_SIZE_ATTRIBUTES = ("channels", "units", "groups")


class RelayEditor:
    """Implements `Editor` for Relay."""

    def with_constants(self, function: Any, data_for: Callable[[Any], Any | None]) -> Any:
        """Replace the data of constants."""
        if not isinstance(function, relay.Function):
            return function
        if not has_relay_with_fields() and self.callees(function):
            return function  # a copy would lose its types, and calls of kernels cannot be retyped
        return replace_constants(function, post_order(function), data_for)

    def callees(self, function: Any) -> list[Any]:
        """Return the global variables that the function mentions."""
        nodes = post_order(function) if isinstance(function, relay.Function) else []
        return [node for node in nodes if kind_of(node) == "GlobalVar"]

    def typed(self, module: Any) -> Any:
        """Apply `InferType`."""
        return relay.transform.InferType()(module)

    def module_like(self, module: Any, functions: Mapping[Any, Any]) -> Any:
        """Return an IRModule of `functions`, with the type definitions of `module`."""
        return tvm.IRModule(dict(functions), type_definitions=module.type_definitions)

    def sketch(self, module: Any, entry: str) -> Sketch:
        """Return the expressions of `entry` as a list of values. It must be plain dataflow."""
        function = module[entry]
        nodes, count = _nodes(function), len(function.params)
        places = {node: index for index, node in enumerate(nodes)}
        items = (
            Item(
                str(getattr(node, "name_hint", None) or model_name(node) or ""),
                (op_name(node) or "function") if kind_of(node) == "Call" else None,
                to_type(node.checked_type),
                tuple(places[operand] for operand in _operands(node)),
            )
            for node in nodes
        )
        return Sketch(tuple(items), count, count, (places[function.body],))

    def cut(self, module: Any, entry: str, cut: Cut) -> Any:
        """Return a function of only the expressions that `cut` keeps."""
        nodes = _nodes(module[entry])
        parameters = _variables([nodes[index] for index in cut.parameters], None)
        new = {nodes[i]: made for i, made in zip(cut.parameters, parameters, strict=True)}
        new |= {nodes[i]: relay.Constant(tensor_data(t)) for i, t in cut.constants.items()}
        for index in sorted([*cut.body, *cut.aliases]):
            is_alias = index in cut.aliases
            node = nodes[index]
            new[node] = new[nodes[cut.aliases[index]]] if is_alias else _copy(node, new, {})
        results = [new[nodes[index]] for index in cut.results]
        return relay.Function(parameters, results[0] if len(results) == 1 else relay.Tuple(results))

    def resized(self, module: Any, entry: str, shapes: Shapes, sizes: Mapping[int, int]) -> Any:
        """Return `entry` for these shapes, with the attributes that repeat a size updated."""
        function = module[entry]
        parameters = _variables(function.params, shapes)
        new = dict(zip(function.params, parameters, strict=True))
        for node in _nodes(function)[len(parameters) :]:
            new[node] = _copy(node, new, sizes)
        return relay.Function(parameters, new[function.body])


def _operands(node: Any) -> list[Any]:
    kind = kind_of(node)
    if kind in ("Var", "Constant"):
        return []
    if kind == "Call" and kind_of(node.op) in ("Op", "Function", "GlobalVar"):
        return list(node.args)
    if kind in ("Tuple", "TupleGetItem"):
        return list(node.fields) if kind == "Tuple" else [node.tuple_value]
    raise Unsupported(f"it has {kind} expressions")


def _nodes(function: Any) -> list[Any]:
    """Return the parameters, then each value after its operands. A fused call is one value."""
    found = dict.fromkeys(function.params)
    pending = [function.body]
    while pending:
        if missing := [operand for operand in _operands(pending[-1]) if operand not in found]:
            pending += reversed(missing)
        else:
            found[pending.pop()] = None
    return list(found)


def _variables(nodes: Sequence[Any], shapes: Shapes | None) -> list[Any]:
    """Return new parameters for these nodes, with names that the text format can parse."""
    made: dict[str, Any] = {}
    for index, node in enumerate(nodes):
        name, shape = str(getattr(node, "name_hint", "")), shapes and shapes[index]
        if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) or name in made:
            name = next(n for i in range(len(nodes) + 1) if (n := f"x{i}") not in made)
        kind = getattr(node, "type_annotation", None) or node.checked_type
        made[name] = relay.var(name, relay.TensorType(shape, kind.dtype) if shape else kind)
    return list(made.values())


def _copy(node: Any, new: Mapping[Any, Any], sizes: Mapping[int, int]) -> Any:
    kind, operands = kind_of(node), [new[operand] for operand in _operands(node)]
    if kind == "Call":
        return relay.Call(node.op, operands, _attributes(node, operands, sizes))
    if kind == "Constant":
        return relay.Constant(node.data)
    return relay.Tuple(operands) if kind == "Tuple" else relay.TupleGetItem(*operands, node.index)


def _attributes(call: Any, operands: Sequence[Any], sizes: Mapping[int, int]) -> Any:
    """Return a call's attributes, with those that repeat a changed size updated."""
    if not sizes or call.attrs is None:
        return call.attrs
    fields = {str(key): call.attrs[key] for key in call.attrs.keys()}  # noqa: SIM118
    changed: dict[str, Any] = {}
    if op_name(call) == "reshape":
        count = math.prod(_shape_of(operands[0]))
        changed["newshape"] = fitted_shape([int(n) for n in fields["newshape"]], count, sizes)
    for key in _SIZE_ATTRIBUTES if len(operands) > 1 else ():
        size = 0 if fields.get(key) is None else int(fields[key])
        if size in sizes and _weight_axis(fields, key, operands[1]) != size:
            changed[key] = sizes[size]
    if not changed:
        return call.attrs
    return tvm.ir.make_node(str(call.attrs).partition("(")[0], **{**fields, **changed})


def _weight_axis(fields: Mapping[str, Any], key: str, weight: Any) -> int:
    """The number of output channels. The groups change with it, as a depthwise operator's must."""
    layout = "OI" if key == "units" else str(fields.get("kernel_layout") or "O")
    return _shape_of(weight)[max(layout.find("O"), 0)]


def _shape_of(expr: Any) -> list[int]:
    return [int(size) for size in inferred_type(expr).shape]

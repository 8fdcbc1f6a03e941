"""Converts a typed Relay function to a `Graph`, with the functions that it calls inlined."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from relaywatch.data.graph import Graph, Node
from relaywatch.data.snapshot import Kernel
from relaywatch.ir.attributes import plain_attributes
from relaywatch.ir.relay.names import RESULT
from relaywatch.ir.relay.nodes import checked_type, model_name, op_name, to_type
from relaywatch.ir.tir.nodes import attribute, kind_of
from relaywatch.ir.weights import WeightTable

_Scope = dict[Any, int]
_ANONYMOUS = "function"


def dataflow_of(
    entry: str,
    functions: Mapping[str, Any],
    kernels: Mapping[str, Kernel],
    weights: WeightTable,
    names: Mapping[Any, str],
) -> Graph:
    """Return the graph of the function `entry`. `names` are the module's `printed_names`."""
    builder, scope = _Builder(functions, kernels, weights, names, entry), {}
    for parameter in functions[entry].params:
        name, ty = names.get(parameter, f"%{parameter.name_hint}"), checked_type(parameter)
        scope[parameter] = builder.add(Node("parameter", name, "parameter", to_type(ty)))
    result = builder.visit(functions[entry].body, scope)
    return Graph(tuple(builder.nodes), (result,))


class _Builder:
    def __init__(
        self,
        functions: Mapping[str, Any],
        kernels: Mapping[str, Kernel],
        weights: WeightTable,
        names: Mapping[Any, str],
        entry: str,
    ) -> None:
        self.nodes: list[Node] = []
        self._functions, self._kernels, self._weights = functions, kernels, weights
        self._open = [entry]
        self._local_functions: dict[Any, Any] = {}
        self._names, self._results = names, [RESULT]
        self._groups = 0

    def add(self, node: Node) -> int:
        if len(self._open) > 1:
            node = replace(node, group=self._open[1], call=self._groups)
        self.nodes.append(node)
        return len(self.nodes) - 1

    def visit(self, expr: Any, scope: _Scope) -> int:
        while kind_of(expr) == "Let":
            if kind_of(expr.value) == "Function":
                self._local_functions[expr.var] = expr.value
            else:
                scope[expr.var] = self.visit(expr.value, scope)
            expr = expr.body
        if expr not in scope:
            scope[expr] = self._node(expr, scope)
        return scope[expr]

    def _node(self, expr: Any, scope: _Scope) -> int:
        kind, ty = kind_of(expr), to_type(checked_type(expr))
        if kind == "Call":
            return self._call(expr, scope)
        if kind == "Tuple":
            return self.add(Node("tuple", "", "tuple", ty, self._visit_all(expr.fields, scope)))
        if kind == "TupleGetItem":
            source = self.visit(expr.tuple_value, scope)
            if self.nodes[source].kind == "tuple":
                return self.nodes[source].inputs[int(expr.index)]
            return self.add(Node("item", "", "item", ty, (source,), {"index": int(expr.index)}))
        if kind == "If":
            parts = self._visit_all([expr.cond, expr.true_branch, expr.false_branch], scope)
            return self.add(Node("operator", self._name(expr), "if", ty, parts))
        value = self._weights.value_of(expr.data) if kind == "Constant" else None
        return self.add(Node("constant", "", "constant", ty, value=value))

    def _visit_all(self, exprs: Any, scope: _Scope) -> tuple[int, ...]:
        return tuple([self.visit(expr, scope) for expr in exprs])

    def _name(self, expr: Any) -> str:
        return self._names.get(expr, self._results[-1])

    def _call(self, call: Any, scope: _Scope) -> int:
        op, callee, arguments = op_name(call), call.op, call.args
        if op == "on_device":
            return self.visit(arguments[0], scope)
        if op == "call_lowered" and kind_of(arguments[1]) == "Tuple":
            op, callee, arguments = None, arguments[0], arguments[1].fields
        if op == "vm.invoke_tvm_op" and all(kind_of(a) == "Tuple" for a in list(arguments)[1:]):
            op, callee, arguments = None, arguments[0], [*arguments[1].fields, *arguments[2].fields]
            if kind_of(callee) != "GlobalVar":  # shape arithmetic that is not lowered yet
                op = "vm.invoke_tvm_op"
        inputs, ty = self._visit_all(arguments, scope), to_type(checked_type(call))
        name, layer = self._name(call), model_name(call)
        if op is not None:
            attrs = plain_attributes(call.attrs)
            return self.add(Node("operator", name, op, ty, inputs, attrs, layer=layer))
        label = str(getattr(callee, "name_hint", _ANONYMOUS))
        is_kernel = label in self._kernels or label not in self._functions
        if kind_of(callee) == "GlobalVar" and is_kernel:
            return self.add(Node("kernel", name, label, ty, inputs, layer=layer))
        function = callee if kind_of(callee) == "Function" else self._local_functions.get(callee)
        function = self._functions.get(label) if kind_of(callee) == "GlobalVar" else function
        if function is None or (label in self._open and label != _ANONYMOUS):
            return self.add(Node("operator", name, label, ty, inputs, layer=layer))
        outer = scope if callee in self._local_functions else {}
        start = len(self.nodes)
        self._groups += len(self._open) == 1
        self._open.append(label)
        self._results.append(name)
        result = self.visit(
            function.body, {**outer, **dict(zip(function.params, inputs, strict=True))}
        )
        self._open.pop()
        self._results.pop()
        if label == _ANONYMOUS and len(self._open) == 1:
            self._name_group(start, attribute(function, "Composite"))
        return result

    def _name_group(self, start: int, composite: Any) -> None:
        """Fused functions have no names until they are lowered."""
        members = self.nodes[start:]
        ops = [node.op.removeprefix("nn.") for node in members if node.kind == "operator"]
        name = str(composite or "_".join(["fused", *ops]))
        self.nodes[start:] = [replace(node, group=name) for node in members]

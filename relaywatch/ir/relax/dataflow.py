"""Converts a Relax function to a `Graph`, with the functions that it calls inlined."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from tvm import relax

from relaywatch.data.graph import Graph, Node, ValueConstraint
from relaywatch.data.signature import Type
from relaywatch.data.snapshot import Kernel
from relaywatch.data.tensors import Shape, Value
from relaywatch.ir.attributes import plain_attributes
from relaywatch.ir.relax.names import printed_name
from relaywatch.ir.relax.nodes import (
    bindings_of,
    callee_and_arguments,
    callee_name,
    constant_data,
    to_type,
)
from relaywatch.ir.tir.analysis.uses import ParameterUses
from relaywatch.ir.tir.kernel import load
from relaywatch.ir.tir.nodes import kind_of
from relaywatch.ir.weights import WeightTable


def dataflow_of(
    entry: str, functions: Mapping[str, Any], kernels: Mapping[str, Kernel], weights: WeightTable
) -> Graph:
    """Return the graph of the function `entry`.

    Reading `kernels` is the slow part. If they are left out, the nodes that call them only lack
    `constraints` and `writes`.
    """
    builder = _Builder(functions, kernels, weights)
    parameters = [
        builder.add(Node("parameter", printed_name(variable), "parameter", to_type(variable.ty)))
        for variable in functions[entry].params
    ]
    result = builder.inline(entry, functions[entry], parameters)
    return Graph(tuple(builder.nodes), (result,))


class _Builder:
    def __init__(
        self, functions: Mapping[str, Any], kernels: Mapping[str, Kernel], weights: WeightTable
    ) -> None:
        self.nodes: list[Node] = []
        self._functions, self._kernels, self._weights = functions, kernels, weights
        self._open: list[str] = []
        self._variables: dict[Any, int] = {}
        self._local_functions: dict[Any, Any] = {}
        self._calls = 0

    def add(self, node: Node) -> int:
        if len(self._open) > 1:
            node = replace(node, group=self._open[1], call=self._calls)
        self.nodes.append(node)
        return len(self.nodes) - 1

    def inline(self, name: str, function: Any, arguments: list[int]) -> int:
        self._calls += len(self._open) == 1
        self._variables.update(zip(function.params, arguments, strict=False))
        self._open.append(name)
        result = self._visit(function.body, name)
        self._open.pop()
        return result

    def _visit(self, expr: Any, name: str) -> int:
        if isinstance(expr, relax.Var) and (known := self._variables.get(expr)) is not None:
            return known
        kind = kind_of(expr)
        if kind == "SeqExpr":
            for binding in bindings_of(expr):
                self._bind(binding.var, binding.value)
            return self._visit(expr.body, name)
        if (data := constant_data(expr)) is not None:
            weight = self._weights.value_of(data)
            ty = _shared(Type("tensor", weight.dtype, weight.shape))
            return self.add(Node("constant", name, "constant", ty, value=weight))
        ty = _shared(to_type(expr.ty))
        if kind == "Call" and ty.kind != "scalar":
            return self._call(expr, name, ty)
        if kind == "Tuple":
            return self.add(Node("tuple", name, "tuple", ty, self._visit_all(expr.fields)))
        if kind == "TupleGetItem":
            (source,) = self._visit_all([expr.tuple_value])
            if self.nodes[source].kind == "tuple":
                return self.nodes[source].inputs[int(expr.index)]
            return self.add(Node("item", name, "item", ty, (source,), {"index": int(expr.index)}))
        if kind == "If":
            parts = self._visit_all([expr.cond, expr.true_branch, expr.false_branch])
            return self.add(Node("operator", name, "if", ty, parts))
        return self.add(Node("constant", name, "constant", ty, value=self._value(expr, ty)))

    def _bind(self, variable: Any, value: Any) -> None:
        name = str(variable.name)
        if isinstance(value, relax.Function):
            self._local_functions[variable] = value
        index = self._variables[variable] = self._visit(value, name)
        # Once memory is explicit, the model's name for a result is an alias of its allocation.
        if isinstance(value, relax.Var) and self.nodes[index].name.startswith("alloc"):
            self.nodes[index] = replace(self.nodes[index], name=name)

    def _visit_all(self, exprs: Any) -> tuple[int, ...]:
        return tuple(self._visit(expr, "") for expr in exprs)

    def _call(self, call: Any, name: str, ty: Type) -> int:
        callee, arguments = callee_and_arguments(call)
        op, inputs = callee_name(callee), self._visit_all(arguments)
        is_global = kind_of(callee) == "GlobalVar"
        if is_global and (op in self._kernels or op not in self._functions):
            constraints, writes = _uses(self._kernels[op]) if op in self._kernels else ((), ())
            return self.add(
                Node("kernel", name, op, ty, inputs, constraints=constraints, writes=writes)
            )
        function = self._functions[op] if is_global else self._local_functions.get(callee)
        if isinstance(function, relax.Function) and op not in self._open:
            return self.inline(op, function, list(inputs))
        return self.add(Node("operator", name, op, ty, inputs, plain_attributes(call.attrs)))

    def _value(self, expr: Any, ty: Type) -> Value:
        kind = kind_of(expr)
        sizes = tuple(dim for dim in ty.dims or () if isinstance(dim, int))
        if kind == "ShapeExpr" and sizes == ty.dims:
            return Shape(sizes)
        if kind in ("IntImm", "FloatImm"):
            return int(expr) if kind == "IntImm" else float(expr.value)
        return None


@lru_cache(4096)
def _shared(ty: Type) -> Type:
    """Return one object for all equal types, so that each is sent to the user's process once."""
    return ty


@lru_cache(4096)
def _uses(kernel: Kernel) -> tuple[tuple[ValueConstraint, ...], tuple[int, ...]]:
    """Return the kernel's constraint on each argument, and the arguments that it writes to."""
    uses = ParameterUses(load(kernel).function)
    parameters = uses.signature("").parameters
    return tuple(uses.constraints()), tuple(i for i, p in enumerate(parameters) if p.access != "in")

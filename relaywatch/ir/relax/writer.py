"""Writes a generated Relax function, one call at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, reduce
from typing import Any

import tvm
from tvm import relax

from relaywatch.data.generated import FunctionForm, GeneratedTensor, IndexMap, TypedCall
from relaywatch.data.signature import FORMULAS, Dim, Formula
from relaywatch.data.tensors import Array
from relaywatch.ir.attributes import operator_of
from relaywatch.ir.compat.arrays import aligned_copy, to_tvm
from relaywatch.ir.compat.nodes import identity
from relaywatch.ir.relax.nodes import rebuild, replace_constants, to_type
from relaywatch.ir.tir.nodes import kind_of, tir, to_dim


@cache
def builder_of(operator: str) -> Callable[..., Any] | None:
    """Return the function of `relax.op` that calls the operator with this short name."""
    found = reduce(lambda home, name: getattr(home, name, None), operator.split("."), relax.op)
    return found if callable(found) else None


class RelaxWriter:
    """Implements `GraphWriter`. It applies no pass, since the passes are what is under test."""

    def __init__(self) -> None:
        self._builder = relax.BlockBuilder()
        self._symbols: dict[str, Any] = {}
        self._parameters: list[Any] = []
        self._defining: dict[str, Any] = {}  # by symbol; these are kept even if they are not read
        self._bindings: list[tuple[Any, Any]] = []
        self._in_callees: set[int] = set()

    def parameter(self, name: str, dims: Sequence[Dim], dtype: str) -> Any:
        """Return a new parameter."""
        shape = [self._size(dim) for dim in dims]
        self._parameters.append(parameter := relax.Var(name, relax.TensorType(shape, dtype)))
        for symbol in (dim for dim in dims if isinstance(dim, str)):
            self._defining.setdefault(symbol, parameter)
        return parameter

    def constant(self, values: Array) -> Any:
        """Return a constant."""
        return relax.const(to_tvm(aligned_copy(values)))

    def _size(self, dim: Dim) -> Any:
        if isinstance(dim, Formula):
            combine = getattr(tir, dim.operator, None) or FORMULAS[dim.operator]
            return combine(self._size(dim.left), self._size(dim.right))
        if isinstance(dim, str):
            return self._symbols.setdefault(dim, tir.Var(dim, "int64"))
        return dim

    def typed(self, operator: str, arguments: Mapping[str, Any]) -> TypedCall | None:
        """Return the call with its type, or None if TVM refuses it."""
        tensors: dict[int, GeneratedTensor] = {}

        def written(value: Any) -> Any:
            if isinstance(value, GeneratedTensor):
                tensors[identity(value.expression)] = value
                return value.expression
            if isinstance(value, IndexMap):
                return _index_map(value)
            if isinstance(value, Formula) or (isinstance(value, str) and value in self._symbols):
                return self._size(value)
            return type(value)(map(written, value)) if isinstance(value, list | tuple) else value

        def plain(node: Any) -> Any:
            kind = kind_of(node)
            if kind in ("Tuple", "ShapeExpr"):
                return tuple(map(plain, node.fields if kind == "Tuple" else node.values))
            if identity(node) in tensors:
                return tensors[identity(node)]
            if kind == "PrimValue":
                return plain(node.value)
            return node.value if kind == "FloatImm" else to_dim(node)

        builder = builder_of(operator)
        assert builder is not None
        try:
            made = builder(**{name: written(value) for name, value in arguments.items()})
            call = self._builder.normalize(made)
            return TypedCall(
                call, operator_of(call), tuple(map(plain, call.args)), to_type(call.ty)
            )
        except Exception:  # the builders and type inference raise anything
            return None

    def bind(self, call: TypedCall, *, in_callee: bool) -> list[Any]:
        """Add a call, and an item for each member of a tuple that it gives."""
        variable = self._bound(call.expression)
        if in_callee:
            self._in_callees.add(identity(variable))
        if call.type.kind != "tuple":
            return [variable]
        return [self._bound(relax.TupleGetItem(variable, n)) for n in range(len(call.type.fields))]

    def through_tuple(self, tensors: Sequence[GeneratedTensor], index: int) -> Any:
        """Bind a tuple, and then its item."""
        packed = self._bound(relax.Tuple([tensor.expression for tensor in tensors]))
        return self._bound(relax.TupleGetItem(packed, index))

    def _bound(self, value: Any) -> Any:
        value = self._builder.normalize(value)
        self._bindings.append((relax.Var(f"lv{len(self._bindings)}", value.ty), value))
        return self._bindings[-1][0]

    def finish(self, outputs: Sequence[Any], form: FunctionForm) -> Any:
        """Emit the bindings that the outputs need, and the others if `form` keeps dead code."""
        used, kept = set(map(identity, [*outputs, *self._defining.values()])), []
        for variable, value in reversed(self._bindings):
            if identity(variable) in used or form.keeps_dead_code:
                kept.append((variable, value))
                used.update(map(identity, _variables(value)))
        parameters = [each for each in self._parameters if identity(each) in used]
        attributes = {"num_input": 1} if form.declares_weights and len(parameters) > 1 else None
        builder = relax.BlockBuilder()
        emitted: dict[int, Any] = {}

        def current(value: Any) -> Any:
            return rebuild(value, lambda leaf: emitted.get(identity(leaf), leaf))

        def emit_all() -> Any:
            for variable, value in reversed(kept):
                value = current(value)
                if identity(variable) in self._in_callees:
                    value = _call_of_callee(builder, value, parameters[:1], f"f_{variable.name}")
                emitted[identity(variable)] = builder.emit(value)
            results = [emitted[identity(output)] for output in outputs]
            if form.nests_outputs:
                return relax.Tuple([results[0], *map(relax.Tuple, filter(None, [results[1:]]))])
            return results[0] if len(results) == 1 else relax.Tuple(results)

        with builder.function("main", parameters, attributes):
            if form.is_dataflow:
                with builder.dataflow():
                    result = builder.emit_output(emit_all())
            else:
                result = emit_all()
            builder.emit_func_output(result)
        return builder.get()


def _variables(value: Any) -> list[Any]:
    """The tensors and tuples that a value reads, without the symbolic sizes."""
    found: dict[int, Any] = {}

    def note(leaf: Any) -> Any:
        if isinstance(leaf, relax.Var) and to_type(leaf.ty).kind != "scalar":
            found[identity(leaf)] = leaf
        return leaf

    rebuild(value, note)
    return list(found.values())


def _call_of_callee(builder: Any, value: Any, unused: Sequence[Any], name: str) -> Any:
    """Add a private function that computes `value` and also takes `unused`. Return its call."""
    arguments = [*_variables(value), *unused]
    parameters = [relax.Var(f"p{n}", each.ty) for n, each in enumerate(arguments)]
    inside = {identity(a): p for a, p in reversed(list(zip(arguments, parameters, strict=True)))}
    # Fusion takes a constant that two functions share for an error, and no saved module shows that.
    own, value = relax.BlockBuilder(), replace_constants(value, lambda data: data)
    with own.function(name, parameters, private=True):
        with own.dataflow():
            result = own.emit_output(rebuild(value, lambda leaf: inside.get(identity(leaf), leaf)))
        own.emit_func_output(result)
    return builder.add_func(own.get()[name], name)(*arguments)


def _index_map(wanted: IndexMap) -> Any:
    def moved(*indices: Any) -> list[Any]:
        result = [indices[axis] for axis in wanted.order]
        if wanted.blocked is not None:
            result.append(result[wanted.blocked] % wanted.factor)
            result[wanted.blocked] //= wanted.factor
        return result

    return tvm.tirx.IndexMap.from_func(moved, ndim=len(wanted.order))

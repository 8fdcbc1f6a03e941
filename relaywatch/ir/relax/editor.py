"""Cuts and resizes a Relax function. Types are inferred again, so a bad edit raises."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tvm
from tvm import relax

from relaywatch.data.cuts import Cut, Item, Sketch
from relaywatch.errors import Unsupported
from relaywatch.ir.compat.arrays import tensor_data
from relaywatch.ir.editing.shapes import fitted_shape
from relaywatch.ir.protocol import Shapes
from relaywatch.ir.relax.nodes import (
    bindings_of,
    callee_and_arguments,
    callee_name,
    constant_data,
    op_name,
    rebuild,
    replace_constants,
    to_type,
)
from relaywatch.ir.tir.nodes import attribute, kind_of

_EXPLICIT_MEMORY = ("alloc_", "kill_", "vm.builtin")
_CACHES = ("kv_cache", "kv_state", "rnn_state")


class RelaxEditor:
    """Implements `Editor` for Relax."""

    def with_constants(self, function: Any, data_for: Callable[[Any], Any | None]) -> Any:
        """Replace the data of constants, and drop the attribute `params`."""
        function = replace_constants(function, data_for)
        # Attached weights reach the function as inputs, and may be markers.
        return (
            function if attribute(function, "params") is None else function.without_attr("params")
        )

    def callees(self, function: Any) -> list[Any]:
        """Return the global variables that the function mentions."""
        leaves: list[Any] = []
        rebuild(function, lambda node: leaves.append(node) or node)  # type: ignore[func-returns-value]
        return [leaf for leaf in leaves if kind_of(leaf) == "GlobalVar"]

    def typed(self, module: Any) -> Any:
        """Return the module as it is, since Relax infers types as it builds a function."""
        return module

    def module_like(self, module: Any, functions: Mapping[Any, Any]) -> Any:
        """Return an IRModule of `functions`, with the `global_infos` of `module`."""
        return tvm.IRModule(dict(functions), global_infos=module.global_infos)

    def sketch(self, module: Any, entry: str) -> Sketch:
        """Return the parameters and the bindings of `entry` as a list of values."""
        function = module[entry]
        places = {variable: index for index, variable in enumerate(function.params)}
        items = [Item(str(v.name), None, to_type(v.ty)) for v in function.params]
        result = function.body.body
        for binding in bindings_of(function.body):
            value = binding.value
            inputs = tuple(places[v] for v in relax.analysis.free_vars(value) if v in places)
            places[binding.var] = len(items)
            items.append(Item(str(binding.var.name), _op(binding), to_type(binding.var.ty), inputs))
        results = tuple(places[v] for v in relax.analysis.free_vars(result) if v in places)
        inputs_count = attribute(function, "num_input")
        count = len(function.params)
        return Sketch(
            tuple(items), count, count if inputs_count is None else int(inputs_count), results
        )

    def cut(self, module: Any, entry: str, cut: Cut) -> Any:
        """Return a function of only the bindings that `cut` keeps."""
        function = module[entry]
        old = [*function.params, *(binding.var for binding in bindings_of(function.body))]
        parameters = [old[index] for index in cut.parameters]
        new = {v: relax.Var(str(v.name), v.ty) for v in parameters}
        new |= {old[i]: relax.const(tensor_data(tensor)) for i, tensor in cut.constants.items()}
        aliases = {old[index]: old[source] for index, source in cut.aliases.items()}
        results = [old[index] for index in cut.results]
        wanted = {old[index] for index in cut.body}
        made = _Copy(module, new, aliases).of(function, parameters, wanted, results)
        has_weights = attribute(function, "num_input") is not None
        return made.with_attr("num_input", cut.first_weight) if has_weights else made

    def resized(self, module: Any, entry: str, shapes: Shapes, sizes: Mapping[int, int]) -> Any:
        """Return `entry` with its symbolic sizes bound, and for these shapes."""
        function = module[entry]
        pairs = zip(function.params, shapes, strict=True)
        symbols = {
            dim: size
            for variable, shape in pairs
            for dim, size in zip(to_type(variable.ty).dims or (), shape or (), strict=False)
            if isinstance(dim, str) and dim.isidentifier()
        }
        function = function.bind_symbolic_vars(symbols) if symbols else function
        if sizes and self.callees(function):
            raise Unsupported("its kernels have fixed shapes")
        new = {
            v: relax.Var(str(v.name), v.ty if s is None else relax.TensorType(s, v.ty.dtype))
            for v, s in zip(function.params, shapes, strict=True)
        }
        everything = {binding.var for binding in bindings_of(function.body)}
        copy = _Copy(module, new, {}, sizes)
        return copy.of(function, function.params, everything, [function.body.body])


def _op(binding: Any) -> str | None:
    value, kind = binding.value, kind_of(binding.value)
    if kind_of(binding) == "MatchCast" or kind in ("If", "Function"):
        return kind_of(binding) if kind_of(binding) == "MatchCast" else kind
    if kind != "Call":
        return None
    name = callee_name(callee_and_arguments(value)[0])
    if any(mark in name for mark in _EXPLICIT_MEMORY) and not any(c in name for c in _CACHES):
        raise Unsupported("its memory is explicit, so a cut could leave a tensor unwritten")
    return name


class _Copy:
    def __init__(
        self,
        module: Any,
        new: dict[Any, Any],
        aliases: Mapping[Any, Any],
        sizes: Mapping[int, int] | None = None,
    ) -> None:
        self._builder, self._new, self._aliases = relax.BlockBuilder(module), new, aliases
        self._sizes = sizes or {}

    def of(
        self, function: Any, parameters: Sequence[Any], wanted: set[Any], results: Sequence[Any]
    ) -> Any:
        builder, made = self._builder, [self._new[parameter] for parameter in parameters]
        kept = [[b for b in block.bindings if b.var in wanted] for block in function.body.blocks]
        builder.begin_scope(made)
        blocks = []
        for number, block in enumerate(function.body.blocks):
            is_dataflow = kind_of(block) == "DataflowBlock"
            later = [*results, *(b.value for rest in kept[number + 1 :] for b in rest)]
            escaping = {self._source(v) for e in later for v in relax.analysis.free_vars(e)}
            (builder._begin_dataflow_block if is_dataflow else builder._begin_binding_block)()
            for binding in kept[number]:
                self._bind(binding, is_output=is_dataflow and binding.var in escaping)
            blocks.append(builder._end_block())
        fields = [self._value(result) for result in results]
        body = relax.SeqExpr(blocks, fields[0] if len(fields) == 1 else relax.Tuple(fields))
        body = builder.normalize(body)
        builder.end_scope()
        return relax.Function(made, body, None, function.is_pure, function.attrs)

    def _source(self, variable: Any) -> Any:
        return self._aliases.get(variable, variable)

    def _bind(self, binding: Any, *, is_output: bool) -> None:
        builder, name, value = self._builder, str(binding.var.name), self._value(binding.value)
        if kind_of(binding) == "MatchCast":
            value = builder.match_cast(value, binding.ty, name)
        if is_output or kind_of(binding) != "MatchCast":
            value = (builder.emit_output if is_output else builder.emit)(value, name)
        self._new[binding.var] = value

    def _value(self, expr: Any) -> Any:
        kind = kind_of(expr)
        if isinstance(expr, relax.Var):
            return self._new.get(self._source(expr), expr)
        if (data := constant_data(expr)) is not None:
            return relax.const(data)
        if kind == "Tuple":
            return self._builder.normalize(relax.Tuple([self._value(f) for f in expr.fields]))
        if kind == "TupleGetItem":
            return relax.TupleGetItem(self._value(expr.tuple_value), expr.index)
        if kind == "Call":
            arguments = [self._value(argument) for argument in expr.args]
            if self._sizes and op_name(expr) in ("relax.reshape", "relax.broadcast_to"):
                arguments[1] = self._shape(op_name(expr), *arguments)
            return relax.Call(self._value(expr.op), arguments, expr.attrs, list(expr.ty_args))
        return rebuild(expr, self._value) if kind in ("If", "Function") else expr

    def _shape(self, op: str | None, data: Any, shape: Any) -> Any:
        sizes = [int(size) for size in shape.values]
        if op == "relax.broadcast_to":
            return relax.ShapeExpr([self._sizes.get(size, size) for size in sizes])
        count = math.prod(int(size) for size in data.ty.shape.values)
        return relax.ShapeExpr(fitted_shape(sizes, count, self._sizes))

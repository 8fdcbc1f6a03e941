"""Evaluates a Relay snapshot one operator at a time.

`relay.build` cannot be used, since it runs some of the passes under test even at level 0.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tvm

from relaywatch.data.graph import Site
from relaywatch.errors import SnapshotRaised, Unsupported, brief
from relaywatch.ir.attributes import operator_of
from relaywatch.ir.compat.arrays import aligned_copy
from relaywatch.ir.compat.values import arrays_in, from_tvm_value, to_tvm_value, with_arrays
from relaywatch.ir.protocol import Runtime
from relaywatch.ir.relay import operators
from relaywatch.ir.relay.lowered import BOOKKEEPING, allocate, call_kernel
from relaywatch.ir.relay.names import RESULT
from relaywatch.ir.relay.nodes import checked_type, model_name, op_name, to_type
from relaywatch.ir.relay.tuned_layouts import plain_weight
from relaywatch.ir.tir.nodes import kind_of
from relaywatch.ir.weights import WeightTable

_Scope = ChainMap[Any, Any]


@dataclass(frozen=True)
class _Closure:
    function: Any
    scope: _Scope


@dataclass(frozen=True)
class _KernelName:
    name: str


@dataclass(frozen=True)
class RelayProgram:
    """Implements `Program` for Relay."""

    functions: Mapping[str, Any]
    weights: WeightTable
    tuned_layouts: Mapping[Any, str]
    names: Mapping[Any, str]  # as printed; needed only to trace, or to check operators
    traced: bool
    checks_operators: bool
    calls_out: bool = False

    def call(self, function: str, arguments: Sequence[Any], runtime: Runtime) -> Any:
        """Evaluate a function, with `runtime` running each kernel."""
        entry, evaluation = self.functions[function], _Evaluation(self, runtime)
        for parameter, argument in zip(entry.params, arguments, strict=True):
            evaluation.name(argument, self.names.get(parameter, f"%{parameter.name_hint}"))
        try:
            return evaluation.apply(_Closure(entry, ChainMap()), arguments)
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
            raise Unsupported(f"its evaluation failed ({brief(error)})") from error


class _Evaluation:
    """One call of a program. It recurses once per operator, so it needs the worker's deep stack."""

    def __init__(self, program: RelayProgram, runtime: Runtime) -> None:
        self._program, self._runtime = program, runtime
        self._is_tracing, self._is_checking = program.traced, program.checks_operators
        self._names: dict[int, tuple[Any, str]] = {}
        self._results = [RESULT]  # the names of the calls of functions that are under way

    def apply(self, closure: _Closure, arguments: Sequence[Any]) -> Any:
        bound = dict(zip(closure.function.params, arguments, strict=True))
        return self._value(closure.function.body, closure.scope.new_child(bound))

    def _value(self, expr: Any, scope: _Scope) -> Any:
        while kind_of(expr) == "Let":
            scope[expr.var] = self._value(expr.value, scope)
            expr = expr.body
        if kind_of(expr) == "Var":
            return scope[expr]
        own = scope.maps[0]  # an expression that is shared is evaluated once per call
        if expr not in own:
            own[expr] = self._compute(expr, scope)
        return own[expr]

    def _compute(self, expr: Any, scope: _Scope) -> Any:
        kind = kind_of(expr)
        if kind == "Call":
            return self._call(expr, tuple([self._value(a, scope) for a in expr.args]), scope)
        if kind == "Constant":
            return self._runtime.constant(self._program.weights.value_of(expr.data))
        if kind == "Tuple":
            return tuple([self._value(field, scope) for field in expr.fields])
        if kind == "TupleGetItem":
            return self._value(expr.tuple_value, scope)[expr.index]
        if kind == "If":
            taken = expr.true_branch if self._value(expr.cond, scope) else expr.false_branch
            return self._value(taken, scope)
        if kind == "Function":
            return _Closure(expr, scope)
        if kind == "GlobalVar":
            function = self._program.functions.get(str(expr.name_hint))
            is_kernel = function is None
            return _KernelName(str(expr.name_hint)) if is_kernel else _Closure(function, ChainMap())
        raise Unsupported(f"Relay's {kind} expressions are not supported")

    def _call(self, call: Any, arguments: tuple[Any, ...], scope: _Scope) -> Any:
        op = op_name(call)
        if op in BOOKKEEPING:
            result = BOOKKEEPING[op](call, self._runtime, *arguments)
            if op == "memory.alloc_tensor":
                self.name(result, self._name_of(call))
            return result
        if op == "vm.invoke_tvm_op":
            return self._invoke(call, *arguments)
        if op is not None and op != "call_lowered":
            return self._traced(call, op, arguments, lambda: self._operator(call, arguments))
        callee, operands = arguments if op else (self._value(call.op, scope), arguments)
        if isinstance(callee, _Closure):
            self._results.append(self._name_of(call))
            result = self.apply(callee, operands)
            self._results.pop()
            return result
        name = callee.name
        return self._traced(
            call, name, operands, lambda: call_kernel(name, call, operands, self._runtime), name
        )

    def _invoke(self, call: Any, callee: Any, inputs: Any, outputs: Any) -> tuple[()]:
        if isinstance(callee, _Closure):  # shape arithmetic that is not lowered yet
            results = arrays_in(self.apply(callee, inputs))
            for output, result in zip(arrays_in(outputs), results, strict=True):
                output[...] = result
            return ()

        def run() -> Any:
            self._runtime.call(callee.name, [*arrays_in(inputs), *arrays_in(outputs)])
            return outputs

        self._traced(call, callee.name, inputs, run, callee.name)
        return ()

    def _operator(self, call: Any, arguments: tuple[Any, ...]) -> Any:
        if call.attrs is not None and (layout := self._program.tuned_layouts.get(call.attrs)):
            arguments = (arguments[0], plain_weight(call, layout, arguments[1]))
        if not self._is_checking:
            return self._lowered(call, arguments)
        operator = operator_of(call)
        self._runtime.begin_operator(operator.name)
        result = self._lowered(call, arguments)
        site = Site(
            self._name_of(call), operator.name, self._shown(arguments), within=model_name(call)
        )
        kept = self._runtime.end_operator(operator, site, arguments, list(arrays_in(result)))
        result = with_arrays(result, iter(kept))
        self.name(result, site.name)
        return result

    def _defined(self, call: Any, arguments: tuple[Any, ...], problem: Unsupported) -> Any:
        dtypes = [leaf.dtype for leaf in to_type(checked_type(call)).leaves()]
        try:
            arrays = self._runtime.define(operator_of(call), arguments, dtypes)
        except Unsupported as error:
            raise Unsupported(f"{problem}, and {error}") from error
        return arrays[0] if len(arrays) == 1 else tuple(arrays)

    def _lowered(self, call: Any, arguments: tuple[Any, ...]) -> Any:
        runtime, attrs = self._runtime, call.attrs
        key = operators.operator_key(call, tvm.ir.save_json(attrs) if attrs else "", arguments)
        operator = operators.known_operator(key)
        if operator is None:
            with runtime.building():
                operator = operators.make_operator(key, call, arguments)
        if isinstance(operator, Unsupported):
            return self._defined(call, arguments, operator)
        if isinstance(operator, operators.Compiled):
            outputs = allocate(operator.result, runtime)
            tensors = [*arrays_in(arguments), *arrays_in(outputs)]
            runtime.call(str(call.op.name), tensors, operator.kernel)
            return outputs
        if isinstance(operator, operators.Dynamic):
            try:
                return from_tvm_value(operator.run(*to_tvm_value(_aligned(arguments))))
            except tvm.TVMError as error:
                raise SnapshotRaised(error) from error
        outside = self._is_tracing, self._is_checking
        self._is_tracing = self._is_checking = False
        result = self.apply(_Closure(operator.function, ChainMap()), arguments)
        self._is_tracing, self._is_checking = outside
        return result

    def name(self, value: Any, name: str) -> None:
        arrays = list(arrays_in(value)) if self._is_tracing or self._is_checking else []
        for index, array in enumerate(arrays):
            self._names[id(array)] = (array, name if len(arrays) == 1 else f"{name}.{index}")

    def _name_of(self, call: Any) -> str:
        return self._program.names.get(call, self._results[-1])

    def _shown(self, value: Any) -> tuple[str, ...]:
        """Return the name of each tensor in a value."""
        return tuple(self._names.get(id(a), (None, "constant"))[1] for a in arrays_in(value))

    def _traced(
        self, call: Any, op: str, arguments: Any, run: Any, kernel: str | None = None
    ) -> Any:
        if not self._is_tracing:
            return run()
        inputs = [self._runtime.read(array) for array in arrays_in(arguments)]
        shown, result = self._shown(arguments), run()
        if op_name(call) == "vm.invoke_tvm_op":  # it fills tensors that have their names already
            name = self._shown(result)[-1]
        else:
            self.name(result, name := self._name_of(call))
        layouts = (getattr(call.attrs, key, None) for key in ("dst_layout", "data_layout"))
        layout = next((str(item) for item in layouts if item), None) if kernel is None else None
        site = Site(name, op, shown, kernel, layout, model_name(call))
        self._runtime.observe(site, inputs, [*arrays_in(result)])
        return result


def _aligned(value: Any) -> Any:
    return tuple(map(_aligned, value)) if isinstance(value, tuple) else aligned_copy(value)

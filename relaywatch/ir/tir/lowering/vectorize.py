"""Makes a flat kernel's reductions compute many elements at once, with the same results.

An unscheduled convolution finishes one sum before it starts the next, and so waits for every
addition. Here a loop over neighbouring sums becomes the lanes of each store inside it. Each sum
keeps its operations and their order. No TVM pass or analysis is used, since those are under test.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from relaywatch.ir.compat.features import has_buffer_variables
from relaywatch.ir.compat.nodes import structural_equal
from relaywatch.ir.tir.nodes import (
    LOADS,
    buffer_of,
    buffer_variable,
    dtype_of,
    identity,
    kind_of,
    post_order,
    rewrite,
    tir,
)

_LANES = 16
_LANE_BY_LANE = ("Add", "Sub", "Mul", "Min", "Max")
# LLVM takes minutes over vectors of a type that the CPU lacks, such as float16.
_INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64")
_DTYPES = ("float32", "float64", *_INTEGERS)


class _Refused(Exception):
    """The loop's iterations may depend on each other, or have what is not handled here."""


def vectorize_reductions(function: Any) -> Any:
    """Return a PrimFunc that has a normal form, with each loop vectorized that safely can be.

    Its arguments must not overlap.
    """
    viewed: dict[int, int] = {}
    for node in post_order(function.body) if has_buffer_variables() else ():
        if kind_of(node) == "DeclBuffer":
            source = identity(node.data.args[0])
            viewed[identity(node.buffer)] = viewed.get(source, source)
    return function.with_body(rewrite(function.body, ["For"], partial(_vectorized, viewed)))


def _vectorized(viewed: dict[int, int], loop: Any) -> Any:
    is_counted = kind_of(loop.min) == kind_of(loop.extent) == "IntImm" and int(loop.min) == 0
    if not is_counted or int(loop.extent) < 2:
        return loop
    try:
        return _Lanes(loop, viewed).body()
    except _Refused:
        return loop


class _Lanes:
    """Runs each statement of one loop for all its iterations, before the next statement.

    That is right if, of all that is written, each iteration touches only an element of its own.
    """

    def __init__(self, loop: Any, viewed: dict[int, int]) -> None:
        self._loop, self._viewed = loop, viewed
        self._nodes = post_order(loop.body)

    def body(self) -> Any:
        inner = [node.loop_var for node in self._nodes if kind_of(node) == "For"]
        stores = [node for node in self._nodes if kind_of(node) == "BufferStore"]
        if not inner or any(_uses(store.indices[0], inner) for store in stores):
            raise _Refused
        accesses = [*stores, *(node for node in self._nodes if kind_of(node) in LOADS)]
        for store in stores:
            same = (each for each in accesses if self._memory(each) == self._memory(store))
            if self._linear(store.indices[0])[1] != 1 or not all(_alike(a, store) for a in same):
                raise _Refused
        return self._statement(self._loop.body)

    def _memory(self, access: Any) -> int:
        own = identity(buffer_variable(buffer_of(access)))
        return self._viewed.get(own, own)

    def _varies(self, expr: Any) -> bool:
        return _uses(expr, [self._loop.loop_var])

    def _statement(self, node: Any) -> Any:
        kind = kind_of(node)
        if kind == "SeqStmt":
            return _sequence(list(map(self._statement, node.seq)))
        if kind == "For" and not (self._varies(node.min) or self._varies(node.extent)):
            return tir.For(node.loop_var, node.min, node.extent, 0, self._statement(node.body))
        if kind == "IfThenElse" and node.else_case is None and not self._varies(node.condition):
            return tir.IfThenElse(node.condition, self._statement(node.then_case), None)
        if kind == "BufferStore":
            return self._stores(node)
        raise _Refused

    def _stores(self, store: Any) -> Any:
        """A loop over the whole vectors, and one more store for the lanes that are left."""
        dtype = dtype_of(self._loop.loop_var)
        whole, rest = divmod(int(self._loop.extent), _LANES)
        number, zero, statements = tir.Var("vector", dtype), tir.const(0, dtype), []

        def stored(first: Any, lanes: int) -> Any:
            value = self._value(store.value, first, lanes)
            return tir.BufferStore(store.buffer, value, [self._index(store, first, lanes)])

        if whole:
            body = stored(tir.Mul(number, tir.const(_LANES, dtype)), _LANES)
            statements.append(tir.For(number, zero, tir.const(whole, dtype), 0, body))
        if rest:
            statements.append(stored(tir.const(whole * _LANES, dtype), rest))
        return _sequence(statements)

    def _value(self, expr: Any, first: Any, lanes: int) -> Any:
        kind, dtype = kind_of(expr), dtype_of(expr)
        if dtype not in _DTYPES:
            raise _Refused
        if kind in _LANE_BY_LANE:
            return getattr(tir, kind)(*(self._value(e, first, lanes) for e in (expr.a, expr.b)))
        if not self._varies(expr):
            return expr if lanes == 1 else tir.Broadcast(expr, lanes)
        if kind in LOADS:
            return tir.BufferLoad(buffer_of(expr), [self._index(expr, first, lanes)])
        # A float that an integer cannot hold may give another value in a vector.
        if kind == "Cast" and (dtype not in _INTEGERS or dtype_of(expr.value) in _INTEGERS):
            vector = dtype if lanes == 1 else f"{dtype}x{lanes}"
            return tir.Cast(vector, self._value(expr.value, first, lanes))
        raise _Refused

    def _index(self, access: Any, first: Any, lanes: int) -> Any:
        base, stride = self._linear(access.indices[0])
        if stride < 1 or dtype_of(base) != dtype_of(first):
            raise _Refused
        step = tir.const(stride, dtype_of(first))
        base = tir.Add(base, tir.Mul(first, step))
        return base if lanes == 1 else tir.Ramp(base, step, lanes)

    def _linear(self, index: Any) -> tuple[Any, int]:
        """An index in the first iteration, and what each iteration adds to it."""
        kind = kind_of(index)
        if dtype_of(index) not in ("int32", "int64"):
            raise _Refused
        if index.same_as(self._loop.loop_var):
            return tir.const(0, dtype_of(index)), 1
        if not self._varies(index):
            return index, 0
        if kind in ("Add", "Sub"):
            (a, by_a), (b, by_b) = self._linear(index.a), self._linear(index.b)
            return getattr(tir, kind)(a, b), by_a + by_b if kind == "Add" else by_a - by_b
        if kind == "Mul" and kind_of(index.b) == "IntImm":
            base, stride = self._linear(index.a)
            return tir.Mul(base, index.b), stride * int(index.b)
        raise _Refused


def _uses(expr: Any, variables: list[Any]) -> bool:
    wanted = set(map(identity, variables))
    return any(identity(node) in wanted for node in post_order(expr))


def _alike(access: Any, store: Any) -> bool:
    """Whether both name one element, which no store can make another."""
    index = store.indices[0]
    is_fixed = not any(kind_of(node) in LOADS for node in post_order(index))
    is_same_buffer = buffer_of(access).same_as(store.buffer)
    return is_fixed and is_same_buffer and structural_equal(access.indices[0], index)


def _sequence(statements: list[Any]) -> Any:
    flat = [each for s in statements for each in (s.seq if kind_of(s) == "SeqStmt" else [s])]
    return flat[0] if len(flat) == 1 else tir.SeqStmt(flat)

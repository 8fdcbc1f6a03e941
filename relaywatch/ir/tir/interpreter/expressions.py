"""Translates expressions to closures."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from . import access, arithmetic, array_arithmetic, nodes
from .arithmetic import Operation
from .batch import PartlyUndefined, held, hold, joined, parts_of
from .dtypes import rounder
from .errors import DivisionByZero, NoOpinion, UndefinedValue
from .machine import Machine, Thunk, Translator, always

_VARYING = (np.ndarray, PartlyUndefined)


def as_vector(machine: Machine, expr: Any, lanes: int = 1) -> Thunk:
    """Translate an expression to a list of lanes. A scalar is repeated `lanes` times."""
    value = machine.translate(expr)
    return value if nodes.type_of(expr)[1] > 1 else lambda: [value()] * lanes


def lanewise(
    machine: Machine,
    node: Any,
    operands: Sequence[Any],
    operation: Operation,
    on_arrays: Operation | None,
) -> Thunk:
    """Return a thunk that gives the value of `node` by an operation, lane by lane for vectors."""
    result, lanes = nodes.type_of(node)
    batched = array_arithmetic.for_batches(machine, operation, on_arrays, result)
    if lanes > 1:
        vectors = [as_vector(machine, operand, lanes) for operand in operands]
        return lambda: list(
            map(operation if machine.batch is None else batched, *[each() for each in vectors])
        )
    values = machine.translate_all(operands)
    if len(values) == 1:
        (a,) = values
        return lambda: operation(a()) if machine.batch is None else batched(a())
    if len(values) == 2:
        a, b = values
        return lambda: operation(a(), b()) if machine.batch is None else batched(a(), b())
    return lambda: batched(*[value() for value in values])


def _binary(machine: Machine, node: Any) -> Thunk:
    kind, a, b = nodes.kind(node), node.a, node.b
    scalar, wide = nodes.type_of(a)[0], machine.wide
    if kind in arithmetic.DIVISIONS and not scalar.is_float and nodes.constant(b) in (None, 0, -1):
        machine.risky_divisions += 1
    both = arithmetic.binary(kind, scalar, wide), array_arithmetic.binary(kind, scalar, wide)
    return lanewise(machine, node, [a, b], *both)


def _discardable(machine: Machine, expr: Any) -> tuple[Thunk, Thunk | None]:
    """Translate an operand, and also return what to run instead when its value is not needed.

    Compiled code may evaluate such an operand or not. That shows only if it traps, as a GPU never
    does.
    """
    before = machine.risky_divisions
    value = machine.translate(expr)

    def discard() -> None:
        with suppress(UndefinedValue):
            _ = machine.gpu.launch is None and _may_trap(value)

    return value, discard if machine.risky_divisions > before else None


def _may_trap(value: Thunk) -> Any:
    try:
        return value()
    except DivisionByZero:
        raise NoOpinion("division by zero in an operand that may be discarded") from None


def _either(machine: Machine, test: Thunk, sides: Sequence[Thunk], dtype: Any) -> Thunk:
    """Evaluates the first side where the test holds, and the second elsewhere."""
    if_true, if_false = sides

    def evaluate() -> Any:
        flags = test()
        if type(flags) not in _VARYING:
            return if_true() if flags else if_false()
        (flags, causes), parts = parts_of(flags), []
        if causes is not None:  # the result is then undefined too
            undefined = causes.nonzero()[0]
            nothing = machine.causes.mark(np.zeros(len(undefined), dtype), causes[undefined])
            parts.append((undefined, nothing))
        for side, is_chosen in ((if_true, flags != 0), (if_false, flags == 0)):
            places = (is_chosen if causes is None else is_chosen & (causes == 0)).nonzero()[0]
            if len(places) == len(flags):
                return side()
            if len(places):
                parts.append((places, machine.within(places, side)))
        return joined(machine.causes, len(flags), dtype, parts)

    return evaluate


def _after(discard: Thunk | None, value: Thunk) -> Thunk:
    return value if discard is None else lambda: discard() or value()


def _logical(machine: Machine, node: Any) -> Thunk:
    if nodes.type_of(node)[1] > 1:
        with machine.translating(may_discard=True):
            both = _binary(machine, node)
        return lambda: _may_trap(both)
    is_or = nodes.kind(node) == "Or"
    first, (second, discard) = machine.translate(node.a), _discardable(machine, node.b)
    decided = _after(discard, always(is_or))
    return _either(machine, first, (decided, second) if is_or else (second, decided), np.bool_)


def if_then_else(machine: Machine, condition: Any, if_true: Any, if_false: Any) -> Thunk:
    """Translate a conditional that evaluates only the chosen side."""
    if nodes.type_of(condition)[1] > 1:
        return select(machine, condition, if_true, if_false)
    dtype = nodes.type_of(if_true)[0].array_type if nodes.has_number_type(if_true) else object
    test, *sides = machine.translate_all([condition, if_true, if_false])
    return _either(machine, test, sides, dtype)


def select(machine: Machine, condition: Any, if_true: Any, if_false: Any) -> Thunk:
    """Translate `Select`, whose unchosen operand compiled code may or may not evaluate."""
    dtype = nodes.type_of(if_true)[0].array_type if nodes.has_number_type(if_true) else object
    if nodes.type_of(condition)[1] > 1:
        with machine.translating(may_discard=True):
            vectors = machine.translate_all([condition, if_true, if_false])
        blend = partial(_blend, machine, dtype)
        return lambda: _may_trap(lambda: list(map(blend, *[vector() for vector in vectors])))
    test = machine.translate(condition)
    (a, discard_a), (b, discard_b) = _discardable(machine, if_true), _discardable(machine, if_false)
    return _either(machine, test, (_after(discard_b, a), _after(discard_a, b)), dtype)


def _blend(machine: Machine, dtype: Any, flags: Any, if_true: Any, if_false: Any) -> Any:
    if type(flags) not in _VARYING:
        return if_true if flags else if_false
    kept = [hold(machine.batch, value) for value in (if_true, if_false)]
    sides = [lambda each=each: held(machine.batch, each) for each in kept]
    return _either(machine, always(flags), sides, dtype)()


def _integer(machine: Machine, node: Any) -> Thunk:
    return always(nodes.type_of(node)[0].wrap(int(node.value)))


def _float(machine: Machine, node: Any) -> Thunk:
    return always(rounder(nodes.type_of(node)[0], machine.wide)(float(node.value)))


def _cast(machine: Machine, node: Any) -> Thunk:
    if nodes.is_pointer(node) and nodes.is_pointer(node.value):
        return machine.translate(node.value)
    source, target = nodes.type_of(node.value)[0], nodes.type_of(node)[0]
    types = source, target, machine.wide
    return lanewise(
        machine, node, [node.value], arithmetic.cast(*types), array_arithmetic.cast(*types)
    )


def _invert(machine: Machine, node: Any) -> Thunk:
    scalar = nodes.type_of(node)[0]
    on_arrays = array_arithmetic.invert(scalar)
    return lanewise(machine, node, [node.a], lambda value: scalar.wrap(~int(value)), on_arrays)


def _ramp(machine: Machine, node: Any) -> Thunk:
    scalar, lanes = nodes.type_of(node)
    add, multiply = (array_arithmetic.operator(machine, kind, scalar) for kind in ("Add", "Mul"))
    base, stride = machine.translate(node.base), machine.translate(node.stride)

    def evaluate() -> list[Any]:
        start, step = base(), stride()
        is_plain = type(start) is type(step) is int
        if is_plain and step > 0 and step * lanes + max(start, 0) <= scalar.highest:
            return list(range(start, start + step * lanes, step))
        return [add(start, multiply(step, lane)) for lane in range(lanes)]

    return evaluate


def _shuffle(machine: Machine, node: Any) -> Thunk:
    vectors = [as_vector(machine, vector) for vector in node.vectors]
    indices = [nodes.constant(index) for index in node.indices]
    total = sum(nodes.type_of(vector)[1] for vector in node.vectors)
    picks = [index for index in indices if index is not None and 0 <= index < total]
    if picks != indices:
        raise NoOpinion("a shuffle index is not a constant in range")

    def evaluate() -> Any:
        joined = [lane for vector in vectors for lane in vector()]
        return [joined[index] for index in picks] if len(picks) > 1 else joined[picks[0]]

    return evaluate


def _let(machine: Machine, node: Any) -> Thunk:
    bind = machine.binding(node.var, node.value)
    body = machine.translate(node.body)
    return lambda: bind() or body()


def _variable(machine: Machine, node: Any) -> Thunk:
    machine.loads += bool(machine.loaded) and nodes.identity(node) in machine.loaded
    return machine.variables.reader(node)


def _load(machine: Machine, node: Any) -> Thunk:
    predicate, machine.loads = nodes.optional(node, "predicate"), machine.loads + 1
    return access.load(machine, nodes.accessed_buffer(node), list(node.indices), predicate)


TRANSLATORS: dict[str, Translator] = {
    **dict.fromkeys(arithmetic.BINARY, _binary),
    "And": _logical,
    "BitwiseNot": _invert,
    "Broadcast": lambda machine, node: as_vector(machine, node.value, nodes.type_of(node)[1]),
    "BufferLoad": _load,
    "Cast": _cast,
    "FloatImm": _float,
    "IntImm": _integer,
    "Let": _let,
    "Not": _invert,
    "Or": _logical,
    "Ramp": _ramp,
    "Select": lambda machine, n: select(machine, n.condition, n.true_value, n.false_value),
    "Shuffle": _shuffle,
    "SizeVar": _variable,
    "StringImm": lambda machine, node: always(str(node.value)),
    "TensorLoad": _load,
    "Var": _variable,
}

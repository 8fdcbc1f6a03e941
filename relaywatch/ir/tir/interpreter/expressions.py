"""Translates expressions to closures."""

from collections.abc import Sequence
from typing import Any

from . import access, arithmetic, nodes
from .arithmetic import Operation
from .dtypes import rounder
from .errors import DivisionByZero, NoOpinion, UndefinedValue
from .machine import Machine, Thunk, Translator, always


def as_vector(machine: Machine, expr: Any, lanes: int = 1) -> Thunk:
    """Translate an expression to a list of lanes. A scalar is repeated `lanes` times."""
    value = machine.translate(expr)
    return value if nodes.type_of(expr)[1] > 1 else lambda: [value()] * lanes


def lanewise(machine: Machine, operation: Operation, operands: Sequence[Any]) -> Thunk:
    """Return a thunk that applies `operation` to the operands, lane by lane for vectors."""
    lanes = max(nodes.type_of(operand)[1] for operand in operands)
    if lanes > 1:
        vectors = [as_vector(machine, operand, lanes) for operand in operands]
        return lambda: list(map(operation, *[vector() for vector in vectors]))
    values = machine.translate_all(operands)
    if len(values) == 1:
        (a,) = values
        return lambda: operation(a())
    if len(values) == 2:
        a, b = values
        return lambda: operation(a(), b())
    return lambda: operation(*[value() for value in values])


def _binary(machine: Machine, node: Any) -> Thunk:
    kind, a, b = nodes.kind(node), node.a, node.b
    scalar = nodes.type_of(a)[0]
    if kind in arithmetic.DIVISIONS and not scalar.is_float and nodes.constant(b) in (None, 0, -1):
        machine.risky_divisions += 1
    return lanewise(machine, arithmetic.binary(kind, scalar, machine.wide), [a, b])


def _discardable(machine: Machine, expr: Any) -> tuple[Thunk, Thunk | None]:
    """Translate an operand, and also return what to run instead when its value is not needed.

    Compiled code may evaluate such an operand or not. That shows only if it traps.
    """
    before = machine.risky_divisions
    value = machine.translate(expr)

    def discard() -> None:
        try:
            _may_trap(value)
        except UndefinedValue:
            return

    return value, discard if machine.risky_divisions > before else None


def _may_trap(value: Thunk) -> Any:
    try:
        return value()
    except DivisionByZero:
        raise NoOpinion("division by zero in an operand that may be discarded") from None


def _logical(machine: Machine, node: Any) -> Thunk:
    if nodes.type_of(node)[1] > 1:
        both = _binary(machine, node)
        return lambda: _may_trap(both)
    decisive = nodes.kind(node) == "Or"
    first, (second, discard) = machine.translate(node.a), _discardable(machine, node.b)

    def evaluate() -> Any:
        if first() != decisive:
            return second()
        if discard:
            discard()
        return decisive

    return evaluate


def select(machine: Machine, condition: Any, if_true: Any, if_false: Any) -> Thunk:
    """Translate `Select`, whose unchosen operand compiled code may or may not evaluate."""
    if nodes.type_of(condition)[1] > 1:
        blend = lanewise(machine, lambda c, a, b: a if c else b, [condition, if_true, if_false])
        return lambda: _may_trap(blend)
    test = machine.translate(condition)
    (a, discard_a), (b, discard_b) = _discardable(machine, if_true), _discardable(machine, if_false)

    def evaluate() -> Any:
        chosen, discard = (a, discard_b) if test() else (b, discard_a)
        if discard:
            discard()
        return chosen()

    return evaluate


def _integer(machine: Machine, node: Any) -> Thunk:
    return always(nodes.type_of(node)[0].wrap(int(node.value)))


def _float(machine: Machine, node: Any) -> Thunk:
    return always(rounder(nodes.type_of(node)[0], machine.wide)(float(node.value)))


def _cast(machine: Machine, node: Any) -> Thunk:
    if nodes.is_pointer(node) and nodes.is_pointer(node.value):
        return machine.translate(node.value)
    source, target = nodes.type_of(node.value)[0], nodes.type_of(node)[0]
    return lanewise(machine, arithmetic.cast(source, target, machine.wide), [node.value])


def _invert(machine: Machine, node: Any) -> Thunk:
    scalar = nodes.type_of(node)[0]
    return lanewise(machine, lambda value: scalar.wrap(~int(value)), [node.a])


def _ramp(machine: Machine, node: Any) -> Thunk:
    scalar, lanes = nodes.type_of(node)
    add, multiply = (arithmetic.binary(kind, scalar, machine.wide) for kind in ("Add", "Mul"))
    base, stride = machine.translate(node.base), machine.translate(node.stride)

    def evaluate() -> list[Any]:
        start, step = base(), stride()
        if not scalar.is_float and step > 0 and step * lanes + max(start, 0) <= scalar.highest:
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
    bind = machine.variables.binder(node.var, machine.translate(node.value))
    body = machine.translate(node.body)
    return lambda: bind() or body()


def _variable(machine: Machine, node: Any) -> Thunk:
    return machine.variables.reader(node)


def _load(machine: Machine, node: Any) -> Thunk:
    predicate = nodes.optional(node, "predicate")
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

"""The state that a kernel's closures share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, NoReturn

import numpy as np

from . import nodes
from .errors import Fault, NoOpinion, UndefinedValue
from .memory import Pointer

# A node, translated. Calling it evaluates the expression or runs the statement.
Thunk = Callable[[], Any]
Translator = Callable[["Machine", Any], Thunk]

# Loops that store nothing must end too.
_STEPS_PER_STORE = 32
_BYTES_FILLED_PER_STEP = 1 << 14
_LARGEST_ALLOCATION = 1 << 28


def always(value: Any) -> Thunk:
    return repeat(value).__next__


def refusal(reason: str) -> Thunk:
    def refuse() -> NoReturn:
        raise NoOpinion(reason)

    return refuse


class Variables:
    """Values by variable identity.

    A binding outlives its scope, as it does in TVM's code generator, except for a loop's.
    """

    def __init__(self) -> None:
        self.values: dict[int, Any] = {}
        self.undefined: dict[int, str] = {}

    def reader(self, variable: Any) -> Thunk:
        values, key = self.values, nodes.identity(variable)

        def read() -> Any:
            try:
                return values[key]
            except KeyError:
                if key in self.undefined:
                    raise UndefinedValue(self.undefined[key]) from None
                raise Fault(f"variable {variable.name} is used without being bound") from None

        return read

    def binder(self, variable: Any, value: Thunk) -> Thunk:
        """An undefined value is held back until it is read: passes hoist them out of guards."""
        values, key = self.values, nodes.identity(variable)

        def bind() -> None:
            try:
                values[key] = value()
            except UndefinedValue as error:
                values.pop(key, None)
                self.undefined[key] = str(error)

        return bind


@dataclass(frozen=True)
class Layout:
    """Element `indices` of a buffer is `offset() + sum(index * stride())` from its pointer."""

    strides: list[Thunk]
    offset: Thunk | None


@dataclass
class Machine:
    functions: Mapping[str, Any]
    translators: Mapping[str, Translator]
    poison_byte: int
    wide: bool
    max_stores: int
    stores: int = 0
    steps: int = 0
    variables: Variables = field(default_factory=Variables)
    # Buffers whose layout comes from an enclosing statement, and not from their own fields.
    layouts: dict[int, Layout] = field(default_factory=dict)
    parameter_buffers: set[int] = field(default_factory=set)
    bodies: dict[str, Thunk] = field(default_factory=dict)
    # How many of the divisions translated so far could trap.
    risky_divisions: int = 0

    def translate(self, node: Any) -> Thunk:
        translator = self.translators.get(nodes.kind(node))
        if translator is None:
            raise NoOpinion(f"unsupported node {nodes.kind(node)}")
        return translator(self, node)

    def translate_all(self, parts: Any) -> list[Thunk]:
        return [self.translate(part) for part in parts]

    def refuse_more_stores(self) -> NoReturn:
        raise NoOpinion(f"the kernel makes more than {self.max_stores} stores")

    def step(self, count: int = 1) -> None:
        self.steps += count
        if self.steps > _STEPS_PER_STORE * (self.max_stores + 1):
            raise NoOpinion("the kernel runs too long")

    def allocate(self, size: int) -> Pointer:
        if not 0 <= size <= _LARGEST_ALLOCATION:
            raise NoOpinion(f"an allocation of {size} bytes")
        self.step(size // _BYTES_FILLED_PER_STEP)
        return Pointer(np.full(size, self.poison_byte, np.uint8), {} if self.wide else None)

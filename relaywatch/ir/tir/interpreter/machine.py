"""The state that a kernel's thunks share: variables, buffer layouts and limits on work."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, NoReturn

import numpy as np

from . import nodes
from .errors import Fault, NoOpinion, UndefinedValue
from .memory import Pointer
from .store_log import StoreLog

# A node, translated. Calling it evaluates the expression or runs the statement.
Thunk = Callable[[], Any]
Translator = Callable[["Machine", Any], Thunk]

# Iterations are limited as well as stores, so that a loop that stores nothing also ends.
_STEPS_PER_STORE = 32
_BYTES_FILLED_PER_STEP = 1 << 14
_LARGEST_ALLOCATION = 1 << 28


def always(value: Any) -> Thunk:
    """Return a thunk that gives this value."""
    return repeat(value).__next__


def refusal(reason: str) -> Thunk:
    """Return a thunk that raises `NoOpinion`, for code that matters only if it is reached."""

    def refuse() -> NoReturn:
        raise NoOpinion(reason)

    return refuse


class Variables:
    """The values of variables, by identity.

    A binding outlives its scope, as it does in TVM's code generator. A loop variable's does not.
    """

    def __init__(self) -> None:
        self.values: dict[int, Any] = {}
        self.undefined: dict[int, str] = {}

    def reader(self, variable: Any) -> Thunk:
        """Return a thunk that reads a variable. Reading an unbound one is a `Fault`."""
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
        """Return a thunk that binds a variable.

        An undefined value raises only when it is read, since passes hoist such values out of
        guards.
        """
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
    """Where a buffer's elements lie: `offset() + sum(index * stride())` from its pointer."""

    strides: list[Thunk]
    offset: Thunk | None


@dataclass
class Machine:
    """Translates nodes to thunks, and holds the state of one call of a kernel."""

    functions: Mapping[str, Any]
    translators: Mapping[str, Translator]
    poison_byte: int
    wide: bool
    max_stores: int
    log: StoreLog | None = None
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
        """Return a node's thunk. Raises `NoOpinion` for a node that is not supported."""
        translator = self.translators.get(nodes.kind(node))
        if translator is None:
            raise NoOpinion(f"unsupported node {nodes.kind(node)}")
        return translator(self, node)

    def translate_all(self, parts: Any) -> list[Thunk]:
        """Return a thunk for each node."""
        return [self.translate(part) for part in parts]

    def refuse_more_stores(self) -> NoReturn:
        """Raise `NoOpinion`, because the kernel has passed `max_stores`."""
        raise NoOpinion(f"the kernel makes more than {self.max_stores} stores")

    def step(self, count: int = 1) -> None:
        """Count work other than stores, and raise `NoOpinion` once there is too much."""
        self.steps += count
        if self.steps > _STEPS_PER_STORE * (self.max_stores + 1):
            raise NoOpinion("the kernel runs too long")

    def allocate(self, size: int) -> Pointer:
        """Return a pointer to `size` new bytes, each set to the poison byte."""
        if not 0 <= size <= _LARGEST_ALLOCATION:
            raise NoOpinion(f"an allocation of {size} bytes")
        self.step(size // _BYTES_FILLED_PER_STEP)
        return Pointer(np.full(size, self.poison_byte, np.uint8), {} if self.wide else None)

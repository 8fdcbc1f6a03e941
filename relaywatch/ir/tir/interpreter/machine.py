"""The state that a kernel's thunks share: variables, buffer layouts and limits on work."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import repeat
from typing import TYPE_CHECKING, Any, NoReturn
from weakref import WeakKeyDictionary

import numpy as np

from . import nodes
from .batch import Batch, Causes, Held, hold
from .copies import Copies
from .errors import Fault, NoOpinion, TooMuchWork, UndefinedValue
from .history import Group, Site, Verb
from .jumps import Jump
from .memory import GLOBAL, Allocation, Indices, Memory, Pointer
from .store_log import StoreLog

if TYPE_CHECKING:
    from .gpu.launch import Launch

# A node, translated. Calling it evaluates the expression or runs the statement.
Thunk = Callable[[], Any]
Translator = Callable[["Machine", Any], Thunk]

# Iterations are limited as well as stores, so that a loop that stores nothing also ends.
_STEPS_PER_STORE = 32
_BYTES_FILLED_PER_STEP = 1 << 14
_LARGEST_ALLOCATION = 1 << 28
# A store by a batch takes about as long as this many single ones, and one more for so many members.
_BATCH_OVERHEAD, MEMBERS_PER_STORE = 8, 128
_ON_CHIP = ("shared", "local", "warp", "wmma", "metal")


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

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self.values: dict[int, Any] = {}
        self.undefined: dict[int, str] = {}

    def bind(self, key: int, value: Any) -> None:
        """Give a variable a value, in the batch that is running."""
        batch = self._machine.batch
        self.values[key] = value if batch is None else hold(batch, value)

    def reader(self, variable: Any) -> Thunk:
        """Return a thunk that reads a variable. Reading an unbound one is a `Fault`."""
        machine, values, key = self._machine, self.values, nodes.identity(variable)

        def read() -> Any:
            try:
                value = values[key]
            except KeyError:
                if key in self.undefined:
                    raise UndefinedValue(self.undefined[key]) from None
                raise Fault(f"variable {variable.name} is used without being bound") from None
            return value.seen_from(machine.batch) if type(value) is Held else value

        return read

    def binder(self, variable: Any, value: Thunk) -> Thunk:
        """Return a thunk that binds a variable.

        An undefined value raises only when it is read, since passes hoist such values out of
        guards.
        """
        key = nodes.identity(variable)

        def bind() -> None:
            try:
                self.bind(key, value())
            except UndefinedValue as error:
                self.values.pop(key, None)
                self.undefined[key] = str(error)

        return bind


@dataclass(frozen=True)
class Layout:
    """Where a buffer's elements lie: `offset() + sum(index * stride())` from its pointer."""

    strides: list[Thunk]
    offset: Thunk | None


@dataclass
class GpuState:
    """What is known of the kernel's threads. `synced` are the scopes that have their barriers."""

    synced: frozenset[str] = frozenset()
    warp_size: int = 32
    launch: Launch | None = None
    virtual_threads: dict[str, int] = field(default_factory=dict)  # by tag, while they run
    # The m, n and k that each allocation of wmma fragments has been used with.
    tile_sizes: WeakKeyDictionary[Copies, list[int]] = field(default_factory=WeakKeyDictionary)
    # The rest is filled in as the kernel is translated.
    extents: list[tuple[str, Thunk]] = field(default_factory=list)  # each with its axis's tag
    tags: dict[int, str] = field(default_factory=dict)  # by the identity of a variable
    attribute_variables: list[int] = field(default_factory=list)  # those of `thread_extent`
    scopes: set[str] = field(default_factory=set)  # of allocations
    usual_scope: str = GLOBAL  # of a TE stage that names none, which goes by the enclosing axis
    reducer: Any = None  # of the enclosing `reduce_scope`
    write: Callable[[Machine, Any, Any], None] | None = None  # for stores, in an `async_scope`


@dataclass(eq=False)
class Machine:
    """Translates nodes to thunks, and holds the state of one call of a kernel."""

    functions: Mapping[str, Any]
    translators: Mapping[str, Translator]
    poison_byte: int
    wide: bool
    max_stores: int
    log: StoreLog | None = None
    gpu: GpuState = field(default_factory=GpuState)
    stores: int = 0
    steps: int = 0
    repeats: int = 1  # how often the enclosing statement will run, as far as is known
    # Both are None where code runs by itself.
    group: Group | None = None
    batch: Batch | None = None
    causes: Causes = field(default_factory=Causes)
    events: list[tuple[Site, Verb]] = field(default_factory=list)
    # Buffers whose layout comes from an enclosing statement, and not from their own fields.
    layouts: dict[int, Layout] = field(default_factory=dict)
    parameter_buffers: set[int] = field(default_factory=set)
    bodies: dict[str, Thunk] = field(default_factory=dict)
    # The rest describes what has been translated so far, or is being translated.
    risky_divisions: int = 0  # how many could trap
    loads: int = 0  # how many, with each use of a variable in `loaded`
    loaded: set[int] = field(default_factory=set)  # the variables whose values come from loads
    trips: int = 1  # of the deepest loop nest
    statement: Any = None
    may_discard: bool = False  # within a vector `Select`, whose operands are both evaluated

    def __post_init__(self) -> None:
        self.variables = Variables(self)

    def translate(self, node: Any) -> Thunk:
        """Return a node's thunk. Raises `NoOpinion` for a node that is not supported."""
        translator = self.translators.get(nodes.kind(node))
        if translator is None:
            raise NoOpinion(f"unsupported node {nodes.kind(node)}")
        return translator(self, node)

    def translate_all(self, parts: Any) -> list[Thunk]:
        """Return a thunk for each node."""
        return [self.translate(part) for part in parts]

    def binding(self, variable: Any, value: Any) -> Thunk:
        """Translate the binding of a variable to an expression."""
        before, thunk = self.loads, self.translate(value)
        if self.loads > before:
            self.loaded.add(nodes.identity(variable))
        return self.variables.binder(variable, thunk)

    @contextmanager
    def translating(self, **fields: Any) -> Iterator[None]:
        """Set fields of the machine, or else of `gpu`, while something is translated."""
        owners = {name: self if hasattr(self, name) else self.gpu for name in fields}
        outer = {name: getattr(owner, name) for name, owner in owners.items()}
        for name, owner in owners.items():
            setattr(owner, name, fields[name])
        try:
            yield
        finally:
            for name, owner in owners.items():
                setattr(owner, name, outer[name])

    def within(self, places: Indices, thunk: Thunk) -> Any:
        """Call a thunk for the members of the batch at these places, if there are any."""
        batch = self.batch
        assert batch is not None
        if len(places) in (0, batch.size):
            return thunk() if len(places) else None
        self.batch = batch.subset(places)
        try:
            return thunk()
        except Jump:
            raise NoOpinion("only some of the threads return, or leave a loop") from None
        finally:
            self.batch = batch

    def member_name(self, member: int) -> str:
        """Return what messages call the member of the batch that has this id."""
        launch = self.gpu.launch
        return "an iteration" if launch is None else launch.thread_name(launch.first_id + member)

    def count_stores(self, count: int) -> None:
        """Count stores, and raise `TooMuchWork` once there are more than `max_stores`."""
        self.stores += count
        if self.stores > self.max_stores:
            self.refuse_more_stores()

    def count_batch(self, lanes: int = 1) -> None:
        """Count a store by each member of the batch, as the single stores that take as long."""
        assert self.batch is not None
        self.count_stores(lanes * (_BATCH_OVERHEAD + self.batch.size // MEMBERS_PER_STORE))

    def refuse_more_stores(self) -> NoReturn:
        """Raise `TooMuchWork`, because the kernel has passed `max_stores`."""
        raise TooMuchWork(f"the kernel makes more than {self.max_stores} stores")

    def paced(self, iterations: range) -> Iterable[int]:
        """Return the iterations, which end early with `TooMuchWork` if they are bound to."""
        return iterations if len(iterations) < 4 else self._paced(iterations)

    def _paced(self, iterations: range) -> Iterator[int]:
        yield iterations[0]  # which is no guide, since it initialises, and tries the inner loops
        before = self.stores
        yield iterations[1]
        if (self.stores - before) * len(iterations) * self.repeats > 2 * self.max_stores:
            self.refuse_more_stores()
        yield from iterations[2:]

    def step(self, count: int = 1) -> None:
        """Count work other than stores, and raise `TooMuchWork` once there is too much."""
        self.steps += count if self.batch is None else count * _BATCH_OVERHEAD
        if self.steps > _STEPS_PER_STORE * (self.max_stores + 1):
            raise TooMuchWork("the kernel runs too long")

    def allocate(self, size: int, scope: str = GLOBAL) -> Pointer:
        """Return a pointer to `size` new bytes. Ordinary memory is filled with the poison byte."""
        if not 0 <= size <= _LARGEST_ALLOCATION:
            raise NoOpinion(f"an allocation of {size} bytes")
        if self.group is not None and not self.group.is_gpu:
            copies = Copies(size, "local", self.wide, self._poisoned)
            copies.made_in = self.batch
            return Pointer(copies)
        launch = self.gpu.launch
        if scope == "shared.dyn" and launch is not None and launch.shared_bytes is not None:
            size = launch.shared_bytes
        if self.gpu.extents and scope.startswith(_ON_CHIP):
            return Pointer(Copies(size, scope, self.wide, self._poisoned))
        return Pointer(self._poisoned(size))

    def _poisoned(self, size: int) -> Allocation:
        self.step(size // _BYTES_FILLED_PER_STEP)
        memory = Memory(np.full(size, self.poison_byte, np.uint8), self.wide)
        memory.is_scratch = True
        return Allocation(memory, 0, size)

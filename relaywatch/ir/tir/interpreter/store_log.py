"""Records each store of a kernel, with the loads that fed it and the stores that fed those."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .memory import Pointer
from .nodes import Buffer


class Load(NamedTuple):
    """A value that was read, and the store that had written it, if any had."""

    value: Any
    writer: Store | None


@dataclass(eq=False, slots=True)
class Store:
    """One element that one statement wrote. `offset` is in bytes, from the start of `memory`."""

    time: int
    statement: Any
    buffer: str
    indices: tuple[int, ...]
    value: Any
    loads: list[Load]
    memory: Any
    offset: int


@dataclass
class StoreLog:
    """The stores of one call. `arguments` has a `Pointer` for each array."""

    arguments: list[Any] = field(default_factory=list)
    values: list[Any] = field(default_factory=list)  # of every store
    _writers: dict[tuple[int, int], Store] = field(default_factory=dict)
    _loads: list[list[Load]] = field(default_factory=list)  # since the last store, by lane

    def last_store(self, memory: Any, offset: int) -> Store | None:
        """Return the last store to a cell."""
        return self._writers.get((id(memory), offset))

    def note_load(self, buffer: Buffer, pointer: Pointer, positions: Any, loaded: Any) -> None:
        """Note the value, or the lanes, that a load gave."""
        offsets = (pointer.offset + at * buffer.scalar.size for at in positions)
        pairs = zip(loaded if isinstance(loaded, list) else [loaded], offsets, strict=True)
        self._loads.append(
            [Load(value, self.last_store(pointer.allocation, at)) for value, at in pairs]
        )

    def note_store(
        self, statement: Any, buffer: Buffer, pointer: Pointer, positions: Any, indices: list[Any]
    ) -> None:
        """Note a store that has just been made."""
        (cells, first, count), loads, self._loads = pointer.view(buffer.scalar), self._loads, []
        for lane, at in enumerate(positions):
            if 0 <= first + at < count:
                own = tuple(i[lane % len(i)] if isinstance(i, list) else i for i in indices)
                fed = [lanes[lane % len(lanes)] for lanes in loads]
                value, offset = cells[first + at], pointer.offset + at * buffer.scalar.size
                self._writers[id(pointer.allocation), offset] = Store(
                    len(self.values),
                    statement,
                    buffer.name,
                    own,
                    value,
                    fed,
                    pointer.allocation,
                    offset,
                )
                self.values.append(value)

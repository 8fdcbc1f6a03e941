"""Finds two members of a batch that touch one cell, with a write among them and in no set order.

For GPU threads that is a race. For the iterations of a loop, it means that they must run in turn.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple, NoReturn
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from .batch import Batch
from .copies import Copies
from .errors import TooMuchWork
from .memory import Indices, Memory

# The tables hold an access as one number: its period, its member's id, and its event.
_EVENT_BITS, _ID_BITS = 20, 23
MOST_MEMBERS = 1 << _ID_BITS
_LAST_EVENT, _LAST_ID = (1 << _EVENT_BITS) - 1, MOST_MEMBERS - 1
_MOST_WAITING_READS = 1 << 21
_WRITER, _LOWEST_READER, _HIGHEST_READER = "writer", "lowest reader", "highest reader"


class Verb(Enum):
    """What an access does, as messages say it."""

    READ = "reads"
    WRITE = "writes"
    ATOMIC = "atomically updates"


@dataclass(frozen=True, eq=False)
class Site:
    """A place in the kernel that accesses a buffer. `node` is its statement or its expression.

    A scatter is a store whose index comes from the data. Whether two of its indices are equal is
    the caller's affair, and generated indices often are, so the last thread's value is kept.
    """

    buffer: str
    node: Any
    is_scatter: bool = False

    def __str__(self) -> str:
        return f"`{str(self.node).strip().splitlines()[-1].strip()}`"


class Access(NamedTuple):
    """One event: the element of a `Memory` that each member touches, and its index as written."""

    event: int
    ids: Indices
    at: Indices
    indices: Indices
    size: int

    def only(self, members: Any) -> Access:
        """Return the access that some of the members make."""
        return self._replace(
            ids=self.ids[members], at=self.at[members], indices=self.indices[members]
        )


class Group(ABC):
    """The threads of one launch, or the iterations of one loop nest, and what orders them."""

    is_gpu = False
    first_id = 0  # added to the ids of the batch that is running

    def __init__(self, events: list[tuple[Site, Verb]]) -> None:
        """`events` is shared by all the groups of a run, since they share the tables."""
        self.events, self.began = events, len(events) + 1
        self._histories: WeakKeyDictionary[Memory, History] = WeakKeyDictionary()

    @property
    def now(self) -> int:
        """The number that the next event will have."""
        return len(self.events) + 1

    def access(
        self, site: Site, verb: Verb, batch: Batch, at: Indices, index: Indices, size: int
    ) -> Access:
        """Number an event."""
        if self.now >= _LAST_EVENT:
            raise TooMuchWork("the kernel runs too long")
        self.events.append((site, verb))
        ids = batch.ids + self.first_id if self.first_id else batch.ids
        return Access(len(self.events), ids, at, index, size)

    def history(self, memory: Memory) -> History:
        """Return the accesses that the group has made to some memory."""
        if memory not in self._histories:
            self._histories[memory] = History()
        return self._histories[memory]

    @abstractmethod
    def owners(self, copies: Copies, batch: Batch) -> Indices:
        """Start the copies if they are new, and return the one that each member uses."""

    @abstractmethod
    def is_shared(self, memory: Memory) -> bool:
        """Whether the members' accesses to it can conflict."""

    @abstractmethod
    def settled(self, memory: Memory) -> int:
        """Return the first event that may not be ordered before the present one."""

    @abstractmethod
    def are_unordered(self, memory: Memory, ids: Indices, events: Indices, now: Indices) -> Any:
        """Return which of these earlier accesses by other members may overlap with those `now`."""

    @abstractmethod
    def teams(self, ids: Indices, writers: Indices) -> Indices:
        """Return how many consecutive ids count as one, when asking who wrote an equal value."""

    @abstractmethod
    def conflict(self, first: tuple[int, int], second: tuple[int, int], index: int) -> Exception:
        """Return what to raise for two accesses, each given as an id and an event."""

    @abstractmethod
    def before_write(self, memory: Memory, batch: Batch) -> None:
        """Prepare for a store."""

    @abstractmethod
    def between_statements(self) -> None:
        """Note that a statement starts or ends."""


class History:
    """The accesses to one `Memory` that a later one could conflict with.

    Each cell has its last writer, and its readers of lowest and highest id. If any reader is in
    another block, warp or thread than a writer, then one of those two is.
    """

    def __init__(self) -> None:
        self._last_write = 0
        self._waiting: list[Access] = []  # reads that go into the tables only if a write follows
        self._waiting_size = 0
        self._equal_writes: list[Access] = []
        self._loops_write: Access | None = None  # the last, unless the members are a GPU's

    def read(self, group: Group, memory: Memory, access: Access) -> None:
        """Note a load. Raises if it conflicts with a store."""
        if self._repeats_last_write(access):
            return
        settled = self._forget(group, memory)
        if self._last_write >= settled:
            for units in memory.units(access.at, access.size):
                self._check(group, memory, access, memory.table(_WRITER)[units], is_read=True)
        self._wait(memory, access, settled)

    def write(
        self, group: Group, memory: Memory, access: Access, is_same: NDArray[np.bool_] | None
    ) -> None:
        """Note a store. `is_same` is for the members that leave a GPU's cell as it was.

        Those conflict only with a store of another value, as a load does.
        """
        if self._repeats_last_write(access):
            return
        settled = self._forget(group, memory)
        repeated = None if is_same is None or not is_same.any() else access.only(is_same)
        if is_same is not None and repeated is not None:
            access = access.only(~is_same)
        self._flush(memory, settled)
        stamps = access.ids << _EVENT_BITS | access.event
        for units in memory.units(access.at, access.size):
            writers = memory.table(_WRITER)
            self._check(group, memory, access, writers[units])
            self._check(group, memory, access, memory.table(_HIGHEST_READER)[units])
            lowest = memory.table(_LOWEST_READER)[units] ^ _LAST_ID << _EVENT_BITS
            self._check(group, memory, access, lowest)
            writers[units] = stamps
        self._last_write = access.event
        kept = writers[units]
        if (others := kept != stamps).any():
            if not group.is_gpu:
                self._fail(group, access, kept, others)
            self._note_equal(memory, access.only(others), settled)
        if repeated is not None:
            self._note_equal(memory, repeated, settled)
        self._loops_write = None if group.is_gpu else access

    def _repeats_last_write(self, access: Access) -> bool:
        """Whether each iteration is at the cell that it wrote last, as in a sum.

        The tables already make any other iteration's access to that cell a conflict.
        """
        last = self._loops_write
        if last is None or last.size != access.size:
            return False
        return np.array_equal(last.at, access.at) and np.array_equal(last.ids, access.ids)

    def _note_equal(self, memory: Memory, access: Access, settled: int) -> None:
        self._equal_writes.append(access)
        self._wait(memory, access, settled)

    def _forget(self, group: Group, memory: Memory) -> int:
        settled = group.settled(memory)
        if self._waiting and self._waiting[-1].event < settled:
            self._waiting, self._waiting_size = [], 0
        if self._equal_writes and self._equal_writes[-1].event < settled:
            self._equal_writes = []
        return settled

    def _wait(self, memory: Memory, access: Access, settled: int) -> None:
        self._waiting.append(access._replace(indices=access.at))  # so that one array is kept
        self._waiting_size += len(access.at)
        if self._waiting_size > _MOST_WAITING_READS:
            self._flush(memory, settled)

    def _flush(self, memory: Memory, settled: int) -> None:
        for access in self._waiting:
            # The period comes first, so that these replace the readers from before it.
            stamps = (settled << _ID_BITS | access.ids) << _EVENT_BITS | access.event
            for units in memory.units(access.at, access.size):
                np.maximum.at(memory.table(_HIGHEST_READER), units, stamps)
                np.maximum.at(memory.table(_LOWEST_READER), units, stamps ^ _LAST_ID << _EVENT_BITS)
        self._waiting, self._waiting_size = [], 0

    def _check(
        self, group: Group, memory: Memory, access: Access, stamps: Indices, is_read: bool = False
    ) -> None:
        events, ids = stamps & _LAST_EVENT, stamps >> _EVENT_BITS & _LAST_ID
        suspects = (events >= group.settled(memory)) & (ids != access.ids)
        if not suspects.any():
            return
        access, stamps = access.only(suspects), stamps[suspects]
        events, ids = events[suspects], ids[suspects]
        suspects = group.are_unordered(memory, ids, events, access.ids)
        if group.is_gpu and (kind := _unordered_kind(*group.events[access.event - 1])):
            alike = [e for e in np.unique(events) if _unordered_kind(*group.events[e - 1]) is kind]
            suspects = suspects & ~np.isin(events, alike)
        if is_read and self._equal_writes and suspects.any():
            suspects = suspects & ~self._also_wrote(access, events, group.teams(access.ids, ids))
        if suspects.any():
            self._fail(group, access, stamps, suspects)

    def _also_wrote(self, access: Access, since: Indices, teams: Indices) -> NDArray[np.bool_]:
        """Whether each reader's team has itself stored the value that it reads."""
        found = np.zeros(len(since), bool)
        for team in np.unique(teams):
            wanted = access.at * access.size << _ID_BITS | access.ids // team
            for write in reversed(self._equal_writes):
                if write.event < since.min() or found.all():
                    break
                made = write.at * write.size << _ID_BITS | write.ids // team
                found |= (teams == team) & (write.event >= since) & np.isin(wanted, made)
        return found

    def _fail(self, group: Group, access: Access, stamps: Indices, wrong: Any) -> NoReturn:
        member = int(np.argmax(wrong))
        earlier, event = divmod(int(stamps[member]), 1 << _EVENT_BITS)
        second = int(access.ids[member]), access.event
        raise group.conflict((earlier & _LAST_ID, event), second, int(access.indices[member]))


def _unordered_kind(site: Site, verb: Verb) -> Verb | None:
    """The verb of an access that need not be ordered with others of its kind."""
    return verb if verb is Verb.ATOMIC or site.is_scatter else None

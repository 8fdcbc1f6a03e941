"""Runs the iterations of a CPU loop together, if they turn out to be independent.

No analysis of indices is trusted. The iterations run as a batch while their accesses are watched.
On a conflict, or on anything unusual, their stores are undone and the loop at fault runs in order.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .batch import LARGEST_BATCH, Batch
from .copies import Copies
from .errors import Fault, NoOpinion, TooMuchWork
from .history import Group
from .jumps import Jump
from .memory import GLOBAL, Indices, Memory

if TYPE_CHECKING:
    from .machine import Machine, Thunk

_FEWEST_STORES = 48  # in a nest, below which NumPy's overhead is not repaid
_NARROW, _MOST_NARROW_STORES = 8, 32
_BYTES_SAVED_PER_STORE = 1 << 15


@dataclass(eq=False)
class Loop:
    """A loop of the kernel. `inner_trips` is about how often its body's deepest statement runs."""

    key: int
    body: Thunk
    inner_trips: int
    is_serial: bool = False


class _MustRunInOrder(Exception):
    def __init__(self, loop: Loop, *, is_too_narrow: bool = False) -> None:
        self.loop, self.is_too_narrow = loop, is_too_narrow


class Iterations(Group):
    """The loops that are running together.

    An id has a digit for each loop, with the outermost last. Accesses with the same id happen in
    the kernel's own order, so the result is right if no written cell is touched by two ids.
    """

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine.events)
        self._machine = machine
        self.loops: list[tuple[Loop, int]] = []  # each with the number of ids up to its digit
        self._saved: dict[Memory, Memory] = {}
        self._narrow_stores = 0

    def owners(self, copies: Copies, batch: Batch) -> Indices:
        """Each iteration has a copy of what is allocated inside the loop."""
        if copies.made_in is None:
            raise NoOpinion("a GPU's memory is used outside its threads")
        copies.start(self, copies.made_in, copies.made_in.size)
        return batch.places_in(copies.made_in)

    def is_shared(self, memory: Memory) -> bool:
        """Even a copy is shared, by the iterations of the loops within."""
        return True

    def settled(self, memory: Memory) -> int:
        """Nothing orders the iterations until the outermost loop ends."""
        return self.began

    def are_unordered(self, memory: Memory, ids: Indices, events: Indices, now: Indices) -> Any:
        """Any two ids are unordered."""
        return ids != now

    def teams(self, ids: Indices, writers: Indices) -> Indices:
        """Each iteration is by itself."""
        return np.ones_like(ids)

    def conflict(self, first: tuple[int, int], second: tuple[int, int], index: int) -> Exception:
        """The outermost loop in which the two ids differ must run in order."""
        differing = (loop for loop, span in self.loops if (first[0] - second[0]) % span)
        return _MustRunInOrder(next(differing, self.loops[-1][0]))

    def before_write(self, memory: Memory, batch: Batch) -> None:
        """Save the memory. Give up on an outer loop that is left with only a few members."""
        if memory.scope == GLOBAL and memory not in self._saved:
            self._machine.count_stores(memory.data.size // _BYTES_SAVED_PER_STORE)
            self._saved[memory] = memory.saved()
        self._narrow_stores += self.loops[-1][1] < _NARROW
        if self._narrow_stores > _MOST_NARROW_STORES:
            raise _MustRunInOrder(self.loops[0][0], is_too_narrow=True)

    def between_statements(self) -> None:
        """Statements order nothing."""

    def undo(self) -> None:
        """Put back all that the iterations have stored to."""
        for memory, saved in self._saved.items():
            memory.restore(saved)


def ran_together(machine: Machine, loop: Loop, values: range) -> bool:
    """Run the loop as a batch, and return True. Return False if it is still to be run in order."""
    group = machine.group
    if len(values) < 2 or machine.log is not None:
        return False
    if group is None:
        return len(values) * loop.inner_trips >= _FEWEST_STORES and _attempt(machine, loop, values)
    if not isinstance(group, Iterations) or 2 * group.loops[-1][1] > LARGEST_BATCH:
        return False
    _run(machine, group, loop, values)
    return True


def _attempt(machine: Machine, loop: Loop, values: range) -> bool:
    given_up: list[Loop] = []
    while not loop.is_serial:
        machine.group = group = Iterations(machine)
        variables = machine.variables.values.copy()
        try:
            _run(machine, group, loop, values)
            return True
        except _MustRunInOrder as found:
            found.loop.is_serial = True
            given_up.append(found.loop)
            # An inner loop may have conflicted only with another loop in the body.
            for inner in given_up[:-1] if found.is_too_narrow else ():
                inner.is_serial = False
        except TooMuchWork:
            raise
        except (Fault, NoOpinion, Jump):  # running in order says what it comes to
            loop.is_serial = True
        finally:
            machine.group = machine.batch = None
        group.undo()
        machine.variables.values.clear()
        machine.variables.values.update(variables)
    return False


def _run(machine: Machine, group: Iterations, loop: Loop, values: range) -> None:
    parent, span = machine.batch, group.loops[-1][1] if group.loops else 1
    ids = np.zeros(1, np.int64) if parent is None else parent.ids
    width = min(len(values), LARGEST_BATCH // span)
    group.loops.append((loop, span * width))
    for start in machine.paced(range(0, len(values), width)):
        part = values[start : start + width]
        places, digits = np.divmod(np.arange(len(ids) * len(part)), len(part))
        machine.batch = Batch(ids[places] + digits * span, parent, places)
        machine.variables.bind(loop.key, digits * part.step + part.start)
        try:
            loop.body()
        except Jump:
            raise _MustRunInOrder(loop) from None
    machine.batch = parent
    group.loops.pop()

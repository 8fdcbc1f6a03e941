"""Loads and stores one element for each member of a batch, and checks each access."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .batch import Batch, PartlyUndefined, defined, joined, parts_of, pick, spread
from .copies import Copies
from .dtypes import Scalar
from .errors import NeverWritten, OutOfBounds
from .history import Group, Site, Verb
from .memory import Indices, Memory, Pointer, aligned, poison_value

if TYPE_CHECKING:
    from .machine import Machine

# For each unit of a `Copies`: 0 until it is written, then `DEFINED` or the cause that it is not.
STATE, DEFINED = "state", -1


class Place(NamedTuple):
    """The element that each member accesses: its number in `memory`, and in its allocation."""

    site: Site
    scalar: Scalar
    batch: Batch
    memory: Memory
    at: Indices
    indices: Indices
    has_state: bool


def running(machine: Machine) -> tuple[Group, Batch]:
    """Return the group and the batch. The caller must know that a batch is running."""
    assert machine.group is not None
    assert machine.batch is not None
    return machine.group, machine.batch


def load(machine: Machine, site: Site, scalar: Scalar, pointer: Pointer, position: Any) -> Any:
    """Load the element at `position` from a pointer."""
    return read(machine, locate(machine, site, Verb.READ, pointer, position, scalar))


def load_if(
    machine: Machine, site: Site, scalar: Scalar, pointer: Pointer, position: Any, flags: Any
) -> Any:
    """Load it for the members whose flag is set. For the rest, the value is undefined."""
    size = running(machine)[1].size
    places = spread(flags, size, bool).nonzero()[0]
    cause = np.full(size, machine.causes.of_operation(f"a lane of {site.buffer} is not loaded"))
    parts: list[Any] = [
        (slice(None), machine.causes.mark(np.zeros(size, scalar.array_type), cause))
    ]
    if len(places):
        where = pick(pointer, places), pick(position, places)
        parts.append((places, machine.within(places, partial(load, machine, site, scalar, *where))))
    return joined(machine.causes, size, scalar.array_type, parts)


def load_if_inside(
    machine: Machine, site: Site, scalar: Scalar, pointer: Pointer, position: Any
) -> Any:
    """Load it for the members for which it is inside the allocation."""
    index = defined(position) + aligned(pointer.offset, scalar)
    is_inside = (index >= 0) & (index < pointer.allocation.size // scalar.size)
    return load_if(machine, site, scalar, pointer, position, is_inside)


def store(
    machine: Machine,
    site: Site,
    scalar: Scalar,
    writer: Callable[[Machine, Place, Any], None],
    pointer: Pointer,
    *lanes: list[Any],
) -> None:
    """Make a store statement. `lanes` are the values, their positions, and their flags."""

    def one(start: Pointer, value: Any, position: Any) -> None:
        writer(machine, locate(machine, site, Verb.WRITE, start, position, scalar), value)

    group, batch = running(machine)
    machine.count_batch(len(lanes[0]))
    for value, position, flags in zip(*lanes, strict=True):
        if flags is True:
            one(pointer, value, position)
        else:
            places = spread(flags, batch.size, bool).nonzero()[0]
            machine.within(places, partial(one, *pick([pointer, value, position], places)))
    group.between_statements()


def locate(
    machine: Machine, site: Site, verb: Verb, pointer: Pointer, position: Any, scalar: Scalar
) -> Place:
    """Find the elements at `position` from a pointer. Raises `OutOfBounds`."""
    (group, batch), allocation = running(machine), pointer.allocation
    if type(pointer.offset) is not int or pointer.offset:
        position = position + aligned(pointer.offset, scalar)
    index, count = spread(position, batch.size, np.int64), allocation.size // scalar.size
    index = index.astype(np.int64, copy=False)
    if np.maximum.reduce(index.view(np.uint64)) >= count:
        member = int(np.argmax((index < 0) | (index >= count)))
        raise OutOfBounds(
            f"{machine.member_name(int(batch.ids[member]))} {verb.value} element {index[member]} "
            f"of {site.buffer}, whose allocation holds {count}, in {site}"
        )
    if type(allocation) is Copies:
        at = allocation.locate(group.owners(allocation, batch), index, scalar.size)
        return Place(site, scalar, batch, allocation.memory, at, index, has_state=True)
    at = index + aligned(allocation.origin, scalar) if allocation.origin else index
    return Place(site, scalar, batch, allocation.memory, at, index, has_state=False)


def read(machine: Machine, place: Place) -> Any:
    """Load the elements. Those that were never written are undefined."""
    group = running(machine)[0]
    site, scalar, batch, memory, at, index, _ = place
    if group.is_shared(memory):
        access = group.access(site, Verb.READ, batch, at, index, scalar.size)
        group.history(memory).read(group, memory, access)
    return current_values(machine, place)


def current_values(machine: Machine, place: Place) -> Any:
    """Return what the elements hold, without counting that as an access."""
    site, scalar, batch, memory, at, index, has_state = place
    values, causes = memory.read(at, scalar), None
    for units in memory.units(at, scalar.size) if has_state else ():
        state = memory.table(STATE)[units]
        if np.maximum.reduce(state) == DEFINED:
            continue

        def error(member: int, element: int) -> Exception:
            return NeverWritten(
                f"{machine.member_name(member)} reads element {element} of {site.buffer}, which "
                f"was never written, in {site}"
            )

        own = np.where(state == 0, machine.causes.of_access(site, error, batch.ids, index), state)
        causes = np.maximum(own, 0 if causes is None else causes)
    return machine.causes.mark(values, causes)


def write(machine: Machine, place: Place, value: Any) -> None:
    """Store to the elements. Storing an undefined value to an argument raises its cause."""
    group = running(machine)[0]
    site, scalar, batch, memory, at, index, _ = place
    group.before_write(memory, batch)
    if type(value) is PartlyUndefined and group.is_gpu and memory.is_scratch:
        # It may be a tile's padding, which nothing reads.
        value = np.where(value.causes, poison_value(scalar, machine.poison_byte), value.values)
    if not group.is_shared(memory):
        set_values(place, value)
        return
    access, is_same = group.access(site, Verb.WRITE, batch, at, index, scalar.size), None
    if not group.is_gpu:
        set_values(place, value)
    else:
        cells = memory.as_type(scalar.bits_type)
        bits = spread(parts_of(value)[0], batch.size, scalar.array_type)
        bits = bits.astype(scalar.numpy).view(scalar.bits_type)
        is_same = cells[at] == bits
        for units in memory.units(at, scalar.size) if place.has_state else ():
            is_same &= memory.table(STATE)[units] == DEFINED
        set_values(place, value)
        if not site.is_scatter and (lost := cells[at] != bits).any():
            loser = int(np.argmax(lost))
            winner = int(np.argmax((at == at[loser]) & ~lost))
            pair = ((int(access.ids[member]), access.event) for member in sorted((loser, winner)))
            raise group.conflict(next(pair), next(pair), int(index[loser]))
    group.history(memory).write(group, memory, access, is_same)


def set_values(place: Place, value: Any) -> None:
    """Change what the elements hold, without counting that as an access."""
    _, scalar, batch, memory, at, _, has_state = place
    values, causes = parts_of(value if has_state else defined(value))
    memory.write(at, scalar, spread(values, batch.size, scalar.array_type))
    state = DEFINED if causes is None else np.where(causes, causes, DEFINED)
    for units in memory.units(at, scalar.size) if has_state else ():
        memory.table(STATE)[units] = state

"""Translates buffer addresses, loads and stores."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

from . import batch_access, nodes
from .errors import NoOpinion, OutOfBounds
from .history import Site
from .machine import Layout, Machine, Thunk, always, refusal
from .memory import Pointer, poison_value
from .nodes import Buffer


def compact_strides(machine: Machine, shape: Sequence[Any]) -> list[Thunk]:
    """Return thunks for the strides of a row-major buffer of this shape."""

    def product(extents: Sequence[Any]) -> Thunk:
        if all(nodes.constant(extent) is not None for extent in extents):
            return always(math.prod(int(extent.value) for extent in extents))
        factors = machine.translate_all(extents)
        return lambda: math.prod(factor() for factor in factors)

    return [product(shape[axis + 1 :]) for axis in range(len(shape))]


def layout_of(machine: Machine, buffer: Buffer) -> Layout:
    """Return a buffer's strides and offset, from an enclosing statement or its own fields."""
    if buffer.identity in machine.layouts:
        return machine.layouts[buffer.identity]
    strides = machine.translate_all(buffer.strides) or compact_strides(machine, buffer.shape)
    if buffer.offset is None or nodes.constant(buffer.offset) == 0:
        return Layout(strides, None)
    offset = machine.translate(buffer.offset)
    if buffer.is_variable or len(buffer.shape) != 1 or buffer.strides:
        return Layout(strides, offset)
    # TVM 0.16 adds the offset to the indices as it flattens, and leaves it on the buffer too.
    refuse = refusal(f"the offset of flat buffer {buffer.name} may already be in its indices")
    return Layout(strides, lambda: offset() and refuse())


def element(layout: Layout, indices: Sequence[Thunk]) -> Thunk:
    """Return a thunk for the flat position of the element at these scalar indices."""
    if len(indices) != len(layout.strides):
        raise NoOpinion("a buffer is indexed with the wrong number of indices")
    terms, offset = list(zip(indices, layout.strides, strict=True)), layout.offset or always(0)

    def position() -> Any:
        total = offset()
        for index, stride in terms:
            total = total + index() * stride()
        return total

    return position


def _scalar_position(machine: Machine, buffer: Buffer, indices: Sequence[Any]) -> Thunk:
    layout, thunks = layout_of(machine, buffer), machine.translate_all(indices)
    is_flat = len(thunks) == len(buffer.shape) == 1 and not buffer.strides
    return thunks[0] if is_flat and layout.offset is None else element(layout, thunks)


def _lane_positions(machine: Machine, buffer: Buffer, indices: Sequence[Any]) -> Thunk:
    """Return a thunk for the position of every lane accessed, counted in scalars."""
    width = buffer.lanes
    if not indices or nodes.type_of(indices[-1])[1] == 1:
        position = _scalar_position(machine, buffer, indices)

        def consecutive() -> list[Any]:
            start = position() * width
            return [start + lane for lane in range(width)]

        return consecutive
    layout, (*outer, last) = layout_of(machine, buffer), machine.translate_all(indices)
    row, stride = element(layout, [*outer, always(0)]), layout.strides[-1]

    def positions() -> list[int]:
        start, step = row(), stride()
        if width == 1 and type(start) is type(step) is int and (start, step) == (0, 1):
            return list(last())
        return [(start + index * step) * width + lane for index in last() for lane in range(width)]

    return positions


def _lanes(buffer: Buffer, indices: Sequence[Any]) -> int:
    lanes = [nodes.type_of(index)[1] for index in indices]
    if any(count > 1 for count in lanes[:-1]):
        raise NoOpinion(f"a vector index into an outer axis of {buffer.name}")
    return buffer.lanes * math.prod(lanes)


def _mask(machine: Machine, predicate: Any, lanes: int) -> Thunk:
    if predicate is None:
        return always([True] * lanes)
    if lanes == 1 or nodes.type_of(predicate)[1] != lanes:
        raise NoOpinion("a predicate that is not one flag per lane of a vector")
    return machine.translate(predicate)


def _pointer(machine: Machine, buffer: Buffer) -> Thunk:
    read = machine.variables.reader(buffer.data)

    def pointer() -> Pointer:
        value = read()
        if type(value) is not Pointer:
            raise NoOpinion(f"buffer {buffer.name} does not point at an allocation")
        return value

    return pointer


def address(machine: Machine, node: Any, indices: Sequence[Any]) -> Thunk:
    """Return a thunk for a pointer to an element of the buffer `node`."""
    buffer = nodes.buffer_of(node)
    pointer, positions = _pointer(machine, buffer), _lane_positions(machine, buffer, indices)
    return lambda: pointer().moved(positions()[0] * buffer.scalar.size)


def load(machine: Machine, node: Any, indices: Sequence[Any], predicate: Any) -> Thunk:
    """Translate a load from the buffer `node`.

    On a CPU, a read outside the allocation gives the poison value. It is no fault, since `Select`
    may load a value and discard it.
    """
    read, log = _load(machine, node, indices, predicate), machine.log
    if log is None:
        return read
    buffer = nodes.buffer_of(node)
    pointer, positions = _pointer(machine, buffer), _unlogged(machine, buffer, indices)[0]

    def read_and_note() -> Any:
        log.note_load(buffer, pointer(), positions(), loaded := read())
        return loaded

    return read_and_note


def logged(machine: Machine, statement: Any, write: Thunk) -> Thunk:
    """Return the thunk of a `BufferStore`, which also notes it if the machine has a log."""
    if (log := machine.log) is None:
        return write
    buffer = nodes.buffer_of(statement.buffer)
    pointer = _pointer(machine, buffer)
    positions, indices = _unlogged(machine, buffer, list(statement.indices))

    def write_and_note() -> None:
        place = positions(), [index() for index in indices]
        write()
        log.note_store(statement, buffer, pointer(), *place)

    return write_and_note


def _unlogged(
    machine: Machine, buffer: Buffer, indices: Sequence[Any]
) -> tuple[Thunk, list[Thunk]]:
    """Thunks for an access's positions and its indices, whose own loads are not noted again."""
    with machine.translating(log=None):
        return _lane_positions(machine, buffer, indices), machine.translate_all(indices)


def _load(machine: Machine, node: Any, indices: Sequence[Any], predicate: Any) -> Thunk:
    buffer = nodes.buffer_of(node)
    scalar, lanes, pointer = buffer.scalar, _lanes(buffer, indices), _pointer(machine, buffer)
    outside, mask = poison_value(scalar, machine.poison_byte), _mask(machine, predicate, lanes)
    site = Site(buffer.name, machine.statement)
    in_batch = partial(
        batch_access.load_if_inside if machine.may_discard else batch_access.load,
        machine,
        site,
        scalar,
    )
    if lanes == 1:
        position = _scalar_position(machine, buffer, indices)

        def load_scalar() -> Any:
            if machine.batch is not None:
                return in_batch(pointer(), position())
            cells, first, count = pointer().view(scalar)
            at = first + position()
            return cells[at] if 0 <= at < count else outside

        return load_scalar
    positions = _lane_positions(machine, buffer, indices)

    def load_vector() -> list[Any]:
        lanes, start = zip(positions(), mask(), strict=True), pointer()
        if machine.batch is not None:
            return [
                in_batch(start, at)
                if active is True
                else batch_access.load_if(machine, site, scalar, start, at, active)
                for at, active in lanes
            ]
        cells, first, count = start.view(scalar)
        return [
            cells[first + at] if active and 0 <= first + at < count else outside
            for at, active in lanes
        ]

    return load_vector


def store(machine: Machine, node: Any, indices: Sequence[Any], value: Any, predicate: Any) -> Thunk:
    """Translate a store to the buffer `node`. One outside it raises `OutOfBounds` when run."""
    buffer = nodes.buffer_of(node)
    if nodes.type_of(value) != (buffer.scalar, _lanes(buffer, indices)):
        name = nodes.dtype_name(value)
        raise NoOpinion(f"a {name} is stored to {buffer.scalar.name} {buffer.name}")
    return store_of(machine, node, indices, machine.translate(value), predicate)


def store_of(
    machine: Machine, node: Any, indices: Sequence[Any], compute: Thunk, predicate: Any = None
) -> Thunk:
    """Return a thunk that stores what `compute` gives, which must have the right type."""
    buffer = nodes.buffer_of(node)
    scalar, lanes, pointer = buffer.scalar, _lanes(buffer, indices), _pointer(machine, buffer)
    mask, loads = _mask(machine, predicate, lanes), machine.loads
    position = (_scalar_position if lanes == 1 else _lane_positions)(machine, buffer, indices)
    site = Site(buffer.name, machine.statement, is_scatter=machine.loads > loads)
    in_batch = partial(
        batch_access.store, machine, site, scalar, machine.gpu.write or batch_access.write
    )

    def stray(at: int, count: int) -> NoReturn:
        raise OutOfBounds(f"write to element {at} of {buffer.name}, whose allocation holds {count}")

    def store_scalar() -> None:
        if machine.group is not None:
            machine.group.between_statements()
            in_batch(pointer(), [compute()], [position()], [True])
            return
        machine.stores += 1
        if machine.stores > machine.max_stores:
            machine.refuse_more_stores()
        result = compute()
        cells, first, count = pointer().view(scalar)
        at = first + position()
        if not 0 <= at < count:
            stray(at, count)
        cells[at] = result

    def store_vector() -> None:
        if machine.group is not None:
            machine.group.between_statements()
            in_batch(pointer(), compute(), position(), mask())
            return
        # Each lane counts, so that vectorizing a kernel does not move it across `max_stores`.
        flags = mask()
        machine.count_stores(sum(flags))
        results = compute()
        cells, first, count = pointer().view(scalar)
        for at, result, active in zip(position(), results, flags, strict=True):
            if active:
                if not 0 <= first + at < count:
                    stray(first + at, count)
                cells[first + at] = result

    return store_scalar if lanes == 1 else store_vector

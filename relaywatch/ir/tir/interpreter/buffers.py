"""Translates the statements that give a buffer its memory: allocations and regions."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from . import access, nodes
from .batch import defined, held, hold, uniform
from .dtypes import parse
from .errors import NoOpinion
from .machine import Layout, Machine, Thunk, always
from .memory import GLOBAL, Pointer, point_at
from .nodes import Buffer


def _allocation(
    machine: Machine, data: Any, cell_size: int, shape: Sequence[Any], usual_scope: str = GLOBAL
) -> Thunk:
    extents, scope = machine.translate_all(shape), nodes.scope_of(data) or usual_scope
    machine.gpu.scopes.add(scope)

    def reserve() -> Pointer:
        cells = math.prod(uniform(extent(), "the size of a buffer") for extent in extents)
        return machine.allocate(cell_size * cells, scope)

    return machine.variables.binder(data, reserve)


def allocate(machine: Machine, node: Any) -> Thunk:
    """Translate `Allocate`, which binds a variable to new, poisoned memory."""
    scalar, lanes = parse(str(node.dtype))
    return _allocation(machine, node.buffer_var, scalar.size * lanes, node.extents)


def allocate_constant(machine: Machine, node: Any) -> Thunk:
    """Translate `AllocateConst`, which binds a variable to the constant's data."""
    if node.data is None:
        raise NoOpinion("a constant that is stored outside the function")
    pointer = point_at(node.data.numpy(), machine.wide)
    return machine.variables.binder(node.buffer_var, always(pointer))


def allocate_buffer(machine: Machine, node: Any) -> Thunk:
    """Return a thunk that gives the buffer `node` new, poisoned memory."""
    buffer = nodes.buffer_of(node)
    cell_size = buffer.scalar.size * buffer.lanes
    if buffer.offset is not None and nodes.constant(buffer.offset) != 0:
        raise NoOpinion(f"buffer {buffer.name} is allocated with an offset")
    # With strides, TVM reserves the span of the outermost axis.
    shape = [buffer.shape[0], buffer.strides[0]] if buffer.strides else buffer.shape
    return _allocation(machine, buffer.data, cell_size, shape)


def declare(machine: Machine, node: Any) -> Thunk:
    """Translate `DeclBuffer`, which binds a buffer to existing memory."""
    if not nodes.has(node, "data"):  # The buffer names its data variable itself.
        return always(None)
    return machine.variables.binder(node.buffer, machine.translate(node.data))


def _laid_out(machine: Machine, buffer: Buffer, layout: Layout) -> AbstractContextManager[None]:
    return machine.translating(layouts={**machine.layouts, buffer.identity: layout})


def realize(machine: Machine, node: Any) -> Thunk:
    """Translate `BufferRealize`.

    Only the realized region is stored, though indices still count from the tensor's origin.
    """
    buffer = nodes.buffer_of(node.buffer)
    if buffer.identity in machine.parameter_buffers or buffer.identity in machine.layouts:
        return machine.translate(node.body)
    shape = [bound.extent for bound in node.bounds]
    strides = access.compact_strides(machine, shape)
    corner = access.element(Layout(strides, None), [machine.translate(b.min) for b in node.bounds])
    cell_size = buffer.scalar.size * buffer.lanes
    reserve = _allocation(machine, buffer.data, cell_size, shape, machine.gpu.usual_scope)
    with _laid_out(machine, buffer, Layout(strides, lambda: -corner())):
        body = machine.translate(node.body)
    return lambda: reserve() or body()


@contextmanager
def matched(
    machine: Machine, inner: Any, outer: Any, starts: Sequence[Any], extents: Sequence[Any]
) -> Iterator[list[Thunk]]:
    """Make `inner` a region of `outer` within this context. Yields the thunks that bind it."""
    target, source = nodes.buffer_of(inner), nodes.buffer_of(outer)
    dropped = len(starts) - len(target.shape)  # Leading axes of extent 1 may be left out.
    if dropped < 0 or (target.scalar, target.lanes) != (source.scalar, source.lanes):
        raise NoOpinion(f"buffer {target.name} does not match its region of {source.name}")
    layout, variables = access.layout_of(machine, source), machine.variables
    strides = layout.strides[dropped:]
    corner = access.element(layout, machine.translate_all(starts))
    # The corner is fixed on entry, since its indices may load values that the body overwrites.
    offset = [0]

    def locate() -> None:
        offset[0] = hold(machine.batch, defined(corner()))

    fields = [
        (target.data, variables.reader(source.data)),
        (target.offset, corner),
        *zip(target.strides, strides, strict=False),
        *zip(target.shape, machine.translate_all(extents[dropped:]), strict=True),
    ]
    steps = [variables.binder(field, value) for field, value in fields if _is_bindable(field)]
    with _laid_out(machine, target, Layout(strides, lambda: held(machine.batch, offset[0]))):
        yield [locate, *steps]


def _is_bindable(field: Any) -> bool:
    return field is not None and nodes.is_variable(field)

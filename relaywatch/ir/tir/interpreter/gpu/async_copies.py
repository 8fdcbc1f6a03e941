"""Translates the asynchronous copies of a software pipeline, and the waits for them.

A copy's values are undefined until its group has been waited for. It then counts as a store made
at that moment, so other threads need a barrier after the wait.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from .. import batch_access, control, nodes
from ..batch import Batch, parts_of, spread, uniform
from ..batch_access import Place
from ..errors import NoOpinion, Race
from ..history import Site, Verb
from ..machine import Machine, Thunk, Translator, always
from .launch import Launch, current

_OPEN = -1  # in place of a queue's number, for the copies that are yet to be committed


@dataclass
class _Queue:
    members: int
    groups: list[list[tuple[Place, Any]]] = field(default_factory=list)


def write_later(machine: Machine, place: Place, value: Any) -> None:
    """Start a store that ends when it is waited for."""
    grid = machine.gpu.launch
    if grid is None or not place.memory.scope.startswith("shared"):
        batch_access.write(machine, place, value)
        return

    def error(member: int, index: int) -> Exception:
        return Race(
            f"a race on element {index} of {place.site.buffer}: {machine.member_name(member)} "
            f"copies to it asynchronously in {place.site}, and it is read before that is waited for"
        )

    causes = machine.causes.of_access((place.site, _OPEN), error, place.batch.ids, place.indices)
    values = spread(parts_of(value)[0], place.batch.size, place.scalar.array_type)
    batch_access.write(machine, place, machine.causes.mark(values, causes))
    grid.copy_queues.setdefault(_OPEN, []).append((place, value))


def _queue(grid: Launch, batch: Batch, number: int) -> _Queue:
    queue: _Queue = grid.copy_queues.setdefault(number, _Queue(batch.size))
    if queue.members != batch.size:
        raise NoOpinion("only some of the threads commit or wait for asynchronous copies")
    return queue


def commit(machine: Machine, number: int) -> None:
    """Make a group of the copies that have been started since the last one."""
    if (grid := machine.gpu.launch) is not None and machine.batch is not None:
        _queue(grid, machine.batch, number).groups.append(grid.copy_queues.pop(_OPEN, []))


def wait(machine: Machine, number: int, in_flight: Thunk) -> None:
    """End all but the latest `in_flight` groups of a queue."""
    if (grid := machine.gpu.launch) is None or machine.batch is None:
        return
    groups = _queue(grid, machine.batch, number).groups
    kept = max(uniform(in_flight(), "the number of copies in flight"), 0)
    while len(groups) > kept:
        for place, value in groups.pop(0):
            grid.between_statements()
            batch_access.write(machine, place, value)
    grid.between_statements()


def _copy(machine: Machine, call: Any) -> Thunk:
    """Each offset counts the elements that its pointer is to. A false predicate copies zeros."""
    target, target_offset, source, source_offset, size, *predicate = call.args
    scalar = nodes.type_of(call)[0] if nodes.has_number_type(call) else nodes.pointee(source)[0]
    is_read = machine.translate(predicate[0]) if predicate else always(True)

    def side(data: Any, offset: Any, verb: Verb) -> Any:
        pointer, index = machine.translate_all([data, offset])
        site, (element, lanes) = (
            Site(nodes.pointer_name(data), machine.statement),
            nodes.pointee(data),
        )
        return lambda lane: batch_access.locate(
            machine, site, verb, pointer().moved(index() * element.size * lanes), lane, scalar
        )

    written, read = side(target, target_offset, Verb.WRITE), side(source, source_offset, Verb.READ)

    def copy(is_zero: bool) -> None:
        grid, batch = current(machine, "an asynchronous copy")
        grid.between_statements()
        for lane in range(int(size.value) // scalar.size):
            machine.count_batch()
            zeros = np.zeros(batch.size, scalar.array_type)
            value = zeros if is_zero else batch_access.read(machine, read(lane))
            write_later(machine, written(lane), value)
        grid.between_statements()

    return lambda: control.when(machine, is_read(), partial(copy, False), partial(copy, True))


def _commit(machine: Machine, call: Any) -> Thunk:
    return partial(commit, machine, 0)


def _wait(machine: Machine, call: Any) -> Thunk:
    return partial(wait, machine, 0, machine.translate(call.args[0]))


BUILTINS: dict[str, Translator] = {
    **dict.fromkeys(["ptx_cp_async", "ptx.cp_async_raw", "s_tir.cp_async_raw"], _copy),
    "ptx_commit_group": _commit,
    "ptx_wait_group": _wait,
}

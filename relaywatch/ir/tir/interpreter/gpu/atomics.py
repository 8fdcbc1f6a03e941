"""Translates atomic operations. Threads that update one cell do so in the order of their ids."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from .. import array_arithmetic, batch_access, nodes
from ..batch import defined, pick, spread
from ..errors import NoOpinion
from ..history import Site, Verb
from ..machine import Machine, Thunk, Translator
from .launch import current

_BINARY = {"Add": "Add", "Sub": "Sub", "Min": "Min", "Max": "Max"}
_BINARY |= {name: f"Bitwise{name}" for name in ("And", "Or", "Xor")}
# CUDA's and OpenCL's functions, with the operation that each makes.
C_ATOMICS = {
    **{f"atomic{name}": name for name in (*_BINARY, "Exch", "CAS")},
    **{f"atomic_{name.lower()}": name for name in _BINARY},
    "atomic_cmpxchg": "CAS",
    "atomic_xchg": "Exch",
}


def atomic(name: str, machine: Machine, operands: Sequence[Any]) -> Thunk:
    """Translate an update of the cell that the first operand points at. It gives the old value."""
    pointer, *arguments = machine.translate_all(operands)
    (scalar, lanes), site = (
        nodes.type_of(operands[-1]),
        Site(nodes.pointer_name(operands[0]), machine.statement),
    )
    if lanes > 1:
        raise NoOpinion("unsupported atomic operation on a vector")
    others: dict[str, Any] = {
        "Exch": lambda old, new: new,
        "CAS": lambda old, expected, new: np.where(old == expected, new, old),
    }
    update = others.get(name) or array_arithmetic.operator(machine, _BINARY[name], scalar)

    def run() -> Any:
        grid, batch = current(machine, "an atomic operation")
        values = [spread(argument(), batch.size, scalar.array_type) for argument in arguments]
        place = batch_access.locate(machine, site, Verb.ATOMIC, pointer(), 0, scalar)
        if grid.is_shared(place.memory):
            access = grid.access(site, Verb.ATOMIC, batch, place.at, place.indices, scalar.size)
            grid.history(place.memory).write(grid, place.memory, access, None)
        before = np.zeros(batch.size, scalar.array_type)
        for members in _rounds(place.at):
            machine.count_stores(1)
            part = place._replace(
                batch=batch.subset(members), at=place.at[members], indices=place.indices[members]
            )
            before[members] = old = defined(batch_access.current_values(machine, part))
            batch_access.set_values(part, update(old, *(pick(each, members) for each in values)))
        return before

    return run


def _rounds(cells: Any) -> list[Any]:
    """Divides the members so that no two in a round have the same cell."""
    order = np.argsort(cells, kind="stable")
    ranks = np.arange(len(cells)) - cells[order].searchsorted(cells[order])
    return np.split(order[np.argsort(ranks, kind="stable")], np.bincount(ranks).cumsum()[:-1])


def _builtin(name: str, machine: Machine, call: Any) -> Thunk:
    return atomic(name, machine, list(call.args))


BUILTINS: dict[str, Translator] = {
    "atomic_add": partial(_builtin, "Add"),
    "cuda.atomic_add": partial(_builtin, "Add"),
    "cuda.atomic_cas": partial(_builtin, "CAS"),
}

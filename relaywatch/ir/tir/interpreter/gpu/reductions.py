"""Translates reductions across threads: `tvm_thread_allreduce`, and the blocks before it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from .. import access, control, expressions, nodes
from ..batch import Batch, joined, pick
from ..copies import Copies
from ..errors import NoOpinion
from ..machine import Machine, Thunk
from .launch import THREAD_AXES, current


def allreduce(machine: Machine, call: Any) -> Thunk:
    """Translate `tvm_thread_allreduce`, which gives every thread its team's combined values."""
    reducer, (count, *operands) = machine.gpu.reducer, call.args
    if reducer is None:
        raise NoOpinion("a reduction across threads has no reducer")
    count = int(count.value)
    sources, condition = operands[:count], operands[count]
    targets = [t.value if nodes.kind(t) == "Cast" else t for t in operands[count + 1 :][:count]]
    axes = filter(nodes.is_variable, operands[2 * count + 1 :])  # a unit axis may have become 0
    tags = {machine.gpu.tags.get(nodes.identity(axis), "") for axis in axes}
    if not tags <= set(THREAD_AXES) or not all(map(nodes.is_load, targets)):
        raise NoOpinion("a reduction that is not across the threads of a block")
    pairs = zip(sources, reducer.identity_element, strict=True)
    inputs = [expressions.select(machine, condition, source, neutral) for source, neutral in pairs]
    combiner = _Combiner(machine, reducer)
    results: list[Any] = []
    stores = [
        access.store_of(
            machine,
            nodes.accessed_buffer(target),
            list(target.indices),
            partial(results.__getitem__, n),
        )
        for n, target in enumerate(targets)
    ]

    def run() -> None:
        grid, batch = current(machine, "a reduction across threads")
        grid.require_all(batch, grid.leaders(tags, grid.members), "a reduction across threads")
        width = math.prod(grid.extents[tag] for tag in tags)
        teams = np.argsort(grid.leaders(tags, batch), kind="stable").reshape(-1, width)
        results[:] = combiner.reduce(batch, teams, [each() for each in inputs])
        grid.pass_reduction()
        for store in stores:
            store()

    return run


class _Combiner:
    def __init__(self, machine: Machine, reducer: Any) -> None:
        self._machine = machine
        self._keys = [nodes.identity(variable) for variable in (*reducer.lhs, *reducer.rhs)]
        self._results = machine.translate_all(reducer.result)
        self._types = [nodes.type_of(result)[0].array_type for result in reducer.result]

    def reduce(self, batch: Batch, teams: Any, values: list[Any]) -> list[Any]:
        """Combine the values in each row of `teams` by halves, and give each member the result."""
        machine, width, everyone = self._machine, teams.shape[1], slice(None)
        while width > 1:
            half = 1 << (width - 1).bit_length() - 1
            left, right = teams[:, : width - half].ravel(), teams[:, half:width].ravel()

            def combine(left: Any = left, right: Any = right, now: Any = values) -> list[Any]:
                operands = [pick(value, side) for side in (left, right) for value in now]
                for key, operand in zip(self._keys, operands, strict=True):
                    machine.variables.bind(key, operand)
                machine.count_batch()
                return [result() for result in self._results]

            triples = zip(self._types, values, machine.within(left, combine), strict=True)
            values = [
                joined(machine.causes, batch.size, dtype, [(everyone, old), (left, new)])
                for dtype, old, new in triples
            ]
            width = half
        first = np.empty(batch.size, np.int64)
        first[teams] = teams[:, :1]
        return [pick(value, first) for value in values]


def reduced_axes(machine: Machine, bindings: Sequence[Any]) -> frozenset[str]:
    """Return the thread axes that a block's reduction iterators are bound to."""
    tags = machine.gpu.tags
    used = (each for binding in bindings for each in nodes.variables_in(binding)) if tags else ()
    return frozenset(tags[each] for each in used if tags.get(each) in THREAD_AXES)


def in_turn(machine: Machine, tags: frozenset[str], block: Any, body: Thunk) -> Thunk:
    """Return a thunk in which the threads along these axes run a reduction block one by one.

    That is what it means until `LowerCrossThreadReduction`. They share its result even if it is in
    local memory.
    """
    written = [nodes.buffer_of(nodes.accessed_buffer(region)) for region in block.writes]
    pointers = [machine.variables.reader(buffer.data) for buffer in written]

    def run() -> None:
        grid, batch = current(machine, "a reduction across threads")
        for pointer in pointers:
            if type(copies := pointer().allocation) is Copies:
                copies.reduced_over = tags
        turns = batch.ids - grid.leaders(tags, batch)
        for turn in np.unique(turns):
            grid.pass_block_barrier(batch)
            control.when(machine, turns == turn, body)
        grid.pass_block_barrier(batch)

    return run

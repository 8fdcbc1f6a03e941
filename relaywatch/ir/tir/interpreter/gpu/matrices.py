"""Translates CUDA's wmma and Metal's simdgroup intrinsics, in which a warp works on whole tiles.

A fragment is kept as a row-major tile in its warp's copy of the buffer.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import array_arithmetic, batch_access, nodes
from ..batch import Batch, defined, parts_of, pick, spread
from ..dtypes import Scalar
from ..errors import NeverWritten, Race
from ..history import Site, Verb
from ..machine import Machine, Thunk, Translator
from ..memory import Pointer
from .launch import current

_Shape = tuple[int, int]


@dataclass(frozen=True)
class _Fragment:
    """A buffer of fragments, and the number of one of them."""

    site: Site
    scalar: Scalar
    pointer: Thunk
    number: Thunk


def _fragment(machine: Machine, data: Any, number: Any) -> _Fragment:
    site = Site(nodes.pointer_name(data), machine.statement)
    return _Fragment(site, nodes.pointee(data)[0], *machine.translate_all([data, number]))


class _Warps:
    """One execution of an intrinsic. The first thread of each warp stands for it."""

    def __init__(self, machine: Machine, site: Site) -> None:
        self._machine, self._site = machine, site
        self._grid, self._threads = grid, batch = current(machine, "a matrix intrinsic")
        if batch is not grid.members:
            grid.require_all(batch, grid.rows(grid.members.ids), str(site))
        is_first = np.diff(grid.rows(batch.ids), prepend=-1) != 0
        self._firsts, self._warp_of = is_first.nonzero()[0], is_first.cumsum() - 1
        self.count = len(self._firsts)
        grid.between_statements()
        grid.pass_warp_barrier(batch)

    def value(self, thunk: Thunk) -> Any:
        """Return each warp's value of an operand, on which its threads must agree."""
        found = defined(thunk())
        numbers = found.offset if type(found) is Pointer else found
        if type(numbers) is np.ndarray:
            wrong = numbers != numbers[self._firsts][self._warp_of]
            if wrong.any():
                name = self._machine.member_name(int(self._threads.ids[np.argmax(wrong)]))
                raise Race(f"threads that diverge: {name} and its warp disagree in {self._site}")
        return pick(found, self._firsts)

    def tile(
        self, site: Site, scalar: Scalar, pointer: Pointer, positions: Any, values: Any = None
    ) -> Any:
        """Store `values`, or else load, at positions that have a row for each warp."""
        machine, cells = self._machine, positions.shape[-1]
        warps = np.repeat(np.arange(self.count), cells)
        positions = np.broadcast_to(positions, (self.count, cells)).ravel()
        places = self._firsts[warps]
        machine.batch = Batch(self._threads.ids[places], self._threads, places)
        try:
            verb = Verb.READ if values is None else Verb.WRITE
            place = batch_access.locate(
                machine, site, verb, pick(pointer, warps), positions, scalar
            )
            if values is None:
                return batch_access.read(machine, place)
            machine.count_batch()
            batch_access.write(machine, place, values)
            self._grid.between_statements()
            self._grid.pass_warp_barrier(self._threads)
        finally:
            machine.batch = self._threads

    def fragment(self, fragment: _Fragment, cells: int, values: Any = None) -> Any:
        """Store `values` to a fragment, or else load it."""
        positions = np.reshape(self.value(fragment.number), (-1, 1)) * cells + np.arange(cells)
        return self.tile(fragment.site, fragment.scalar, fragment.pointer(), positions, values)


def _wmma_shape(data: Any, sizes: Sequence[Any]) -> _Shape:
    m, n, k = (int(size.value) for size in sizes)
    return {"wmma.matrix_a": (m, k), "wmma.matrix_b": (k, n)}.get(nodes.scope_of(data), (m, n))


def _fill(machine: Machine, fragment: _Fragment, shape: _Shape, value: Any) -> Thunk:
    cast = array_arithmetic.converter(machine, nodes.type_of(value)[0], fragment.scalar)
    given, cells = machine.translate(value), shape[0] * shape[1]

    def run() -> None:
        warps = _Warps(machine, fragment.site)
        each = spread(cast(warps.value(given)), warps.count, fragment.scalar.array_type)
        warps.fragment(fragment, cells, np.repeat(each, cells))

    return run


def _transfer(
    machine: Machine,
    fragment: _Fragment,
    shape: _Shape,
    operands: Sequence[Any],
    is_transposed: bool,
    verb: Verb,
) -> Thunk:
    """Loads a fragment from memory, or stores it there. `operands` are a pointer and a stride."""
    pointer, stride = machine.translate_all(operands)
    site, cells = Site(nodes.pointer_name(operands[0]), machine.statement), shape[0] * shape[1]
    major, minor = np.divmod(np.arange(cells), shape[1])[:: -1 if is_transposed else 1]

    def run() -> None:
        warps = _Warps(machine, site)
        positions = np.reshape(warps.value(stride), (-1, 1)) * major + minor
        memory = site, fragment.scalar, warps.value(pointer), positions
        if verb is Verb.READ:
            warps.fragment(fragment, cells, warps.tile(*memory))
        else:
            warps.tile(*memory, warps.fragment(fragment, cells))

    return run


def _multiply(machine: Machine, operands: Sequence[Any], sizes: Callable[[], Any]) -> Thunk:
    """Computes d = a @ b + c with one rounding. Hardware keeps more bits than the types have."""
    d, a, b, c = (_fragment(machine, *operands[at : at + 2]) for at in range(0, 8, 2))
    fit = array_arithmetic.converter(machine, d.scalar.widest, d.scalar)

    def run() -> None:
        warps, (m, n, k) = _Warps(machine, d.site), sizes()
        tiles, worst = [], None
        for fragment, shape, axis in ((a, (m, k), 2), (b, (k, n), 1), (c, (m, n), ())):
            values, causes = parts_of(warps.fragment(fragment, shape[0] * shape[1]))
            tiles.append(values.reshape(-1, *shape))
            if causes is not None:
                own = causes.reshape(-1, *shape).max(axis, keepdims=True)
                worst = np.maximum(own, np.zeros((m, n), np.int64) if worst is None else worst)
        result = (tiles[0] @ tiles[1] + tiles[2]).ravel()
        causes = None if worst is None else worst.ravel()
        warps.fragment(d, m * n, fit(machine.causes.mark(result, causes)))

    return run


def _wmma(machine: Machine, call: Any) -> Thunk:
    data, *sizes, number = call.args[:5]
    fragment, shape = _fragment(machine, data, number), _wmma_shape(data, sizes)
    *operands, last = list(call.args)[5:]
    if operands:
        verb = Verb.READ if "load" in str(call.op.name) else Verb.WRITE
        run = _transfer(machine, fragment, shape, operands, str(last.value) == "col_major", verb)
    else:
        run = _fill(machine, fragment, shape, last)
    m_n_k = [int(size.value) for size in sizes]

    def note_sizes_and_run() -> None:
        machine.gpu.tile_sizes[fragment.pointer().allocation] = m_n_k
        run()

    return note_sizes_and_run


def _wmma_multiply(machine: Machine, call: Any) -> Thunk:
    pointers, known = machine.translate_all(list(call.args)[::2]), machine.gpu.tile_sizes

    def sizes() -> Any:
        buffers = (pointer().allocation for pointer in pointers)
        if (found := next((known[each] for each in buffers if each in known), None)) is None:
            raise NeverWritten("tensor cores multiply fragments that were never written")
        return found

    return _multiply(machine, list(call.args), sizes)


def _simdgroup_fill(machine: Machine, call: Any) -> Thunk:
    data, number, value, columns, rows = call.args
    shape = int(rows.value), int(columns.value)
    return _fill(machine, _fragment(machine, data, number), shape, value)


def _simdgroup_transfer(machine: Machine, call: Any) -> Thunk:
    data, number, *operands, columns, rows, is_transposed = call.args
    fragment, shape = _fragment(machine, data, number), (int(rows.value), int(columns.value))
    verb = Verb.READ if "load" in str(call.op.name) else Verb.WRITE
    return _transfer(machine, fragment, shape, operands, bool(is_transposed.value), verb)


BUILTINS: dict[str, Translator] = {
    "make_filled_simdgroup_matrix": _simdgroup_fill,
    "simdgroup_load": _simdgroup_transfer,
    "simdgroup_multiply_accumulate": lambda m, call: _multiply(
        m, list(call.args), lambda: (8,) * 3
    ),
    "simdgroup_store": _simdgroup_transfer,
    "tvm_fill_fragment": _wmma,
    "tvm_load_matrix_sync": _wmma,
    "tvm_mma_sync": _wmma_multiply,
    "tvm_store_matrix_sync": _wmma,
}

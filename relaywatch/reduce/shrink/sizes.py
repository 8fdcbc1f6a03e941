"""Shrinks shapes. Tensors keep their leading elements."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations

import numpy as np

from relaywatch.data.tensors import Tensor, Uninitialised, Value
from relaywatch.process.child import TaskFailed
from relaywatch.reduce.case import Case
from relaywatch.reduce.oracle import Oracle
from relaywatch.reduce.replay import tasks

_Axis = tuple[int, int]  # of a tensor: the inputs come first, then the constants
_Move = tuple[tuple[_Axis, ...], int]  # axes of one size, and their new size
_MOST_GROUPS = 150


def fix_symbolic_sizes(oracle: Oracle) -> None:
    """Bind symbolic sizes to those of the inputs, since a cut could leave one undefined."""
    case = oracle.best.case
    with suppress(TaskFailed):
        change = tasks.TensorEdit(case.shapes, {}, {})
        _, snapshot = oracle.server.call(tasks.changed, case.snapshot, case.entry, [change])
        oracle.accepts(replace(case, snapshot=snapshot))


class SizeShrinker:
    """Shrinks the dimensions of the oracle's best case."""

    def __init__(self, oracle: Oracle, names: Sequence[str]) -> None:
        """`names` are those of the entry's parameters."""
        self._oracle, self._names = oracle, names
        self._survived: set[_Move] = set()  # well typed, and the failure went away
        self._tensors: list[Value] = []

    def shrink(self) -> None:
        """Make dimensions smaller until none can be."""
        while self._round():
            pass

    def needs(self) -> list[str]:
        """Describe the sizes that the failure needs, going by what was tried on the final case."""
        found = {}
        for axes, size in sorted(self._survived, key=lambda move: (move[1], -len(move[0]))):
            tensor, axis = axes[0]
            shape = self._shape(tensor)
            if tensor < len(self._names) and size == shape[axis] - 1:
                where = f"when axis {axis} of {self._names[tensor]} is"
                is_batch = axes[0] == (0, 0) and len(shape) > 2
                words = ("at batch", "at") if is_batch else (where, "when it is")
                found[axes[0]] = f"fails {words[0]} {shape[axis]}, not {words[1]} {size}"
        return [found[axis] for axis in sorted(found)]

    def _round(self) -> bool:
        oracle, case = self._oracle, self._oracle.best.case
        constants = oracle.server.call(tasks.constants, case.snapshot, case.entry)
        self._tensors, self._survived = [*case.inputs, *constants], set()
        moves = list(dict.fromkeys(self._moves(case)))
        while moves:
            oracle.require_time()
            changes = [self._change(case, move) for move in moves]
            try:
                index, snapshot = oracle.server.call(
                    tasks.changed, case.snapshot, case.entry, changes
                )
            except TaskFailed:
                return False
            inputs = tuple(self._sliced(i, moves[index]) for i in range(len(case.inputs)))
            smaller = case.on(snapshot, inputs)
            if not case.is_kernel or self._is_sound(smaller, case):
                if oracle.accepts(smaller):
                    return True
                if oracle.runner.last_was_clean:
                    self._survived.add(moves[index])
            del moves[: index + 1]
        return False

    def _is_sound(self, smaller: Case, case: Case) -> bool:
        """A kernel is resized by editing its text, so its accesses must be checked again."""
        runner = self._oracle.runner
        if runner.interpret(smaller) is None:
            return False
        return not runner.reads_out_of_bounds(smaller) or runner.reads_out_of_bounds(case)

    def _shape(self, tensor: int) -> tuple[int, ...]:
        return getattr(self._tensors[tensor], "shape", ())

    def _moves(self, case: Case) -> Iterator[_Move]:
        by_size: dict[int, list[_Axis]] = {}
        for tensor in range(len(self._tensors)):
            for axis, size in enumerate(self._shape(tensor)):
                by_size.setdefault(size, []).append((tensor, axis))
        sizes = sorted((size for size in by_size if size > 1), reverse=True)
        for size in sizes:
            yield from ((tuple(by_size[size]), new) for new in _smaller(size))
        for size in () if case.is_kernel else sizes:
            axes = by_size[size]
            groups = (group for count in range(1, len(axes)) for group in combinations(axes, count))
            by_position = ([each for each in axes if each[1] == axis] for _, axis in axes)
            some = [
                *map(tuple, by_position),
                *(g for g, _ in zip(groups, range(_MOST_GROUPS), strict=False)),
            ]
            yield from ((group, new) for new in _smaller(size) for group in some)

    def _change(self, case: Case, move: _Move) -> tasks.TensorEdit:
        (tensor, axis), count = move[0][0], len(case.inputs)
        shapes = [s and self._new_shape(index, move) for index, s in enumerate(case.shapes)]
        touched = {index for index, _ in move[0]}
        constants = {
            old: new
            for index, old in enumerate(self._tensors[count:], count)
            if isinstance(old, Tensor) and (index in touched or old.dtype.startswith("int"))
            if isinstance(new := self._sliced(index, move), Tensor) and new != old
        }
        return tasks.TensorEdit(shapes, constants, {self._shape(tensor)[axis]: move[1]})

    def _new_shape(self, tensor: int, move: _Move) -> tuple[int, ...]:
        sizes = enumerate(self._shape(tensor))
        return tuple(move[1] if (tensor, axis) in move[0] else size for axis, size in sizes)

    def _sliced(self, tensor: int, move: _Move) -> Value:
        value, shape = self._tensors[tensor], self._new_shape(tensor, move)
        if isinstance(value, Uninitialised):
            return replace(value, shape=shape)
        if not isinstance(value, Tensor):
            return value
        array = np.asarray(value.array[tuple(map(slice, shape))])
        old = self._shape(move[0][0][0])[move[0][0][1]]
        if value.dtype in ("int32", "int64"):  # an index into the old size must fit the new one
            is_outside = (array >= move[1]) & (array < old) | (array < -move[1]) & (array >= -old)
            array = np.where(is_outside, array % move[1], array).astype(array.dtype)
        return Tensor.of(array)


def _smaller(size: int) -> list[int]:
    near = [size - 1] if size <= 8 else []
    return sorted({new for new in (1, 2, 3, 4, 8, size // 2, *near) if new < size})

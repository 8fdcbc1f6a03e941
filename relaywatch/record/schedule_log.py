"""Keeps the changes that schedules have made, until it is known which of them are worth a check."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from relaywatch.ir.compat.nodes import identity, structural_hash
from relaywatch.ir.modules import ModuleView
from relaywatch.ir.schedules import Primitive

MOST_UNUSED = 16  # schedules of one kernel. More than these are a tuner's candidates.


@dataclass(eq=False)
class _Change:
    whole: Primitive
    split: Callable[[], Sequence[Primitive]]
    previous: _Change | None
    is_continued: bool = False
    is_taken: bool = False  # a schedule that ends here has been handed on

    def history(self) -> list[_Change]:
        """The changes that lead here, since the last that was taken."""
        changes = [self]
        while (earlier := changes[-1].previous) is not None and not earlier.is_taken:
            changes.append(earlier)
        return changes[::-1]


class ScheduleLog:
    """The changes of one thread. One follows another if it starts from the very same kernels."""

    def __init__(self) -> None:
        self._by_result: dict[frozenset[int], _Change] = {}
        self._by_body: dict[int, tuple[_Change, str]] = {}
        self._taken: set[tuple[int, int]] = set()

    def add(self, whole: Primitive, split: Callable[[], Sequence[Primitive]]) -> None:
        """Note a change, and how to get the primitives that it is made of."""
        change = _Change(whole, split, self._by_result.get(_key(whole.before)))
        if change.previous is not None:
            change.previous.is_continued = True
        self._by_result[_key(whole.after)] = change
        for name in whole.changed:  # by body, since callers add attributes to a scheduled kernel
            self._by_body[identity(whole.after.kernels[name].body)] = change, name

    def take_used_in(self, view: ModuleView) -> Iterator[list[Primitive]]:
        """Yield each schedule that made a kernel of the module, unless it was taken before."""
        found = (self._by_body.get(identity(f.body)) for f in self._kernels_of(view))
        ends = dict.fromkeys(item[0] for item in found if item)
        inner = {change for end in ends for change in end.history()[:-1]}
        for end in ends:
            if not end.is_taken and end not in inner:
                yield self._take(end)

    def take_unused(self) -> tuple[list[list[Primitive]], int]:
        """Return the other schedules, once each, and how many were left out as a tuner's."""
        ends = [c for c in self._by_result.values() if not (c.is_continued or c.is_taken)]
        starts = [_hash(end.history()[0].whole.before) for end in ends]
        counts, schedules = Counter(starts), []
        for start, end in zip(starts, ends, strict=True):
            if counts[start] <= MOST_UNUSED and (start, _hash(end.whole.after)) not in self._taken:
                schedules.append(self._take(end))
        return schedules, sum(count for count in counts.values() if count > MOST_UNUSED)

    def states_of(self, before: Any, after: Any) -> Callable[[], list[tuple[str, Any]]] | None:
        """Find the schedule by which a pass changed one kernel into another.

        Returns a function that gives each primitive's instruction, and the kernel that it left.
        """
        found = self._by_body.get(identity(after.body)) or self._last_from(before)
        if found is None:
            return None
        changes, name = found[0].history(), found[1]
        return lambda: [
            (each.instruction, each.after.kernels[name])
            for each in _primitives(changes)
            if name in each.changed
        ]

    def _last_from(self, kernel: Any) -> tuple[_Change, str] | None:
        """The latest schedule of a kernel. The pass may have edited its result."""
        for change, name in reversed(self._by_body.values()):
            start = change.history()[0].whole.before.kernels.get(name)
            if start is not None and start.body.same_as(kernel.body):
                return change, name
        return None

    def __bool__(self) -> bool:
        return bool(self._by_result)

    def _kernels_of(self, view: ModuleView) -> Iterable[Any]:
        return view.kernels.values() if self else ()

    def _take(self, end: _Change) -> list[Primitive]:
        changes, end.is_taken = end.history(), True
        self._taken.add((_hash(changes[0].whole.before), _hash(end.whole.after)))
        return _primitives(changes)


def _primitives(changes: Iterable[_Change]) -> list[Primitive]:
    return [primitive for change in changes for primitive in change.split()]


def _key(view: ModuleView) -> frozenset[int]:
    return frozenset(map(identity, view.kernels.values()))


def _hash(view: ModuleView) -> int:
    return hash(tuple(structural_hash(view.kernels[name]) for name in sorted(view.kernels)))

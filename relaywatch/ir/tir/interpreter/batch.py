"""Runs many GPU threads, or many iterations of a loop, as one batch.

In a batch, a value is a Python number if all the members agree, and otherwise an array with an
entry for each. Arrays are never changed in place. A branch runs on a smaller batch that holds only
the members that take it, so no operation needs a mask.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from .errors import NoOpinion, UndefinedValue
from .memory import Indices, Pointer

# Few enough that a statement's arrays stay in the processor's cache.
LARGEST_BATCH = 1 << 14
_INDEX_BITS, _MEMBER_BITS = 28, 15


class Batch:
    """The members that are running. Each has an id, and `picks` is its place in `parent`."""

    __slots__ = ("_picks", "ids", "parent", "size")

    def __init__(self, ids: Indices, parent: Batch | None = None, picks: Any = None) -> None:
        self.ids, self.size, self.parent = ids, len(ids), parent
        self._picks: dict[Batch, Indices] = {} if parent is None else {parent: picks}

    def subset(self, picks: Indices) -> Batch:
        """Return the batch of the members at these places."""
        return Batch(self.ids[picks], self, picks)

    def places_in(self, ancestor: Batch) -> Indices:
        """Return the place of each member in an enclosing batch."""
        if ancestor not in self._picks:
            if ancestor is self:
                return np.arange(self.size)
            if self.parent is None:
                raise NoOpinion("a variable is used outside the branch or loop that binds it")
            self._picks[ancestor] = self.parent.places_in(ancestor)[self._picks[self.parent]]
        return self._picks[ancestor]


class Causes:
    """Numbers the reasons why a member's value is undefined. The number 0 means that it is not."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._errors: list[Callable[[int, int], Exception]] = []

    def of_access(
        self, key: Hashable, error: Callable[[int, int], Exception], ids: Any, indices: Any
    ) -> Any:
        """Return each member's cause. `error` is later given the id and the index of one."""
        if key not in self._numbers:
            self._errors.append(error)
            self._numbers[key] = len(self._errors)
        member = self._numbers[key] << _MEMBER_BITS | ids & (1 << _MEMBER_BITS) - 1
        return member << _INDEX_BITS | indices & (1 << _INDEX_BITS) - 1

    def of_operation(self, reason: str) -> int:
        """Return the cause for the result of an undefined operation."""
        return int(self.of_access(reason, lambda *_: UndefinedValue(reason), 0, 0))

    def error(self, cause: int) -> Exception:
        """Return what to raise when a value with this cause is used."""
        rest, index = divmod(cause, 1 << _INDEX_BITS)
        number, member = divmod(rest, 1 << _MEMBER_BITS)
        return self._errors[number - 1](member, index)

    def mark(self, values: NDArray[Any], causes: Indices | None) -> Any:
        """Return the values, as a `PartlyUndefined` if any has a cause."""
        return (
            values if causes is None or not causes.any() else PartlyUndefined(values, causes, self)
        )


class PartlyUndefined:
    """An array in which some members' values are undefined.

    Such values may be computed with and kept in registers or shared memory, as TVM's warp
    reductions do. Using one in an address, a branch or a result raises its cause.
    """

    __slots__ = ("causes", "known", "values")
    __array_ufunc__ = None

    def __init__(self, values: NDArray[Any], causes: Indices, known: Causes) -> None:
        self.values, self.causes, self.known = values, causes, known

    def fail(self, *_: Any) -> NoReturn:
        """Raise the cause of the first undefined value."""
        raise self.known.error(int(self.causes[self.causes != 0][0]))

    __add__ = __radd__ = __mul__ = __rmul__ = __neg__ = __bool__ = fail


def defined(value: Any) -> Any:
    """Return a value that is about to be used. Raises if any of it is undefined."""
    return value.fail() if type(value) is PartlyUndefined else value


def uniform(value: Any, what: str) -> Any:
    """Return the number that all members have. Raises `NoOpinion` if they differ."""
    if type(defined(value)) is not np.ndarray:
        return value
    if (value != value[0]).any():
        raise NoOpinion(f"{what} differs between threads")
    return value[:1].tolist()[0]


def parts_of(value: Any) -> tuple[Any, Indices | None]:
    """Return a value's numbers, and the causes of those that are undefined."""
    return (value.values, value.causes) if type(value) is PartlyUndefined else (value, None)


def spread(value: Any, size: int, dtype: Any) -> NDArray[Any]:
    """Return a defined value as an array, with an entry for each member."""
    return value if type(defined(value)) is np.ndarray else np.full(size, value, dtype)


def pick(value: Any, places: Any) -> Any:
    """Return the part of a value that the members at these places have."""
    kind = type(value)
    if kind is np.ndarray:
        return value[places]
    if kind is list:
        return [pick(lane, places) for lane in value]
    if kind is PartlyUndefined:
        return value.known.mark(value.values[places], value.causes[places])
    if kind is Pointer and type(value.offset) is np.ndarray:
        return Pointer(value.allocation, value.offset[places])
    return value


def joined(known: Causes, size: int, dtype: Any, parts: Sequence[tuple[Any, Any]]) -> Any:
    """Return the value that a batch has, given that of the members at each set of places."""
    vectors = [value for _, value in parts if type(value) is list]
    if vectors:
        return [
            joined(known, size, dtype, [(at, v[lane] if type(v) is list else v) for at, v in parts])
            for lane in range(len(vectors[0]))
        ]
    if any(type(value) is Pointer for _, value in parts):
        raise NoOpinion("threads choose between pointers")
    values, causes = np.zeros(size, dtype), None
    for places, value in parts:
        values[places], own = parts_of(value)
        if own is not None and causes is None:
            causes = np.zeros(size, np.int64)
        if causes is not None:
            causes[places] = 0 if own is None else own
    return known.mark(values, causes)


class Held:
    """A variable's value in the batch that bound it."""

    __slots__ = ("_last", "_last_value", "batch", "value")

    def __init__(self, batch: Batch, value: Any) -> None:
        self.batch, self.value, self._last, self._last_value = batch, value, batch, value

    def seen_from(self, batch: Batch | None) -> Any:
        """Return the value for the members of that batch, or of one within it."""
        if batch is self.batch:
            return self.value
        if batch is None:
            raise NoOpinion("a variable is used outside the branch or loop that binds it")
        if batch is not self._last:
            self._last, self._last_value = batch, pick(self.value, batch.places_in(self.batch))
        return self._last_value


def hold(batch: Batch | None, value: Any) -> Any:
    """Return what to keep of a value, so that `held` can give it in another batch."""
    kind = type(value)
    varies = kind in (np.ndarray, list, PartlyUndefined) or (
        kind is Pointer and type(value.offset) is np.ndarray
    )
    return Held(batch, value) if varies and batch is not None else value


def held(batch: Batch | None, kept: Any) -> Any:
    """Return the value that `hold` was given, for the members of this batch."""
    return kept.seen_from(batch) if type(kept) is Held else kept

"""Models memory as bytes, so that buffers of any type can alias one another."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .dtypes import FLOATS, Scalar
from .errors import NoOpinion, UndefinedValue

Indices: TypeAlias = NDArray[np.int64]
GLOBAL = "global"
_EXACT, _WRITTEN_AS = "exact", "written as"


class Memory:
    """Bytes, and tables that say more about each unit of them.

    The unit is the size of the smallest type that has been accessed. With `wide`, the float64 value
    behind each float is kept too. Elements are numbered from the start, in their own size.
    """

    def __init__(self, data: NDArray[np.uint8], wide: bool, scope: str = GLOBAL) -> None:
        self.data, self.wide, self.scope = data, wide, scope
        self.is_scratch = False  # the kernel's own, and not an argument
        self._unit = 16
        self._tables: dict[str, NDArray[Any]] = {}

    def units(self, at: Indices, size: int) -> list[Indices]:
        """Return each element's first unit, then its second, and so on. Call before `table`."""
        if size < self._unit:
            ratio, self._unit = self._unit // size, size
            self._tables = {name: np.repeat(table, ratio) for name, table in self._tables.items()}
        count = size // self._unit
        return [at] if count == 1 else [at * count + part for part in range(count)]

    def table(self, name: str, dtype: Any = np.int64) -> NDArray[Any]:
        """Return an array with an entry for each unit, which starts as zeros."""
        if name not in self._tables:
            self._tables[name] = np.zeros(-(-self.data.size // self._unit), dtype)
        return self._tables[name]

    def as_type(self, dtype: np.dtype[Any]) -> NDArray[Any]:
        """Return the bytes as elements of a type."""
        return self.data[: self.data.size - self.data.size % dtype.itemsize].view(dtype)

    def read(self, at: Indices, scalar: Scalar) -> NDArray[Any]:
        """Return the values of elements."""
        stored = self.as_type(scalar.bits_type if scalar.bits == 1 else scalar.numpy)
        values = stored[at].astype(scalar.array_type, copy=False)
        if not self.wide:
            return values
        units = self.units(at, scalar.size)
        first, *rest = (self.table(_WRITTEN_AS, np.uint8)[part] for part in units)
        if ((first != 0) & (first != _code(scalar))).any() or any((r != first).any() for r in rest):
            raise UndefinedValue("the kernel reinterprets the bits of a float")
        if not scalar.is_float:
            return values
        return np.where(first, self.table(_EXACT, np.float64)[units[0]], values)

    def write(self, at: Indices, scalar: Scalar, values: NDArray[Any]) -> None:
        """Store values, which may be unrounded."""
        self.as_type(scalar.numpy)[at] = values
        if self.wide:
            units = self.units(at, scalar.size)
            for part in units:
                self.table(_WRITTEN_AS, np.uint8)[part] = _code(scalar)
            if scalar.is_float:
                self.table(_EXACT, np.float64)[units[0]] = values

    def grow(self, size: int) -> None:
        """Add zeros to the end, until there are `size` bytes."""
        self.data = np.pad(self.data, (0, size - self.data.size))
        for name, table in self._tables.items():
            self._tables[name] = np.pad(table, (0, size // self._unit - table.size))

    def saved(self) -> Memory:
        """Return a copy of the values, for `restore`."""
        copy = Memory(self.data.copy(), self.wide)
        copy._unit = self._unit
        copy._tables = {n: t.copy() for n, t in self._tables.items() if n in (_EXACT, _WRITTEN_AS)}
        return copy

    def restore(self, saved: Memory) -> None:
        """Go back to saved values."""
        self.data[:], self._unit, self._tables = saved.data, saved._unit, saved._tables


def _code(scalar: Scalar) -> int:
    return FLOATS.index(scalar.name) + 1 if scalar.is_float else 0


class Allocation:
    """The `size` bytes from `origin` in a `Memory`. Only arguments that overlap share one."""

    def __init__(self, memory: Memory, origin: int, size: int) -> None:
        self.memory, self.origin, self.size = memory, origin, size

    def outside_a_batch(self) -> Allocation:
        """Return the allocation as code that runs by itself sees it."""
        return self


class Pointer:
    """A byte offset into an allocation. `view` reads and writes from there as a given type."""

    __slots__ = ("allocation", "cells", "offset")

    def __init__(self, allocation: Any, offset: Any = 0) -> None:
        """`allocation` is an `Allocation` or a `Copies`. In a batch, `offset` may be an array."""
        self.allocation, self.offset = allocation, offset
        self.cells: dict[Scalar, tuple[Any, int, int]] = {}

    def moved(self, distance: Any) -> Pointer:
        """Return a pointer that is `distance` bytes further on."""
        return Pointer(self.allocation, self.offset + distance)

    def view(self, scalar: Scalar) -> tuple[Any, int, int]:
        """Return the allocation as cells of a type, the index pointed at, and the cell count."""
        if scalar not in self.cells:
            allocation = self.allocation.outside_a_batch()
            first, skew = divmod(self.offset, scalar.size)
            count = max(allocation.size - skew, 0) // scalar.size
            memory, start = allocation.memory, allocation.origin + skew
            cells = _cells(memory.data[start : start + count * scalar.size], scalar)
            if memory.wide:
                cells = _WideCells(memory, scalar, aligned(start, scalar))
            self.cells[scalar] = cells, first, count
        return self.cells[scalar]


def aligned(offset: Any, scalar: Scalar) -> Any:
    """Return a byte offset in elements. Raises `NoOpinion` if it is not a whole number of them."""
    elements, skew = divmod(offset, scalar.size)
    if skew.any() if type(skew) is np.ndarray else skew:
        raise NoOpinion(f"a misaligned access to {scalar.name}")
    return elements


def poison_value(scalar: Scalar, poison_byte: int) -> Any:
    """Return the value of a cell whose bytes are all `poison_byte`."""
    return _cells(np.full(scalar.size, poison_byte, np.uint8), scalar)[0]


def _cells(data: NDArray[np.uint8], scalar: Scalar) -> Any:
    if scalar.name == "bool":
        return _ConvertedCells(data, bool)
    if scalar.is_float and scalar.bits < 32:
        return _ConvertedCells(data.view(scalar.numpy), float)
    # A memoryview indexes straight to Python numbers, several times faster than NumPy.
    return data.view(scalar.numpy).data


@dataclass(slots=True)
class _ConvertedCells:
    array: NDArray[Any]
    convert: type

    def __getitem__(self, index: int) -> Any:
        return self.convert(self.array[index])

    def __setitem__(self, index: int, value: Any) -> None:
        self.array[index] = value


@dataclass(slots=True)
class _WideCells:
    memory: Memory
    scalar: Scalar
    first: int

    def __getitem__(self, index: int) -> Any:
        return self.memory.read(np.array([self.first + index]), self.scalar).tolist()[0]

    def __setitem__(self, index: int, value: Any) -> None:
        values = np.array([value], self.scalar.array_type)
        self.memory.write(np.array([self.first + index]), self.scalar, values)


def point_at(array: NDArray[Any], wide: bool = False) -> Pointer:
    """Return a pointer to an array's memory."""
    return point_at_all([array], wide)[0]


def point_at_all(arrays: Sequence[NDArray[Any]], wide: bool) -> list[Pointer]:
    """Return a pointer to each array. Arrays that overlap share a `Memory`."""
    if not all(array.flags.c_contiguous and array.flags.writeable for array in arrays):
        raise NoOpinion("an argument is not a writable, contiguous array")
    spans: list[list[int]] = []
    for start, size in sorted((array.ctypes.data, array.nbytes) for array in arrays):
        if spans and start < spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], start + size)
        else:
            spans.append([start, start + size])
    memories = {}
    for start, stop in spans:
        content = (ctypes.c_uint8 * (stop - start)).from_address(start)
        vars(content)["owners"] = arrays
        memories[start] = Memory(np.ctypeslib.as_array(content), wide)
    pointers = []
    for array in arrays:
        start = max(each for each in memories if each <= array.ctypes.data)
        pointers.append(
            Pointer(Allocation(memories[start], array.ctypes.data - start, array.nbytes))
        )
    return pointers

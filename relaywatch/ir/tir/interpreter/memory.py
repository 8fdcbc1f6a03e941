"""Models allocations as bytes, so that buffers of any type can alias one another."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .dtypes import Scalar
from .errors import NoOpinion, UndefinedValue

# For each byte that a float was stored to: the type and the unrounded value.
Shadow = dict[int, tuple[Scalar, float]]


class Pointer:
    """A byte offset into an allocation. `view` reads and writes from there as a given type."""

    __slots__ = ("cells", "data", "offset", "origin", "shadow")

    def __init__(
        self, data: NDArray[np.uint8], shadow: Shadow | None, origin: int = 0, offset: int = 0
    ) -> None:
        """`origin` places `data` within a shadow that several allocations share."""
        self.data, self.shadow, self.origin, self.offset = data, shadow, origin, offset
        self.cells: dict[Scalar, tuple[Any, int, int]] = {}

    def moved(self, distance: int) -> "Pointer":
        """Return a pointer that is `distance` bytes further on."""
        return Pointer(self.data, self.shadow, self.origin, self.offset + distance)

    def view(self, scalar: Scalar) -> tuple[Any, int, int]:
        """Return the allocation as cells of a type, the index pointed at, and the cell count."""
        if scalar not in self.cells:
            first, skew = divmod(self.offset, scalar.size)
            count = max(self.data.size - skew, 0) // scalar.size
            typed = self.data[skew : skew + count * scalar.size].view(scalar.numpy)
            cells = _cells(typed, scalar)
            if self.shadow is not None:
                cells = _WideCells(cells, scalar, self.shadow, self.origin + skew)
            self.cells[scalar] = cells, first, count
        return self.cells[scalar]


def poison_value(scalar: Scalar, poison_byte: int) -> Any:
    """Return the value of a cell whose bytes are all `poison_byte`."""
    return _cells(np.full(scalar.size, poison_byte, np.uint8).view(scalar.numpy), scalar)[0]


def _cells(typed: NDArray[Any], scalar: Scalar) -> Any:
    if scalar.name == "bool":
        return _ConvertedCells(typed.view(np.uint8), bool)
    if scalar.is_float and scalar.bits < 32:
        return _ConvertedCells(typed, float)
    # A memoryview indexes straight to Python numbers, several times faster than NumPy.
    return typed.data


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
    """Cells that remember the float64 value behind each float stored to them."""

    narrow: Any
    scalar: Scalar
    shadow: Shadow
    origin: int

    def _addresses(self, index: int) -> range:
        size = self.scalar.size
        start = self.origin + index * size
        return range(start, start + size)

    def __getitem__(self, index: int) -> Any:
        first, *rest = map(self.shadow.get, self._addresses(index))
        if all(entry is first for entry in rest):
            if first is None:
                return self.narrow[index]
            if first[0] is self.scalar:
                return first[1]
        raise UndefinedValue("the kernel reinterprets the bits of a float")

    def __setitem__(self, index: int, value: Any) -> None:
        self.narrow[index] = value
        if self.scalar.is_float:
            self.shadow.update(dict.fromkeys(self._addresses(index), (self.scalar, value)))
        else:
            for address in self._addresses(index):
                self.shadow.pop(address, None)


def point_at(array: NDArray[Any], shadow: Shadow | None) -> Pointer:
    """Return a pointer to an array's memory. Arrays that overlap also overlap in the shadow."""
    if not (array.flags.c_contiguous and array.flags.writeable):
        raise NoOpinion("an argument is not a writable, contiguous array")
    return Pointer(array.reshape(-1).view(np.uint8), shadow, origin=array.ctypes.data)

"""Reads the arguments of a script's call, and copies them as values."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from relaywatch.data.calls import objects_in
from relaywatch.data.tensors import Returned, Shape, Tensor, Value, leaves
from relaywatch.errors import Unsupported
from relaywatch.ir.compat.arrays import as_tvm_tensor, is_tvm_tensor, to_numpy
from relaywatch.ir.compat.values import from_tvm_value, is_sequence


class Arguments:
    """A call's arguments. No tensor is read until `values` is called.

    `find_object` gives the place from which an object came, or None if that is not known.
    """

    def __init__(self, raw: Sequence[Any], find_object: Callable[[Any], Returned | None]) -> None:
        self._find_object = find_object
        self._tensors: list[Any] = []
        self.unknown: list[Any] = []  # those that have no value, such as a Python function
        self._tree = tuple(map(self._read, raw))

    def _read(self, raw: Any) -> Any:
        if is_sequence(raw):
            return tuple(map(self._read, raw))
        if (tensor := raw if isinstance(raw, np.ndarray) else as_tvm_tensor(raw)) is not None:
            self._tensors.append(tensor)
            return tensor
        value = raw.item() if isinstance(raw, np.generic) else from_tvm_value(raw)
        if _is_plain(value):
            return value
        if (found := self._find_object(raw)) is None:
            self.unknown.append(raw)
        return found

    @property
    def objects(self) -> list[Returned]:
        """The objects from earlier calls."""
        return objects_in(self._tree)

    @property
    def shapes(self) -> Hashable:
        """The shapes of the tensors, and those that are arguments themselves."""
        given = [leaf for leaf in leaves(self._tree) if isinstance(leaf, Shape)]
        return (*(tuple(tensor.shape) for tensor in self._tensors), *given)

    @property
    def elements(self) -> list[int]:
        """The number of elements of each tensor."""
        return [int(np.prod(tuple(tensor.shape))) for tensor in self._tensors]

    def values(self) -> tuple[Value, ...]:
        """Return a copy of the arguments as they are now. Raises `Unsupported`."""
        if self.unknown:
            kind = type(self.unknown[0]).__name__
            raise Unsupported(f"it takes a {kind}, which is neither data nor from a recorded call")
        return tuple(map(_copied, self._tree))


def objects_returned(result: Any) -> list[Any]:
    """Return the leaves of a result that are not data, in the order of `Returned.index`."""
    if is_sequence(result):
        return [leaf for member in result for leaf in objects_returned(member)]
    return [] if is_tvm_tensor(result) or _is_plain(from_tvm_value(result)) else [result]


def _is_plain(value: Any) -> bool:
    return value is None or isinstance(value, bool | int | float | str | Shape)


def _copied(value: Any) -> Value:
    if isinstance(value, tuple):
        return tuple(map(_copied, value))
    array = to_numpy(value) if is_tvm_tensor(value) else value
    return Tensor.of(array) if isinstance(array, np.ndarray) else array

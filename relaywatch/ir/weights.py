"""Replaces large constants by small markers, so that each weight is saved only once."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from relaywatch.data.tensors import Array, Tensor
from relaywatch.errors import Unsupported
from relaywatch.ir.compat.arrays import aligned_copy, aligned_empty, to_numpy, to_tvm

# Lowering reads the values of small constants: axes, paddings, scales.
_LARGEST_EMBEDDED = 256
_PREFIX = b"relaywatch weight "


def _label(weight: Tensor) -> bytes:
    return _PREFIX + f"{weight.blob.digest} {weight.dtype} {list(weight.shape)}".encode()


class WeightStripper:
    """Swaps a TVM tensor for its marker, and remembers the weights that it has seen."""

    def __init__(self, keep: Callable[[Any], Tensor]) -> None:
        self._keep = keep
        self._weights: dict[Tensor, None] = {}

    @property
    def weights(self) -> tuple[Tensor, ...]:
        """The weights that have been replaced, in order."""
        return tuple(self._weights)

    def read(self, data: Any) -> Tensor | None:
        """Pass a tensor to `keep`, and return its value, or None if its type is not supported."""
        try:
            return self._keep(data)
        except Unsupported:
            return None

    def marker_for(self, data: Any) -> Any | None:
        """Return the marker for a tensor, or None if it should stay in the module."""
        weight = self.read(data)  # a small one too, so that an edit of it is seen
        if weight is None or weight.size <= _LARGEST_EMBEDDED:
            return None
        self._weights[weight] = None
        return to_tvm(aligned_copy(np.frombuffer(_label(weight), np.uint8)))


class WeightTable:
    """Finds the weight behind each marker of a saved module."""

    def __init__(self, weights: Iterable[Tensor]) -> None:
        self._by_label = {_label(weight): weight for weight in weights}
        self._stand_ins: dict[int, tuple[Array, Tensor]] = {}

    def value_of(self, data: Any) -> Tensor:
        """Return the value of a constant's data, whether that is a marker or the value itself."""
        return self._weight_behind(data) or Tensor.of(to_numpy(data))

    def stand_in(self, data: Any) -> Any | None:
        """Return a tensor of the type of a marker's weight, or None for other data.

        It is never written, so it takes no physical memory.
        """
        weight = self._weight_behind(data)
        if weight is None:
            return None
        array = aligned_empty(weight.shape, weight.dtype)
        self._stand_ins[array.ctypes.data] = (array, weight)
        return to_tvm(array)

    def _weight_behind(self, data: Any) -> Tensor | None:
        array = to_numpy(data)
        if array.ctypes.data in self._stand_ins:
            return self._stand_ins[array.ctypes.data][1]
        return self._by_label.get(array.tobytes()) if array.dtype == np.uint8 else None

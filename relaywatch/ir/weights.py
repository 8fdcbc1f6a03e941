"""Markers that stand for large constants, so that each weight is saved once."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from relaywatch.data.tensors import Tensor
from relaywatch.ir.arrays import aligned_copy, to_numpy, to_tvm
from relaywatch.ir.protocol import Unsupported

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
        return tuple(self._weights)

    def marker_for(self, data: Any) -> Any | None:
        """None for a tensor that should stay where it is."""
        if math.prod(int(dim) for dim in data.shape) <= _LARGEST_EMBEDDED:
            return None
        try:
            weight = self._keep(data)
        except Unsupported:
            return None
        self._weights[weight] = None
        return to_tvm(aligned_copy(np.frombuffer(_label(weight), np.uint8)))


class WeightTable:
    """The value of a saved constant, whether it is a marker or itself."""

    def __init__(self, weights: Iterable[Tensor]) -> None:
        self._by_label = {_label(weight): weight for weight in weights}

    def value_of(self, data: Any) -> Tensor:
        array = to_numpy(data)
        weight = self._by_label.get(array.tobytes()) if array.dtype == np.uint8 else None
        return weight or Tensor.of(array)

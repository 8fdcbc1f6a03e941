"""Reads a module's constants, and finds out when one has been overwritten in place."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from relaywatch.data.tensors import Array, Tensor, digest_of, raw_bytes
from relaywatch.ir.compat.arrays import is_on_cpu, to_numpy

_QUICK_BYTES = 4 << 20  # about a millisecond of hashing


@dataclass(frozen=True)
class _Constant:
    value: Tensor
    view: Array | None  # of the live tensor, unless that is on another device


class Constants:
    """The TVM tensors of a graph or a kernel, each with the value that was saved.

    Tensors hash by identity, so one that `earlier` has read is not read again.
    """

    def __init__(self, earlier: Constants | None = None) -> None:
        self._earlier = {} if earlier is None else earlier._read
        self._read: dict[Any, _Constant] = {}

    def __len__(self) -> int:
        return len(self._read)

    def keep(self, data: Any) -> Tensor:
        """Add a tensor, and return its value. Raises `Unsupported` for a sub-byte type."""
        constant = self._read.get(data) or self._earlier.get(data)
        if constant is None:
            array = to_numpy(data)
            constant = _Constant(Tensor.of(array), array if is_on_cpu(data) else None)
        self._read[data] = constant
        return constant.value

    def close(self) -> None:
        """Say that all have been added, so that those which only `earlier` had can be freed."""
        self._earlier = {}
        self._read = dict(sorted(self._read.items(), key=lambda item: item[1].value.blob.data.size))

    def forget_edited(self, *, is_quick: bool) -> bool:
        """Forget each tensor that no longer has its saved value, and return whether any does not.

        With `is_quick`, only the smallest few megabytes are read.
        """
        edited, total = [], 0
        for data, constant in self._read.items():
            total += constant.value.blob.data.size
            if is_quick and total > _QUICK_BYTES:
                break
            array = to_numpy(data) if constant.view is None else constant.view
            if digest_of(raw_bytes(array).data) != constant.value.blob.digest:
                edited.append(data)
        for data in edited:
            del self._read[data]
        return bool(edited)

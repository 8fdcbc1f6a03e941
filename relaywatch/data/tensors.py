"""Immutable bytes and tensors, identified by their content."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
import xxhash
from numpy.typing import NDArray

from relaywatch.data.dtypes import numpy_dtype

Array: TypeAlias = NDArray[Any]


def raw_bytes(array: Array) -> NDArray[np.uint8]:
    """The bytes of an array: a view if it is contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def digest_of(content: bytes | memoryview) -> str:
    return xxhash.xxh3_128_hexdigest(content)


@dataclass(frozen=True)
class Blob:
    digest: str
    data: NDArray[np.uint8] = field(compare=False, repr=False)

    @staticmethod
    def of(content: Array | bytes) -> Blob:
        """A private copy of `content`, shared with any live blob that has the same bytes."""
        data = (
            np.frombuffer(content, np.uint8) if isinstance(content, bytes) else raw_bytes(content)
        )
        digest = digest_of(data.data)
        return _LIVE.get(digest) or Blob.adopt(
            digest, data if isinstance(content, bytes) else data.copy()
        )

    @staticmethod
    def adopt(digest: str, data: NDArray[np.uint8]) -> Blob:
        """For bytes that nothing else will write to, and whose digest is known."""
        data.flags.writeable = False
        return _LIVE.setdefault(digest, Blob(digest, data))

    @property
    def text(self) -> str:
        return self.data.tobytes().decode()


_LIVE: WeakValueDictionary[str, Blob] = WeakValueDictionary()


def live_blob(digest: str) -> Blob | None:
    return _LIVE.get(digest)


@dataclass(frozen=True)
class Tensor:
    blob: Blob
    shape: tuple[int, ...]
    dtype: str

    @staticmethod
    def of(array: Array) -> Tensor:
        return Tensor(Blob.of(array), tuple(array.shape), array.dtype.name)

    @property
    def array(self) -> Array:
        """A read-only view."""
        return self.blob.data.view(numpy_dtype(self.dtype)).reshape(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Shape:
    """A shape passed as a value, which TVM tells apart from a tuple of integers."""

    dims: tuple[int, ...]


@dataclass(frozen=True)
class Uninitialised:
    """An output buffer. It is handed over full of poison."""

    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class Computed:
    """One result of another function of the same snapshot, such as a lifted weight."""

    function: str
    arguments: tuple[Value, ...]
    index: int


@dataclass(frozen=True)
class Narrowed:
    """An input for a parameter whose type a pass has changed. A float64 run does not round it."""

    tensor: Tensor
    dtype: str


_Deferred: TypeAlias = Uninitialised | Computed | Narrowed
Value: TypeAlias = "Tensor | Shape | _Deferred | bool | int | float | tuple[Value, ...] | None"


def describe_type(dtype: str, shape: tuple[object, ...]) -> str:
    return f"{dtype}[{', '.join(map(str, shape))}]"

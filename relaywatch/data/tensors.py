"""Immutable bytes and tensors, identified by their content."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
import xxhash
from numpy.typing import NDArray

from relaywatch.data.dtypes import numpy_dtype

Array: TypeAlias = NDArray[Any]
HUGE_BYTES = 1 << 27
_SLICE_ELEMENTS, _PADDING, _PAGE = 1 << 20, 1 << 20, 1 << 12


def raw_bytes(array: Array) -> NDArray[np.uint8]:
    """Return the bytes of an array, as a view if it is contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def blob_bytes(count: int) -> NDArray[np.uint8]:
    """Return memory for a blob. A huge one is aligned and padded, so that kernels can use it."""
    if count < HUGE_BYTES:
        return np.empty(count, np.uint8)
    padded = np.zeros(count + 2 * _PADDING, np.uint8)
    return padded[_PADDING - padded.ctypes.data % _PAGE :][:count]


def digest_of(content: bytes | memoryview) -> str:
    """Return the 128-bit hash, in hexadecimal, by which content is named."""
    return xxhash.xxh3_128_hexdigest(content)


@dataclass(frozen=True)
class Blob:
    """Read-only bytes. Two are equal if their digests are."""

    digest: str
    data: NDArray[np.uint8] = field(compare=False, repr=False)

    @staticmethod
    def of(content: Array | bytes) -> Blob:
        """Return a private copy of `content`, shared with any live blob that has the same bytes."""
        data = (
            np.frombuffer(content, np.uint8) if isinstance(content, bytes) else raw_bytes(content)
        )
        digest = digest_of(data.data)
        return _LIVE.get(digest) or Blob.adopt(
            digest, data if isinstance(content, bytes) else data.copy()
        )

    @staticmethod
    def adopt(digest: str, data: NDArray[np.uint8]) -> Blob:
        """Return a blob without copying, for bytes that nothing else will write to."""
        data.flags.writeable = False
        return _LIVE.setdefault(digest, Blob(digest, data))

    @property
    def text(self) -> str:
        """The bytes as UTF-8."""
        return self.data.tobytes().decode()


_LIVE: WeakValueDictionary[str, Blob] = WeakValueDictionary()


def live_blob(digest: str) -> Blob | None:
    """Return the blob with this digest, if this process still holds one."""
    return _LIVE.get(digest)


@dataclass(frozen=True)
class Tensor:
    """A read-only array. Two are equal if their bytes, shapes and types are."""

    blob: Blob
    shape: tuple[int, ...]
    dtype: str

    @staticmethod
    def of(array: Array) -> Tensor:
        """Return a copy of an array."""
        return Tensor(Blob.of(array), tuple(array.shape), array.dtype.name)

    @staticmethod
    def made(shape: tuple[int, ...], dtype: str, values: Callable[[slice], Array]) -> Tensor:
        """Return a tensor whose flat elements `values` gives, in order.

        It is asked for one slice at a time, so that its temporaries stay small.
        """
        kind = numpy_dtype(dtype)
        data = blob_bytes(math.prod(shape) * kind.itemsize)
        flat = data.view(kind)
        for start in range(0, flat.size, _SLICE_ELEMENTS):
            part = slice(start, min(start + _SLICE_ELEMENTS, flat.size))
            flat[part] = values(part)
        return Tensor(Blob.adopt(digest_of(data.data), data), shape, flat.dtype.name)

    @property
    def array(self) -> Array:
        """A read-only view, as a NumPy array."""
        return self.blob.data.view(numpy_dtype(self.dtype)).reshape(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)


@dataclass(frozen=True)
class Shape:
    """A shape passed as a value, which TVM tells apart from a tuple of integers."""

    dims: tuple[int, ...]


@dataclass(frozen=True)
class Uninitialised:
    """An output buffer. The function receives it filled with the call's poison byte."""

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


@dataclass(frozen=True)
class Returned:
    """An object, such as a KV cache, that an earlier call of the same run returned."""

    call: int  # that call's key
    index: int  # among the objects that it returned


@dataclass(frozen=True)
class LazyInputs:
    """A function that gives each of `arguments` by its index.

    It is an argument itself, unless `function` names the registered function that it stands for.
    """

    arguments: tuple[Value, ...]
    function: str | None = None


@dataclass(frozen=True)
class LazyOutputs:
    """A function that takes each result with its index. See `LazyInputs` for `function`."""

    function: str | None = None


_Deferred: TypeAlias = Uninitialised | Computed | Narrowed | Returned | LazyInputs | LazyOutputs
_Scalar: TypeAlias = bool | int | float | str
Value: TypeAlias = "Tensor | Shape | _Deferred | _Scalar | tuple[Value, ...] | None"


def describe_type(dtype: str, shape: tuple[object, ...]) -> str:
    """Return a type as `float32[2, 8]`."""
    return f"{dtype}[{', '.join(map(str, shape))}]"


def leaves(value: Any) -> Iterator[Any]:
    """Yield the members of nested tuples, or the value itself if it is not a tuple."""
    if isinstance(value, tuple):
        for member in value:
            yield from leaves(member)
    else:
        yield value

"""A worker's cache of what kernel calls gave."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import lru_cache
from weakref import WeakKeyDictionary

import numpy as np

from relaywatch.data.execution import KernelCall, KernelResult
from relaywatch.data.tensors import Blob, Tensor
from relaywatch.execute.cache.disk import DiskCache
from relaywatch.execute.messages import WorkerSettings

_HAVE_NAN = ("float16", "float32", "float64")
_HAS_NAN: WeakKeyDictionary[Blob, dict[str, bool]] = WeakKeyDictionary()  # by element type


class ResultCache:
    """Kernel results, keyed by the code, the content of all arguments, and how those overlap."""

    def __init__(self) -> None:
        self.limit = WorkerSettings().cached_bytes
        self.disk: DiskCache | None = None
        self._results: OrderedDict[Hashable, KernelResult] = OrderedDict()
        self._bytes = 0

    def result(
        self,
        code: Hashable,
        call: KernelCall,
        run: Callable[[], KernelResult],
        *,
        save_to_disk: bool = False,
    ) -> KernelResult:
        """Return the cached result of a call, or else `run` it.

        With `save_to_disk` it goes to the disk cache too, so its `code` must be a string.
        """
        key = (code, _content(call))
        if key in self._results:
            self._results.move_to_end(key)
            return self._results[key]
        disk = self.disk if save_to_disk else None
        result: KernelResult | None = None if disk is None else disk.get(repr(key), {})
        if result is None:
            result = run()
            if disk is not None:
                disk.put(repr(key), {}, result)
        self._results[key] = result
        self._bytes += result.size
        while self._bytes > self.limit:
            self._bytes -= self._results.popitem(last=False)[1].size
        return result


def with_blank_outputs(call: KernelCall, outputs: frozenset[int]) -> KernelCall | None:
    """Return the call with NaN in its outputs, if they are floats that overlap nothing.

    Memory planning changes what an output holds beforehand, and with it the cache key. If the
    kernel leaves no NaN, the old content did not matter, and all such calls can share one result.
    """
    groups = [place[0] for place in call.places if place is not None]
    arguments = list(call.arguments)
    for index in outputs:
        old, place = arguments[index], call.places[index]
        if not (isinstance(old, Tensor) and old.dtype in _HAVE_NAN and place):
            return None
        if groups.count(place[0]) > 1:
            return None
        arguments[index] = replace(old, blob=_all_ones(old.blob.data.size))
    return replace(call, arguments=tuple(arguments)) if outputs else None


def is_filled_in(result: KernelResult, outputs: frozenset[int]) -> bool:
    """Whether a call from `with_blank_outputs` overwrote every element of its outputs."""
    written = (result.written[index] for index in outputs)
    return all(tensor is not None and not _has_nan(tensor) for tensor in written)


def _has_nan(tensor: Tensor) -> bool:
    known = _HAS_NAN.setdefault(tensor.blob, {})
    if tensor.dtype not in known:
        known[tensor.dtype] = bool(np.isnan(tensor.array).any())
    return known[tensor.dtype]


@lru_cache(32)
def _all_ones(size: int) -> Blob:
    return Blob.of(b"\xff" * size)


def _content(call: KernelCall) -> Hashable:
    """A key for the call that does not keep its tensors alive."""
    arguments = tuple(
        (item.blob.digest, item.shape, item.dtype) if isinstance(item, Tensor) else repr(item)
        for item in call.arguments
    )
    return arguments, call.places, call.poison_byte

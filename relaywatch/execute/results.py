"""A worker's cache of what kernel calls gave."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable

from relaywatch.data.tensors import Tensor
from relaywatch.execute.jobs import KernelCall, KernelResult, Settings
from relaywatch.execute.memo import Memo


class ResultCache:
    """The key is the code, the content of all arguments, and how they overlap."""

    def __init__(self) -> None:
        self.limit = Settings().cached_bytes
        self.disk: Memo | None = None
        self._results: OrderedDict[Hashable, KernelResult] = OrderedDict()
        self._bytes = 0

    def result(
        self,
        code: Hashable,
        call: KernelCall,
        run: Callable[[], KernelResult],
        *,
        lasts: bool = False,
    ) -> KernelResult:
        """A result that `lasts` is shared with other workers and later runs. Its code is a name."""
        key = (code, _content(call))
        if key in self._results:
            self._results.move_to_end(key)
            return self._results[key]
        disk = self.disk if lasts else None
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


def _content(call: KernelCall) -> Hashable:
    """Without keeping its tensors alive."""
    arguments = tuple(
        (item.blob.digest, item.shape, item.dtype) if isinstance(item, Tensor) else repr(item)
        for item in call.arguments
    )
    return arguments, call.places, call.fill

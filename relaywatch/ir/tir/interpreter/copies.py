"""An allocation of which each thread, warp, block or loop iteration has a copy of its own."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .batch import Batch
from .errors import NoOpinion
from .memory import Allocation, Indices, Memory

_PAGE = 16  # bytes
_LARGEST_DENSE = 1 << 22


class Copies:
    """`size` bytes for each owner. The scope says who the owners are, once it is first accessed.

    Until `CompactBufferAllocation`, each thread has a whole tensor and uses a few elements of it.
    Such copies are kept as the pages that have been touched.
    """

    def __init__(
        self, size: int, scope: str, wide: bool, plain: Callable[[int], Allocation]
    ) -> None:
        self.size, self.scope, self._wide, self._make_plain = size, scope, wide, plain
        self._stride = -(-size // _PAGE) * _PAGE
        self.made_in: Batch | None = None  # for a loop's iterations
        self.reduced_over: frozenset[str] = frozenset()  # thread axes that share one copy
        self._user: object = None
        self._plain: Allocation | None = None
        self._members: Batch | None = None

    def outside_a_batch(self) -> Allocation:
        """Return it as ordinary memory, for a kernel that does not use it in GPU threads."""
        self._claim(self)
        self._plain = self._plain or self._make_plain(self.size)
        return self._plain

    def _claim(self, user: object) -> None:
        if self._user is not None and self._user is not user:
            raise NoOpinion(f"{self.scope} memory is used outside the threads that own it")
        self._user = user

    def start(self, user: object, members: Batch, count: int) -> None:
        """Make `count` new copies, unless these members of a launch or a loop have theirs."""
        if members is self._members:
            return
        self._claim(user)
        self._members, self._is_dense = members, count * self._stride <= _LARGEST_DENSE
        size = count * self._stride if self._is_dense else _PAGE
        self.memory = Memory(np.zeros(size, np.uint8), self._wide, self.scope)
        # The last key is larger than any, so that a search always ends at an entry.
        self._keys, self._pages = np.array([np.iinfo(np.int64).max]), np.array([0])

    def locate(self, owners: Indices, index: Indices, size: int) -> Indices:
        """Return where each owner's element is in `memory`, given the size of an element."""
        at = owners * (self._stride // size) + index
        if self._is_dense:
            return at
        per_page = _PAGE // size
        keys = at // per_page
        places = self._keys.searchsorted(keys)
        if (missing := self._keys[places] != keys).any():
            self._add_pages(np.unique(keys[missing]))
            places = self._keys.searchsorted(keys)
        located: Indices = (self._pages[places] - keys) * per_page + at
        return located

    def _add_pages(self, keys: Indices) -> None:
        places, used = self._keys.searchsorted(keys), len(self._keys)
        self._keys = np.insert(self._keys, places, keys)
        self._pages = np.insert(self._pages, places, np.arange(used, used + len(keys)))
        if len(self._keys) * _PAGE > self.memory.data.size:
            self.memory.grow(2 * len(self._keys) * _PAGE)

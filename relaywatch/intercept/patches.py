"""Replaces an attribute of TVM for the length of a block."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

_OFF = "relaywatch_is_off"


@contextmanager
def patched(
    owner: Any, name: str, wrapper: Callable[..., Any], aliases: Sequence[Any] = ()
) -> Iterator[None]:
    """Route calls of `owner.name` to `wrapper`, which gets the original and then the arguments.

    Blocks in different threads can end in any order. So a patch is first switched off, and is
    removed once no active patch wraps it. `aliases` are other owners of the same attribute.
    """
    original = getattr(owner, name)

    @functools.wraps(original)
    def patch(*arguments: Any, **keywords: Any) -> Any:
        if getattr(patch, _OFF):
            return original(*arguments, **keywords)
        return wrapper(original, *arguments, **keywords)

    setattr(patch, _OFF, False)
    for each in (owner, *aliases):
        setattr(each, name, patch)
    try:
        yield
    finally:
        setattr(patch, _OFF, True)
        for each in (owner, *aliases):
            while getattr(getattr(each, name), _OFF, False):
                setattr(each, name, getattr(each, name).__wrapped__)


class SharedPatches:
    """Patches that `make` adds to a stack, and that stay for as long as anyone holds them."""

    def __init__(self, make: Callable[[ExitStack], None]) -> None:
        self._make, self._patches = make, ExitStack()
        self._holders: set[object] = set()
        self._lock = threading.RLock()  # garbage collection can release while it is held

    def hold(self) -> Callable[[], None]:
        """Make the patches if need be, and return a function that releases them."""
        holder = object()

        def release() -> None:
            with self._lock:
                self._holders.discard(holder)
                if not self._holders:
                    self._patches.close()

        with self._lock:
            self._holders.add(holder)
            if len(self._holders) == 1:
                self._make(self._patches)
        return release

"""Replaces an attribute of TVM for the length of a block."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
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

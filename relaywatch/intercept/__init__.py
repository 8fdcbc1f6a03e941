"""Every patch of TVM. Each lasts only while a watched block is open."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def intercepted(listener: Any) -> Iterator[None]:
    yield

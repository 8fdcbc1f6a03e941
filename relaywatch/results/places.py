"""The result types that say where a wrong step goes wrong: in which rewrite, or which store."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class WrongRewrite:
    """The first of a graph pass's rewrites that is wrong, as bindings such as `y = add(x, b)`."""

    before: tuple[str, ...]
    after: tuple[str, ...]
    wrong: int = 1  # how many of the pass's rewrites are wrong, with this one
    right: int | None = None  # None if that is not known, and `wrong` may then be too few


@dataclass(frozen=True)
class WrongStore:
    """The first store of a kernel that is known to give a wrong value."""

    buffer: str
    indices: tuple[int, ...]
    expected: str  # as text, since JSON has no NaN
    actual: str
    statement: str | None = None  # None if nothing writes the element
    line: int | None = None  # of the statement in the kernel's printed IR, from 1

"""How to apply a pass again, as Python source. Nothing here is trusted until it is replayed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Maker:
    """Source that makes a pass: `expression` gives it, once the `setup` statements have run."""

    expression: str
    setup: tuple[str, ...] = ()
    path: str | None = None  # the folder from which `setup` imports the user's code
    is_outer: bool = False  # it gives a pass that applies this one among others


@dataclass(frozen=True)
class Recipe:
    """The ways to construct a recorded pass, and the context that it ran in."""

    makers: tuple[Maker, ...] = ()  # the likeliest first
    context: str = "opt_level=3"  # the arguments of the PassContext
    target: str | None = None  # the one in scope, as an expression

    def to_json(self) -> dict[str, Any]:
        """Return the form that the journal holds."""
        return {**vars(self), "makers": [vars(maker) for maker in self.makers]}

    @staticmethod
    def from_json(data: dict[str, Any] | None) -> Recipe | None:
        """Read what `to_json` gave."""
        if data is None:
            return None
        makers = (
            Maker(
                str(m["expression"]),
                tuple(map(str, m["setup"])),
                _text(m["path"]),
                bool(m["is_outer"]),
            )
            for m in data["makers"]
        )
        return Recipe(tuple(makers), str(data["context"]), _text(data["target"]))


def _text(value: object) -> str | None:
    return None if value is None else str(value)

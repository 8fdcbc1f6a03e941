"""A function as a list of values, from which `reduce/` cuts smaller functions, whatever the IR."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from relaywatch.data.signature import Type
from relaywatch.data.tensors import Tensor


@dataclass(frozen=True)
class Item:
    """One value in a function.

    `op` is None for what computes nothing: a parameter, a constant, a tuple or its field.
    """

    name: str
    op: str | None
    type: Type
    inputs: tuple[int, ...] = ()


@dataclass(frozen=True)
class Sketch:
    """A function as items. The parameters come first, and the weights are the last of those."""

    items: tuple[Item, ...]
    parameters: int
    first_weight: int
    results: tuple[int, ...]

    @property
    def operators(self) -> tuple[int, ...]:
        """The indices of the items that compute something."""
        return tuple(index for index, item in enumerate(self.items) if item.op is not None)


@dataclass(frozen=True)
class Cut:
    """A smaller function, given as indices into a `Sketch`. `aliases` replace items by earlier
    ones.
    """

    parameters: tuple[int, ...]
    first_weight: int
    body: tuple[int, ...]
    results: tuple[int, ...]
    constants: Mapping[int, Tensor] = field(default_factory=dict)
    aliases: Mapping[int, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Listing:
    """Python source that defines `Module`, given arrays `c0`, `c1`, ... for its constants."""

    imports: tuple[str, ...]
    source: str
    constants: tuple[Tensor, ...] = ()

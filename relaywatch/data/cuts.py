"""A function as a list of values that can be cut apart, whatever its IR."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from relaywatch.data.signature import Type
from relaywatch.data.tensors import Tensor


@dataclass(frozen=True)
class Item:
    """`op` is None for what computes nothing: a parameter, a constant, a tuple or its field."""

    name: str
    op: str | None
    type: Type
    inputs: tuple[int, ...] = ()


@dataclass(frozen=True)
class Sketch:
    """The parameters come first, and of those the weights last."""

    items: tuple[Item, ...]
    parameters: int
    first_weight: int
    results: tuple[int, ...]

    @property
    def operators(self) -> tuple[int, ...]:
        return tuple(index for index, item in enumerate(self.items) if item.op is not None)


@dataclass(frozen=True)
class Cut:
    """A new function, in the indices of a sketch. `aliases` stand for earlier items."""

    parameters: tuple[int, ...]
    first_weight: int
    body: tuple[int, ...]
    results: tuple[int, ...]
    constants: Mapping[int, Tensor] = field(default_factory=dict)
    aliases: Mapping[int, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Listing:
    """Source that binds `Module`, given an array `c0`, `c1`, ... for each constant."""

    imports: tuple[str, ...]
    source: str
    constants: tuple[Tensor, ...] = ()

"""The choices from which the arguments of one call are drawn."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, TypeAlias, TypeVar

from relaywatch.data.generated import GeneratedTensor, OperatorParameter
from relaywatch.data.signature import Dim
from relaywatch.fuzzing.generate.tensors import Fill, Tensors

_T = TypeVar("_T")


@dataclass
class Choices:
    """One attempt at a call, whose main operand is `x`. `chosen` has its arguments so far."""

    operator: str
    parameters: Mapping[str, OperatorParameter]
    x: GeneratedTensor
    tensors: Tensors
    random: Random
    name: str = ""  # of the parameter that is being drawn
    chosen: dict[str, Any] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Any:
        """Return an argument that has been drawn, or else its default."""
        return self.chosen.get(name, self.parameters[name].default)

    @property
    def rank(self) -> int:
        """The rank of the main operand."""
        return len(self.x.dims)

    def one_of(self, *values: _T) -> _T:
        """Return one of the values."""
        return self.random.choice(values)

    def chance(self, probability: float) -> bool:
        """Return True with this probability."""
        return self.random.random() < probability

    def size(self) -> int:
        """Return the length of a new axis."""
        return self.tensors.size(self.random)

    def axis(self, extra: int = 0) -> int:
        """Return an axis of the main operand, or of one with `extra` more. It may be negative."""
        return self.random.randrange(self.rank + extra) - (self.rank + extra) * self.chance(0.3)

    def axes(self) -> list[int]:
        """Return some distinct axes, which are seldom out of order."""
        axes = self.random.sample(range(self.rank), self.random.randint(1, min(self.rank, 3)))
        offset = self.rank * self.chance(0.25)
        return [axis - offset for axis in (axes if self.chance(0.15) else sorted(axes))]

    def order(self) -> list[int]:
        """Return a permutation of the axes, often one that swaps the last two."""
        if self.rank > 1 and self.chance(0.3):
            return [*range(self.rank - 2), self.rank - 1, self.rank - 2]
        return self.random.sample(range(self.rank), self.rank)

    def per_axis(self, *values: int, times: int = 1) -> list[int]:
        """Return `times` of the values for each spatial axis. They are often all alike."""
        count = (self.rank - 2) * times
        if self.chance(0.5):
            return [self.one_of(*values)] * count
        return [self.one_of(*values) for _ in range(count)]

    def divisor(self, size: int) -> int:
        """Return a divisor of `size`."""
        return self.one_of(*(each for each in range(1, size + 1) if size % each == 0))

    def resized(self, axis: int, size: Dim | None = None) -> list[Dim]:
        """Return the main operand's dimensions, with another length for one axis."""
        dims = list(self.x.dims)
        dims[axis] = size or self.size()
        return dims

    def new(
        self, dims: Sequence[Dim], dtype: str | None = None, fill: Fill | None = None
    ) -> GeneratedTensor:
        """Return a parameter or a constant. One with a `fill` is a constant where it can be."""
        chance = None if fill is None else 1.0
        return self.tensors.new(self.random, dims, dtype or self.x.dtype, self.name, fill, chance)

    def between(self, dims: Sequence[Dim], low: float, high: float) -> GeneratedTensor:
        """Return a constant whose values are in a range."""
        return self.new(dims, fill=lambda numbers, shape: numbers.uniform(low, high, shape))

    def integers(self, values: Sequence[int]) -> GeneratedTensor:
        """Return a constant vector."""
        return self.new([len(values)], "int64", lambda numbers, _: numbers.permutation(1) + values)

    def indices(self, dims: Sequence[Dim], limit: int) -> GeneratedTensor:
        """Return a parameter or a constant of indices below `limit`."""
        dtype = self.one_of("int64", "int64", "int32")
        return self.tensors.new(
            self.random, dims, dtype, self.name, lambda n, shape: n.integers(0, limit, shape), 0.6
        )

    def least(self, axis: int) -> int:
        """Return the length that an axis of the main operand has at any symbolic size."""
        return int(min(sample.shape[axis] for sample in self.x.samples))

    def partner(self, *shapes: Sequence[Dim]) -> GeneratedTensor:
        """Return another operand: often an earlier tensor, and else a new one of these shapes."""
        tensors, dims = self.tensors, self.one_of(*shapes)
        taken = [each for each in self.chosen.values() if isinstance(each, GeneratedTensor)]
        unused = [each for each in tensors.unused() if each not in (self.x, *taken)]
        for earlier, chance in ((unused, 0.75), (tensors.used, 0.3), ([self.x], 0.08)):
            alike = [each for each in earlier if each.dtype == self.x.dtype]
            if self.chance(chance) and alike:
                return self.one_of(*alike[-4:])
        return self.new(dims)

    def broadcast(self) -> list[Dim]:
        """Return dimensions that broadcast against those of the main operand."""
        dims = self.x.dims[self.random.randint(0, self.rank) * self.chance(0.5) :]
        kept = [1 if self.chance(0.3) else self.size() if dim == 1 else dim for dim in dims]
        return [self.size(), *kept] if len(kept) == self.rank and self.chance(0.2) else kept


Draw: TypeAlias = Callable[[Choices], Any]

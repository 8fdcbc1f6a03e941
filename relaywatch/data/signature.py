"""What a function takes, whatever its IR."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from relaywatch.data.tensors import Tensor, describe_type

FORMULAS: Mapping[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": min,
    "max": max,
}


@dataclass(frozen=True)
class Formula:
    """A size that is computed from two others. `operator` is a key of `FORMULAS`."""

    operator: str
    left: Dim
    right: Dim

    def __str__(self) -> str:
        return f"({self.left} {self.operator} {self.right})"


Dim: TypeAlias = "int | str | Formula"
Sizes: TypeAlias = Mapping[str, int]  # by symbol
PartialShape: TypeAlias = tuple[int | None, ...]  # None where the user left a dimension free
NamedShape: TypeAlias = tuple[str | None, PartialShape]  # of an input, or the size of a symbol


def symbols_of(dim: Dim) -> Iterator[str]:
    """Yield the names of the symbolic sizes in a dimension."""
    if isinstance(dim, Formula):
        yield from symbols_of(dim.left)
        yield from symbols_of(dim.right)
    elif isinstance(dim, str):
        yield dim


def size_of(dim: Dim, sizes: Mapping[str, int]) -> int:
    """Return a dimension's size, given the sizes of its symbols."""
    if isinstance(dim, Formula):
        return FORMULAS[dim.operator](size_of(dim.left, sizes), size_of(dim.right, sizes))
    return sizes[dim] if isinstance(dim, str) else dim


@dataclass(frozen=True)
class Type:
    """The type of a value. `dims` is None where the rank is unknown.

    A scalar that gives a symbolic size has that symbol as its one dimension.
    """

    kind: Literal["tensor", "scalar", "shape", "tuple", "opaque"]
    dtype: str = ""
    dims: tuple[Dim, ...] | None = None
    fields: tuple[Type, ...] = ()

    def __str__(self) -> str:
        dims = ("...",) if self.dims is None else self.dims
        if self.kind == "tuple":
            return f"({', '.join(map(str, self.fields))})"
        if self.kind == "tensor":
            return describe_type(self.dtype or "tensor", dims)
        return describe_type("shape", dims) if self.kind == "shape" else self.dtype or "object"

    def leaves(self) -> Iterator[Type]:
        """Yield this type, or for a tuple its members at any depth."""
        if self.kind != "tuple":
            yield self
        for member in self.fields:
            yield from member.leaves()


@dataclass(frozen=True)
class Parameter:
    """One parameter. A PrimFunc's is "out" if it is written before it is read, "inout" if after."""

    name: str
    type: Type
    access: Literal["in", "out", "inout"] = "in"
    is_weight: bool = False
    attached_value: Tensor | None = None


@dataclass(frozen=True)
class Signature:
    """A function's name and parameters, and the declared bounds of its symbolic sizes."""

    name: str
    parameters: tuple[Parameter, ...]
    is_public: bool = True
    is_kernel: bool = False
    upper_bounds: Mapping[str, int] = field(default_factory=dict)
    is_called_by_name: bool = False  # as Relay's `main` is. Any other is called by position
    lower_bounds: Mapping[str, int] = field(default_factory=dict)

    def allows(self, symbol: str, size: int) -> bool:
        """Whether a size is within the declared bounds of its symbol."""
        return self.lower_bounds.get(symbol, 1) <= size <= self.upper_bounds.get(symbol, size)

    @property
    def symbols(self) -> list[str]:
        """The symbolic sizes of its parameters, in order."""
        # A scalar has its own name as a dimension, but only an integer can be a size.
        leaves = (leaf for leaf in self.leaves if leaf.kind != "scalar" or "int" in leaf.dtype)
        names = (name for leaf in leaves for dim in leaf.dims or () for name in symbols_of(dim))
        return list(dict.fromkeys(names))

    @property
    def leaves(self) -> list[Type]:
        """The types of its parameters, with each tuple replaced by its members."""
        return [leaf for parameter in self.parameters for leaf in parameter.type.leaves()]

    @property
    def has_untyped_tensor(self) -> bool:
        """Whether it takes a tensor whose element type is not declared."""
        return any(leaf.kind == "tensor" and not leaf.dtype for leaf in self.leaves)

    def __str__(self) -> str:
        return f"{self.name}({', '.join(f'{p.name}: {p.type}' for p in self.parameters)})"

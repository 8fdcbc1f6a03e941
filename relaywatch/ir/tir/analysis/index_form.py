"""Index arithmetic as a sum of terms, which is the same however it was written."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, order=True)
class Atom:
    """A loop variable, or a quotient. `low` and `high` bound its values."""

    name: str
    low: int
    high: int


@dataclass(frozen=True)
class Index:
    """A constant plus multiples of atoms, in unbounded integers. The caller checks for overflow."""

    constant: int = 0
    terms: tuple[tuple[Atom, int], ...] = ()

    @staticmethod
    def of(constant: int, factors: Mapping[Atom, int]) -> Index:
        """Return the sum of a constant and of each atom times its factor."""
        return Index(constant, tuple(sorted(item for item in factors.items() if item[1])))

    @staticmethod
    def variable(name: str, low: int, high: int) -> Index:
        """Return a variable that ranges from `low` to `high`, or a constant if they are equal."""
        return Index(low) if low == high else Index(0, ((Atom(name, low, high), 1),))

    def __add__(self, other: Index) -> Index:
        factors = dict(self.terms)
        for atom, factor in other.terms:
            factors[atom] = factors.get(atom, 0) + factor
        return Index.of(self.constant + other.constant, factors)

    def __mul__(self, by: int) -> Index:
        return Index.of(self.constant * by, {atom: factor * by for atom, factor in self.terms})

    def __sub__(self, other: Index) -> Index:
        return self + other * -1

    def __floordiv__(self, by: int) -> Index:
        """`by` is positive."""
        whole = Index.of(self.constant // by, {a: f // by for a, f in self.terms if f % by == 0})
        rest = self - whole * by
        return whole + Index.variable(f"(({rest})//{by})", rest.low // by, rest.high // by)

    def __mod__(self, by: int) -> Index:
        rest = Index.of(self.constant % by, {a: f for a, f in self.terms if f % by})
        if rest.low // by == rest.high // by:
            return rest - Index(rest.low // by * by)
        return Index.variable(f"(({rest})%{by})", 0, by - 1)

    @property
    def low(self) -> int:
        """A lower bound on its value."""
        return self.constant + sum(f * (a.low if f > 0 else a.high) for a, f in self.terms)

    @property
    def high(self) -> int:
        """An upper bound on its value."""
        return self.constant + sum(f * (a.high if f > 0 else a.low) for a, f in self.terms)

    def __str__(self) -> str:
        return "+".join(
            [*(f"{factor}*{atom.name}" for atom, factor in self.terms), str(self.constant)]
        )


@dataclass(frozen=True)
class Condition:
    """A conjunction of `parts`. Each is about indices alone, so their order does not matter."""

    parts: frozenset[str] = frozenset()

    @staticmethod
    def not_negative(index: Index) -> Condition:
        """Return the condition `index >= 0`, decided already if the bounds allow."""
        if index.low >= 0:
            return ALWAYS
        return NEVER if index.high < 0 else Condition(frozenset([f"{index}>=0"]))

    @staticmethod
    def zero(index: Index) -> Condition:
        """Return the condition `index == 0`."""
        return Condition.not_negative(index) & Condition.not_negative(index * -1)

    def __and__(self, other: Condition) -> Condition:
        return NEVER if NEVER in (self, other) else Condition(self.parts | other.parts)

    def __str__(self) -> str:
        return f"all({','.join(sorted(self.parts))})"


ALWAYS, NEVER = Condition(), Condition(frozenset(["never"]))

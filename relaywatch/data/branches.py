"""The comparisons and clamps of a program, and which way they went."""

from __future__ import annotations

from dataclasses import dataclass

CLAMP = "clamp"  # the test of a `min` or a `max`
BELOW, EQUAL, ABOVE = -1, 0, 1
_SIDES = {
    "<": frozenset({BELOW}),
    "≤": frozenset({BELOW, EQUAL}),
    ">": frozenset({ABOVE}),
    "≥": frozenset({ABOVE, EQUAL}),
    "=": frozenset({EQUAL}),
    "≠": frozenset({BELOW, ABOVE}),
}
_OUTCOMES = (("<", "≥"), (">", "≤"), ("=", "≠"))


@dataclass(frozen=True)
class Gaps:
    """The lowest and the highest of left minus right, over all the times that a test was made."""

    low: float
    high: float
    has_zero: bool

    @property
    def sides(self) -> frozenset[int]:
        """Which of `BELOW`, `EQUAL` and `ABOVE` occurred."""
        occurred = {BELOW: self.low < 0, EQUAL: self.has_zero, ABOVE: self.high > 0}
        return frozenset(side for side, did in occurred.items() if did)


@dataclass(frozen=True)
class Branch:
    """A test in one call of a kernel. `test` is a comparison's sign, or `CLAMP`."""

    left: str
    test: str
    right: str
    number: int  # in its kernel
    kernel: str = ""
    call: int = 0  # among that kernel's calls

    @property
    def sides(self) -> frozenset[int]:
        """The sides that tell it from a similar test. Equal values pass any clamp unchanged."""
        return frozenset({BELOW, ABOVE} if self.test == CLAMP else {BELOW, EQUAL, ABOVE})

    def never_held(self, seen: frozenset[int]) -> list[str]:
        """Return the outcomes that none of these sides gives, as in `x > 6 in clip`."""
        outcomes = next((pair for pair in _OUTCOMES if self.test in pair), ("<", ">"))
        missing = (sign for sign in outcomes if not _SIDES[sign] & seen)
        return [f"{self.left} {sign} {self.right} in {self.kernel}" for sign in missing]

"""Finds a longest common subsequence. `difflib` takes cubic time on a model's repeated layers."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from rapidfuzz.distance import LCSseq, MatchingBlock


def common_runs(first: Iterable[Hashable], second: Iterable[Hashable]) -> list[MatchingBlock]:
    """Return the matching runs of two sequences. The last is empty, and lies at the end of both."""
    numbers: dict[Hashable, int] = {}
    a, b = ([numbers.setdefault(item, len(numbers)) for item in side] for side in (first, second))
    return LCSseq.editops(a, b).as_matching_blocks()

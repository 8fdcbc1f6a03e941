"""Reads the constants of a graph, and orders those of a whole compile for the search."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from relaywatch.data.constants import Constants, cast_limits
from relaywatch.data.dtypes import is_float
from relaywatch.data.graph import Graph, Node, plain_op_name
from relaywatch.data.signature import Dim, Formula
from relaywatch.data.tensors import Tensor

_MOST_ELEMENTS = 4  # a larger constant is a weight
_NAN_TESTS = ("isnan", "isinf", "isfinite")


@dataclass(frozen=True)
class CompileConstants:
    """The constants of the original, and those of all the later snapshots."""

    original: Constants
    later: Constants
    has_integers: bool  # among the inputs, for which a kernel's integers count as values too

    @property
    def values(self) -> list[float]:
        """The finite values. Those that only one side has come first, since a pass changed them."""
        old, new = (
            side.values | set(map(float, side.factors if self.has_integers else ()))
            for side in (self.original, self.later)
        )
        changed, finite = old ^ new, filter(math.isfinite, old | new)
        return sorted(finite, key=lambda value: (value not in changed, abs(value), value))

    @property
    def factors(self) -> list[int]:
        """The sizes to aim at: first the divisors and bounds, and of each kind first the new."""
        added = self.later - self.original
        kinds = added.factors, self.original.factors, added.extents, self.original.extents
        return list(dict.fromkeys(size for kind in kinds for size in sorted(kind) if size > 1))

    @property
    def tests_for_nan(self) -> bool:
        """Whether the original does."""
        return self.original.tests_for_nan


def graph_constants(graph: Graph) -> Constants:
    """Return a graph's scalars, its operators' float attributes, and the numbers in its shapes."""
    values = frozenset(value for node in graph.nodes for value in _values(node, graph))
    dims = (dim for node in graph.nodes for leaf in node.type.leaves() for dim in leaf.dims or ())
    factors = frozenset(n for dim in dims if isinstance(dim, Formula) for n in _numbers(dim))
    return Constants(values, factors, tests_for_nan=any(map(_tests_for_nan, graph.nodes)))


def _values(node: Node, graph: Graph) -> Iterable[float]:
    if isinstance(node.value, Tensor) and node.value.size <= _MOST_ELEMENTS:
        is_number = is_float(node.value.dtype) or "int" in node.value.dtype
        return map(float, node.value.array.flat) if is_number else ()
    if isinstance(node.value, int | float):
        return [float(node.value)]
    if node.kind == "operator" and plain_op_name(node.op) == "cast" and node.inputs:
        return cast_limits(graph.nodes[node.inputs[0]].type.dtype, node.type.dtype)
    return [value for value in node.attrs.values() if isinstance(value, float)]


def _numbers(dim: Dim) -> Iterator[int]:
    if isinstance(dim, Formula):
        yield from (*_numbers(dim.left), *_numbers(dim.right))
    elif isinstance(dim, int):
        yield dim


def _tests_for_nan(node: Node) -> bool:
    op = plain_op_name(node.op)
    return op in _NAN_TESTS or (op in ("equal", "not_equal") and len(set(node.inputs)) == 1)

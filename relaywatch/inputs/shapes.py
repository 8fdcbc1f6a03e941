"""Finds symbolic sizes at which all the shapes in a function make sense."""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np

from relaywatch.data.graph import Graph, plain_op_name
from relaywatch.data.signature import Signature, Sizes, Type, size_of, symbols_of

_TRIED_SIZES = (2, 3, 4, 5, 6, 7, 8, 9, 12, 16, 17, 24, 32, 48, 64, 128)
_TRIES = 300


def shapes_hold(signature: Signature, graph: Graph | None, sizes: Sizes) -> bool:
    """Whether no symbolic dimension is empty or negative, and each reshape keeps its elements.

    TVM checks neither when it runs, as when a convolution's kernel is larger than its image.
    """
    nodes = graph.nodes if graph else ()
    leaves = (*signature.leaves, *(leaf for node in nodes for leaf in node.type.leaves()))
    formulas = {dim for leaf in leaves if leaf.kind == "tensor" for dim in leaf.dims or ()}
    known = (dim for dim in formulas if {*symbols_of(dim)} <= sizes.keys())
    reshapes = (n for n in nodes if n.kind == "operator" and plain_op_name(n.op) == "reshape")
    try:
        counts = (
            {_elements(node.type, sizes), _elements(nodes[node.inputs[0]].type, sizes)} - {None}
            for node in reshapes
        )
        is_filled = all(isinstance(dim, int) or size_of(dim, sizes) > 0 for dim in known)
        return is_filled and all(len(each) < 2 for each in counts)
    except ZeroDivisionError:
        return False


def fitted_sizes(
    signature: Signature, graph: Graph | None, sizes: Sizes, free: Collection[str]
) -> Sizes:
    """Return `sizes`, or if the shapes do not hold there, nearby ones at which they do."""
    if not free or shapes_hold(signature, graph, sizes):
        return sizes
    random = np.random.default_rng(0)

    def drawn(symbol: str) -> int:
        allowed = [size for size in _TRIED_SIZES if signature.allows(symbol, size)]
        return int(random.choice(allowed)) if allowed and random.random() < 0.5 else sizes[symbol]

    def change(tried: Sizes) -> float:
        return sum(abs(math.log(tried[symbol] / sizes[symbol])) for symbol in free)

    tries = sorted(({**sizes, **{s: drawn(s) for s in free}} for _ in range(_TRIES)), key=change)
    return next((tried for tried in tries if shapes_hold(signature, graph, tried)), sizes)


def _elements(kind: Type, sizes: Sizes) -> int | None:
    if kind.dims is None or not all({*symbols_of(dim)} <= sizes.keys() for dim in kind.dims):
        return None
    return math.prod(size_of(dim, sizes) for dim in kind.dims)

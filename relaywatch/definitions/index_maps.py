"""`layout_transform`, whose index map is text such as `lambda i0: (i0 // 4, i0 % 4)`."""

from __future__ import annotations

import ast
import math
import operator
from typing import Any

import numpy as np

from relaywatch.definitions.open_results import leave_open
from relaywatch.definitions.registry import NoDefinition, Values, define, require

_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


def _value(node: ast.expr, indices: dict[str, Values]) -> Values:
    if isinstance(node, ast.Name):
        return indices[node.id]
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        return _OPERATORS[type(node.op)](_value(node.left, indices), _value(node.right, indices))
    return ast.literal_eval(node)


def _is_block(node: ast.expr) -> bool:
    """Whether it is an index, or its quotient or remainder by a number."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv | ast.Mod):
        return isinstance(node.left, ast.Name) and isinstance(node.right, ast.Constant)
    return isinstance(node, ast.Name)


def _extent(node: ast.expr, values: Values) -> int:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod):
        return int(ast.literal_eval(node.right))
    return int(np.max(values)) + 1


@define(
    "relax.layout_transform",
    leaves_open="Padding without a pad_value; padding that is not the rest of a block",
)
def layout_transform(x: Values, *, index_map: str, pad_value: float | None) -> Values:
    """Return each element at the index that the map gives for it."""
    function = ast.parse(index_map, mode="eval").body if index_map.startswith("lambda") else None
    if not isinstance(function, ast.Lambda) or not isinstance(function.body, ast.Tuple):
        raise NoDefinition(f"it is not defined for the index map {index_map}")
    names, outputs = [each.arg for each in function.args.args], function.body.elts
    indices = dict(zip(names, np.indices(x.shape, sparse=True), strict=True))
    places = tuple(_value(node, indices) for node in outputs)
    require(all(np.min(each) >= 0 for each in places), "an index map with negative indices")
    shape = tuple(map(_extent, outputs, places))
    is_plain = math.prod(shape) == x.size or all(map(_is_block, outputs))
    require(is_plain, "an index map whose padding is not the rest of a block")
    result, is_written = np.full(shape, pad_value or 0, x.dtype), np.zeros(shape, bool)
    places = tuple(np.broadcast_to(each, x.shape) for each in places)
    result[places], is_written[places] = x, True
    require(is_written.sum() == x.size, "an index map that puts two elements in one place")
    return leave_open(result, pad_value is None and ~is_written)

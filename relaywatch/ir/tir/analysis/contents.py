"""Finds what a kernel contains from its JSON, which is far quicker than walking it from Python."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any

from relaywatch.data.constants import Constants, cast_limits, wrapping_points
from relaywatch.data.dtypes import is_float, narrowest, numpy_dtype
from relaywatch.ir.compat.features import saves_integers_apart
from relaywatch.ir.tir.nodes import BLOCKS, LOADS

_ROUNDING_NODES = ("Add", "Sub", "Mul", "Div", "Mod", "FloorDiv", "FloorMod", "Cast", "Call")
_TESTING_NODES = (
    "LT",
    "LE",
    "GT",
    "GE",
    "EQ",
    "NE",
    "Min",
    "Max",
    "Div",
    "Mod",
    "FloorDiv",
    "FloorMod",
)


class KernelContents:
    """The kinds of node, the names and the types that occur in a saved kernel.

    It reads both of TVM's JSON layouts. In each, a field that refers to a node holds its index.
    """

    def __init__(self, text: str) -> None:
        self._text = text
        self._kinds = frozenset(_parsed(text)[1])

    @property
    def _nodes(self) -> list[Any]:
        return _parsed(self._text)[0]

    def has(self, *kinds: str) -> bool:
        """Whether it has a node of any of these kinds, such as "For"."""
        return not self._kinds.isdisjoint(kinds)

    def _all(self, *kinds: str) -> Iterator[Any]:
        for kind in self._kinds.intersection(kinds):
            yield from _parsed(self._text)[1][kind]

    def _at(self, index: int | str) -> Any:
        return _content(self._nodes[int(index)])

    def _is_set(self, index: int | str) -> bool:
        node = self._nodes[int(index)]
        return (node.get("type") or node.get("type_key") or "None") != "None"

    def _dtype(self, fields: Any) -> str:
        if "dtype" not in fields:
            fields = self._at(fields["ty"]) or {}
        name = fields.get("dtype", "")
        name = name if isinstance(name, str) else self._at(name)["dtype"]
        return str(name).partition("x")[0]

    @cached_property
    def strings(self) -> frozenset[str]:
        """Operator names, attribute keys, and the names of what is called."""
        direct = [item for item in self._all("String", "str", "Op") if isinstance(item, str)]
        fields = [
            item.get(key)
            for item in self._all("StringImm", "AttrStmt")
            for key in ("value", "attr_key")
        ]
        return frozenset(direct + [item for item in fields if isinstance(item, str)])

    def calls(self, *names: str) -> bool:
        """Whether it calls any of these intrinsics, named without the `tir.` prefix."""
        return any(f"{home}.{name}" in self.strings for name in names for home in ("tir", "tirx"))

    def block_has(self, field: str) -> bool:
        """Whether any block has this field, such as "init", set and not empty."""
        if field == "init":
            return any(self._is_set(block[field]) for block in self._all(*BLOCKS))
        return any(self._at(block[field]) for block in self._all(*BLOCKS))

    @cached_property
    def loop_kinds(self) -> frozenset[int]:
        """The `ForKind`s of its loops."""
        return frozenset(int(loop["kind"]) for loop in self._all("For"))

    @cached_property
    def needs_flattening(self) -> bool:
        """Whether a buffer has several dimensions, strides or an offset."""
        for access in self._all("BufferStore", "AllocBuffer", *LOADS):
            buffer = self._at(access["source" if "source" in access else "buffer"])
            buffer = self._at(buffer["ty"]) if "ty" in buffer else buffer
            offset = self._at(buffer["elem_offset"]) or {}
            if len(self._at(buffer["shape"]) or ()) != 1 or self._at(buffer["strides"]):
                return True
            if str(offset.get("value")) != "0":
                return True
        return any(len(self._at(item["extents"]) or ()) != 1 for item in self._all("Allocate"))

    @cached_property
    def dtypes(self) -> frozenset[str]:
        """The element types of its buffers, casts and float literals."""
        return frozenset(map(self._dtype, self._all("PrimType", "Buffer", "Cast", "FloatImm")))

    @cached_property
    def stored_dtypes(self) -> frozenset[str]:
        """The element types of all that it loads or stores."""
        stored = (self._at(store["value"]) for store in self._all("BufferStore"))
        return frozenset(map(self._dtype, [*self._all(*LOADS), *stored]))

    @cached_property
    def type_mismatches(self) -> frozenset[str]:
        """Describes each place where two types differ that TVM's constructors require to agree."""
        operands = [(node["a"], node["b"]) for node in self._all("Add", "Sub", "Mul")]
        bindings = [
            (self._at(axis)["var"], value)
            for realize in self._all(*(f"{kind}Realize" for kind in BLOCKS))
            for axis, value in zip(
                self._at(self._at(realize["block"])["iter_vars"]) or (),
                self._at(realize["iter_values"]) or (),
                strict=False,
            )
        ]
        places = {"does arithmetic on {} and {}": operands, "binds an {} axis to an {}": bindings}
        return frozenset(
            text.format(*types)
            for text, pairs in places.items()
            for types in {tuple(self._dtype(self._at(side)) for side in pair) for pair in pairs}
            if all(types) and types[0] != types[1]
        )

    @cached_property
    def narrowest_rounding(self) -> str | None:
        """The least precise float type that any result is rounded to."""
        rounded = set()
        for kind in _ROUNDING_NODES:
            for node in self._all(kind):
                dtype = self._dtype(node)
                if is_float(dtype) and not (kind == "Cast" and self._is_upcast(node, dtype)):
                    rounded.add(dtype)
        return narrowest(name for name in rounded if _is_known(name))

    def _is_upcast(self, cast: Any, dtype: str) -> bool:
        source = self._dtype(self._at(cast["value"]))
        if not (_is_known(source) and _is_known(dtype)):
            return False
        return numpy_dtype(source).itemsize < numpy_dtype(dtype).itemsize

    @cached_property
    def float_literals(self) -> frozenset[tuple[str, str]]:
        """The type and the text of each float literal."""
        literals = ((self._dtype(item), str(item["value"])) for item in self._all("FloatImm"))
        return frozenset(literal for literal in literals if _is_known(literal[0]))

    @cached_property
    def constants(self) -> Constants:
        """The literals that it compares with, clamps to or divides by, and its loops' extents."""
        operands = [node[side] for node in self._all(*_TESTING_NODES) for side in "ab"]
        tested = list(map(self._literal, operands))
        extents = [node["extent"] for node in self._all("For")]
        extents += [node["lanes"] for node in self._all("Ramp")]
        extents += [node["value"] for node in self._all("AttrStmt")]  # those of threads
        casts = {(self._dtype(self._at(c["value"])), self._dtype(c)) for c in self._all("Cast")}
        tested += [point for pair in casts for point in wrapping_points(*pair)]
        limits = {limit for pair in casts for limit in cast_limits(*pair)}
        is_self_test = (node["a"] == node["b"] for node in self._all("EQ", "NE"))
        return Constants(
            frozenset(value for value in (*tested, *limits) if isinstance(value, float)),
            frozenset(value for value in tested if isinstance(value, int)),
            frozenset(n for n in map(self._literal, extents) if isinstance(n, int)),
            self.calls("isnan") or any(is_self_test),
        )

    def _literal(self, index: int | str) -> int | float | None:
        node = self._nodes[int(index)]
        kind = _kind(node)
        if kind == "Broadcast":
            return self._literal(_content(node)["value"])
        if kind == "IntImm":
            value = _content(node)["value"]
            return int(self._at(value) if saves_integers_apart() else value)
        return float(_content(node)["value"]) if kind == "FloatImm" else None


@lru_cache(8)
def _parsed(text: str) -> tuple[list[Any], dict[str, list[Any]]]:
    """Return the nodes, and their fields by kind. Few are cached: they are ten times the text's
    size.
    """
    nodes = json.loads(text)["nodes"]
    by_type: dict[str, list[Any]] = defaultdict(list)
    for node in nodes:
        by_type[node.get("type") or node.get("type_key") or ""].append(_content(node))
    by_kind: dict[str, list[Any]] = defaultdict(list)
    for name, contents in by_type.items():
        by_kind[name.rpartition(".")[2]] += contents
    return nodes, by_kind


def _kind(node: Any) -> str:
    return str(node.get("type") or node.get("type_key") or "").rpartition(".")[2]


def _content(node: Any) -> Any:
    return node["data"] if "data" in node else node.get("attrs", node.get("repr_str"))


def _is_known(dtype: str) -> bool:
    try:
        numpy_dtype(dtype)
    except TypeError:
        return False
    return True

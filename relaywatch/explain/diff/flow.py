"""Simplifies a `Graph` to a `Flow`, which says only which tensor feeds which computation.

Tuples, allocations and the VM's bookkeeping become edges or are dropped. So a function has the same
flow with operators, with `call_tir`, and after memory planning.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

from relaywatch.data.graph import Graph, Node, plain_op_name
from relaywatch.data.signature import Dim, Formula, Type
from relaywatch.data.tensors import Shape, Tensor

TRANSFORMS = ("transpose", "layout_transform", "te_layout_transform")
_ALLOCATIONS = ("alloc_tensor", "alloc_storage")
_BOOKKEEPING = re.compile(
    r"\.(alloc_tensor|alloc_storage|kill\w*|null_value)$"
    r"|^vm\.builtin\.(check_|match_|make_|alloc_shape_heap)"
)
# What layout passes and lowering add to the name of an operator that computes the same thing.
_VARIANT = re.compile(r"^contrib_(depthwise_)?|_NCHWc\w*$|_pack$|_\w*without_weight_transform$")


class Source(NamedTuple):
    """One input of a vertex: the vertex that produces it, and which of its results it is."""

    vertex: int
    port: int = 0


@dataclass(slots=True)
class Vertex:
    """A parameter, constant, operator call, kernel call or function output in a `Flow`."""

    function: str
    kind: str
    name: str
    op: str
    types: tuple[Type, ...] = ()
    inputs: tuple[Source, ...] = ()
    attrs: Mapping[str, object] = field(default_factory=dict)
    content: str | None = None  # a digest of a constant's values or of a kernel's code
    group: str | None = None
    call: int | None = None
    reuses: int | None = None  # the vertex whose memory its result takes over
    family: str = ""  # the plain operator name, which its kernel shares
    form: tuple[object, ...] = ()  # `types`, with symbolic sizes numbered and not named
    is_static: bool = False  # computed from constants alone
    layout: str | None = None
    layer: str | None = None

    @property
    def computes(self) -> bool:
        """Whether it is an operator or a kernel call."""
        return self.kind in ("operator", "kernel")

    @property
    def is_transform(self) -> bool:
        """Whether it is a transpose or a layout transform."""
        return self.computes and self.family in TRANSFORMS

    @property
    def dims(self) -> tuple[Dim, ...]:
        """The shape of its first result, or () if that is unknown."""
        return (self.types[0].dims or ()) if self.types else ()

    @property
    def size(self) -> int:
        """The number of elements in its first result. A symbolic dimension counts as 1."""
        return math.prod(dim for dim in self.dims if isinstance(dim, int))


class Flow:
    """The dataflow graph of a module's entry functions, with vertices in execution order."""

    def __init__(self, vertices: Mapping[int, Vertex]) -> None:
        self.vertices = vertices

    @cached_property
    def _readers(self) -> dict[int, dict[int, None]]:
        readers: dict[int, dict[int, None]] = {index: {} for index in self.vertices}
        for index, vertex in self.vertices.items():
            for source in vertex.inputs:
                readers.setdefault(source.vertex, {})[index] = None
        return readers

    def __getitem__(self, index: int) -> Vertex:
        return self.vertices[index]

    def producers(self, index: int) -> list[int]:
        """Return the vertices that this one reads, in argument order."""
        return [source.vertex for source in self.vertices[index].inputs]

    def consumers(self, index: int) -> list[int]:
        """Return the vertices that read this one."""
        return list(self._readers[index])

    def groups(self) -> dict[int, list[int]]:
        """Return the member vertices of each call of a fused function."""
        groups: dict[int, list[int]] = {}
        for index, vertex in self.vertices.items():
            if vertex.call is not None:
                groups.setdefault(vertex.call, []).append(index)
        return groups


def flow_of(functions: Mapping[str, Graph], kernel_digests: Mapping[str, str]) -> Flow:
    """Return one flow for all the functions. `kernel_digests` identifies each kernel's code."""
    vertices: list[Vertex] = []
    for name, graph in functions.items():
        _Reader(name, graph, kernel_digests, vertices).read()
    return Flow(dict(enumerate(vertices)))


def in_place_kernels(graph: Graph) -> set[str]:
    """Return the kernels that are called with no fresh output tensor.

    Only their code can tell which arguments they write.
    """
    fresh, found = set(), set()
    for index, node in enumerate(graph.nodes):
        if node.op.endswith(_ALLOCATIONS):
            fresh.add(index)
        elif node.kind == "kernel":
            if not _results(node) and fresh.isdisjoint(node.inputs):
                found.add(node.op)
            fresh.difference_update(node.inputs)
    return found


@lru_cache(4096)
def _family(op: str) -> str:
    return _VARIANT.sub("", plain_op_name(op)) or op


def _results(node: Node) -> tuple[Type, ...]:
    return tuple(node.type.leaves()) if node.type.kind == "tuple" else (node.type,)


class _Reader:
    """Appends the vertices of one function to a list."""

    def __init__(
        self, function: str, graph: Graph, digests: Mapping[str, str], vertices: list[Vertex]
    ) -> None:
        self._function, self._graph, self._digests = function, graph, digests
        self._nodes, self._vertices = graph.nodes, vertices
        self._holds: dict[int, list[Source]] = {}  # by node, the results that it now holds
        self._overwritten: dict[Tensor, list[Source]] = {}  # each use of a constant is a new node
        self._last_user: dict[int, int] = {}  # by storage node
        self._calls: dict[int, int] = {}
        self._symbols: dict[str, int] = {}

    def read(self) -> None:
        for index, node in enumerate(self._nodes):
            if node.kind == "parameter":
                vertex = Vertex(self._function, node.kind, node.name, node.op, _results(node))
                self._holds[index] = self._add(vertex)
            elif node.kind in ("operator", "kernel") and not _BOOKKEEPING.search(node.op):
                self._compute(index, node)
        inputs = tuple(source for index in self._graph.outputs for source in self._sources(index))
        self._add(Vertex(self._function, "output", self._function, "output", (), inputs))

    def _compute(self, index: int, node: Node) -> None:
        written = [] if _results(node) else self._written(node)
        fresh = [target for target in written if target not in self._holds]
        inputs = tuple(s for i in node.inputs if i not in fresh for s in self._sources(i))
        attrs = dict(node.attrs)
        for position, argument in enumerate(node.inputs):
            if values := list(self._plain_values(argument)):
                attrs[f"argument {position}"] = values[0] if len(values) == 1 else tuple(values)
        types = _results(node) or tuple(self._nodes[target].type for target in written)
        name = self._nodes[written[-1]].name if written else node.name
        vertex = Vertex(self._function, node.kind, name, node.op, types, inputs, attrs)
        vertex.layer = node.layer
        if node.call is not None:  # numbered again, to be unique among all the functions
            vertex.group = node.group
            vertex.call = self._calls.setdefault(node.call, len(self._vertices))
        vertex.content = self._digests.get(node.op) if node.kind == "kernel" else None
        results = self._holds[index] = self._add(vertex)
        for target, result in zip(written, results, strict=False):
            self._holds[target] = [result]
            if isinstance(weight := self._nodes[target].value, Tensor):
                self._overwritten[weight] = [result]
        for target in fresh:
            for storage in self._nodes[target].inputs[:1]:
                if self._nodes[storage].op.endswith(_ALLOCATIONS):
                    vertex.reuses = self._last_user.get(storage, vertex.reuses)
                    self._last_user[storage] = results[0].vertex

    def _written(self, node: Node) -> list[int]:
        """Return the arguments that a call writes to, for a call that returns nothing."""
        return [
            source
            for position, source in enumerate(node.inputs)
            if position in node.writes
            or (source not in self._holds and self._nodes[source].op.endswith(_ALLOCATIONS))
        ]

    def _plain_values(self, index: int) -> Iterator[object]:
        """Yield the axes, bounds and other scalars that some operators take as arguments."""
        node = self._nodes[index]
        if node.kind == "tuple":
            for member in node.inputs:
                yield from self._plain_values(member)
        elif node.kind == "constant" and isinstance(node.value, Shape | int | float):
            yield node.value.dims if isinstance(node.value, Shape) else node.value

    def _sources(self, index: int) -> list[Source]:
        node = self._nodes[index]
        if index in self._holds:
            return self._holds[index]
        if node.kind == "tuple":
            return [source for member in node.inputs for source in self._sources(member)]
        if node.kind == "item":
            fields, position = self._nodes[node.inputs[0]].type.fields, node.attrs["index"]
            assert isinstance(position, int)
            start = sum(len(list(member.leaves())) for member in fields[:position])
            whole = self._sources(node.inputs[0])
            return whole[start : start + len(_results(node))] or whole[:1]
        if node.kind == "constant" and isinstance(node.value, Tensor):
            if self._overwritten and node.value in self._overwritten:
                return self._overwritten[node.value]
            # One for each use, since whether equal constants are shared is no difference.
            vertex = Vertex(self._function, node.kind, node.name, node.op, (node.type,))
            vertex.content = node.value.blob.digest
            return self._add(vertex)
        return []

    def _add(self, vertex: Vertex) -> list[Source]:
        vertex.family = _family(vertex.op)
        vertex.form = tuple((t.dtype, *map(self._numbered, t.dims or ())) for t in vertex.types)
        vertex.is_static = vertex.kind == "constant" or (
            vertex.computes and all(self._vertices[s.vertex].is_static for s in vertex.inputs)
        )
        self._vertices.append(vertex)
        return [Source(len(self._vertices) - 1, port) for port in range(len(vertex.types))]

    def _numbered(self, dim: Dim) -> object:
        if isinstance(dim, Formula):
            return dim.operator, self._numbered(dim.left), self._numbered(dim.right)
        if isinstance(dim, int):
            return dim
        return (self._symbols.setdefault(dim, len(self._symbols)),)

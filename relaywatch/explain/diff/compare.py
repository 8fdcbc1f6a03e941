"""Compares two dataflow graphs, and marks each vertex as kept, changed, added or removed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from relaywatch.data.signature import Type
from relaywatch.explain.diff.flow import Flow, Source, Vertex
from relaywatch.explain.diff.layouts import infer_layouts, inherit_layouts
from relaywatch.explain.diff.pairing import pair_up
from relaywatch.results import DiffNode, GraphDiff, State
from relaywatch.results.diffs import Aspect, Note

_LAYOUT_ATTRIBUTES = ("data_layout", "out_layout", "layout")
_KINDS = {kind: f"a {kind}" for kind in ("parameter", "constant", "kernel")} | {
    "operator": "an operator"
}
_LONGEST_VALUE = 60


def compare_flows(old: Flow, new: Flow, renamed_kernels: frozenset[str] = frozenset()) -> GraphDiff:
    """Return the diff of two flows, and fill in the layouts of their vertices.

    `renamed_kernels` are the kernels whose code differs only in variable names.
    """
    merged, roots = _merge_compiled_groups(old, new)
    partners = pair_up(merged, new)
    for flow in (old, new):
        if not any(vertex.layout for vertex in flow.vertices.values()):  # not inferred earlier
            infer_layouts(flow)
    inherit_layouts(old, new, partners)
    differences = _Differences(old, new, partners, roots, renamed_kernels)
    notes = {now: tuple(differences.of(was, now)) for was, now in partners.items()}
    origins = {now: was for was, now in partners.items()}
    before, after = [], []
    for index, vertex in old.vertices.items():
        partner = partners.get(roots.get(index, index))
        changed = partner is not None and notes[partner]
        state = State.REMOVED if partner is None else State.CHANGED if changed else State.KEPT
        before.append(_node(vertex, state, partner, ()))
    for index, vertex in new.vertices.items():
        state = State.CHANGED if notes.get(index) else State.KEPT if index in notes else State.ADDED
        after.append(_node(vertex, state, origins.get(index), notes.get(index, ())))
    return GraphDiff(tuple(before), tuple(after))


def _node(vertex: Vertex, state: State, partner: int | None, notes: tuple[Note, ...]) -> DiffNode:
    ports = tuple(source.port for source in vertex.inputs)
    return DiffNode(
        kind=vertex.kind,
        name=vertex.name,
        op=_short(vertex),
        state=state,
        types=_type_names(vertex.types),
        inputs=tuple(source.vertex for source in vertex.inputs),
        ports=ports if any(ports) else (),
        layout=vertex.layout,
        partner=partner,
        group=vertex.group,
        call=vertex.call,
        notes=tuple(map(str, notes)),
        layer=vertex.layer,
    )


@lru_cache(4096)
def _type_names(types: tuple[Type, ...]) -> tuple[str, ...]:
    return tuple(map(str, types))


def _short(vertex: Vertex) -> str:
    if vertex.kind != "operator":
        return vertex.op
    return vertex.op.removeprefix("relax.").removeprefix("nn.")


def _compiled_groups(old: Flow, new: Flow) -> list[tuple[list[int], Vertex]]:
    """Return each fused call in `old` that became a kernel in `new`, with that kernel.

    Relax names the kernel after the fused function. Relay does not, but it lowers all of them in
    one step, so they are paired in order.
    """
    groups = list(old.groups().values())
    kernels = [v for v in new.vertices.values() if v.kind == "kernel" and v.group is None]
    by_name: dict[str | None, Vertex] = {kernel.op: kernel for kernel in kernels}
    named = [(g, by_name[old[g[0]].group]) for g in groups if old[g[0]].group in by_name]
    had_kernels = any(vertex.kind == "kernel" for vertex in old.vertices.values())
    if named or had_kernels or len(groups) != len(kernels):
        return named
    return list(zip(groups, kernels, strict=True))


def _merge_compiled_groups(old: Flow, new: Flow) -> tuple[Flow, dict[int, int]]:
    """Collapse each fused call that became a kernel into one vertex, so that the two can pair.

    Returns the collapsed flow, and a map from each member to the vertex that replaces it.
    """
    vertices, roots = dict(old.vertices), {}
    for members, kernel in _compiled_groups(old, new):
        roots.update(dict.fromkeys(members, members[-1]))
        read = (source for member in members for source in old[member].inputs)
        inputs = tuple(dict.fromkeys(s for s in read if roots.get(s.vertex) != members[-1]))
        vertices[members[-1]] = replace(kernel, inputs=inputs)
    if not roots:
        return old, roots
    merged = {
        index: replace(v, inputs=tuple(Source(roots.get(s, s), port) for s, port in v.inputs))
        for index, v in vertices.items()
        if roots.get(index, index) == index
    }
    return Flow(merged), roots


class _Differences:
    """Lists the ways in which paired vertices differ."""

    def __init__(
        self,
        old: Flow,
        new: Flow,
        partners: dict[int, int],
        roots: dict[int, int],
        renamed_kernels: frozenset[str],
    ) -> None:
        self._old, self._new, self._partners, self._roots = old, new, partners, roots
        self._renamed_kernels = renamed_kernels
        self._paired = set(partners.values())
        # A group is identified by its last member that is on both sides, since its name may change.
        self._old_groups = self._leaders(old, partners)
        self._new_groups = self._leaders(new, {now: now for now in self._paired})

    @staticmethod
    def _leaders(flow: Flow, as_new: dict[int, int]) -> dict[int, tuple[int, int]]:
        leaders = {}
        for members in flow.groups().values():
            if paired := [as_new[member] for member in members if member in as_new]:
                leaders.update(dict.fromkeys(members, (max(paired), len(paired))))
        return leaders

    def of(self, was: int, now: int) -> Iterator[Note]:
        before, after = self._old[was], self._new[now]
        if was in self._roots:
            yield Note(Aspect.MERGED, "one kernel for the group")
            return
        is_relaid = bool(before.layout and after.layout and before.layout != after.layout)
        if is_relaid:
            yield Note(Aspect.LAYOUT, f"{before.layout} → {after.layout}")
        yield from self._in_type(before, after, is_relaid)
        yield from self._in_operation(before, after, is_relaid)
        if self._old_groups.get(was) != self._new_groups.get(now):
            if after.group:
                yield Note(Aspect.FUSED, f"into {after.group}")
            else:
                yield Note(Aspect.UNFUSED, f"from {before.group}")
        if self._is_rewired(before, after):
            yield Note(Aspect.INPUTS, "reads other tensors")
        if after.reuses != (None if before.reuses is None else self._partners.get(before.reuses)):
            owner = None if after.reuses is None else self._new[after.reuses].name
            yield Note(Aspect.MEMORY, "its own" if owner is None else f"reuses that of {owner}")

    def _in_type(self, before: Vertex, after: Vertex, is_relaid: bool) -> Iterator[Note]:
        if before.form == after.form:
            return
        dtypes = [", ".join(t.dtype for t in vertex.types) for vertex in (before, after)]
        if dtypes[0] != dtypes[1]:
            yield Note(Aspect.DTYPE, f"{dtypes[0]} → {dtypes[1]}")
        shapes = [[t.dims for t in vertex.types] for vertex in (before, after)]
        if shapes[0] != shapes[1] and not is_relaid:
            yield Note(Aspect.SHAPE, f"{_text(before.dims)} → {_text(after.dims)}")

    def _in_operation(self, before: Vertex, after: Vertex, is_relaid: bool) -> Iterator[Note]:
        if before.kind != after.kind:
            if (before.kind, after.kind) == ("operator", "kernel"):
                yield Note(Aspect.LOWERED, f"from {_short(before)}")
            else:
                yield Note(Aspect.REPLACED, _KINDS[before.kind])
            return
        if before.kind == "constant":
            if before.content != after.content and before.form == after.form and not is_relaid:
                yield Note(Aspect.VALUES, "differ")
            return
        if before.content != after.content and after.op not in self._renamed_kernels:
            yield Note(Aspect.CODE, "differs")
        elif before.op != after.op and before.content is None:
            yield Note(Aspect.REPLACED, _short(before))
        is_same_op = before.op == after.op
        for name in {**before.attrs, **after.attrs} if before.attrs != after.attrs else ():
            values = _text(before.attrs.get(name)), _text(after.attrs.get(name))
            is_comparable = is_same_op or (name in before.attrs and name in after.attrs)
            is_already_noted = is_relaid and name in _LAYOUT_ATTRIBUTES
            if values[0] != values[1] and is_comparable and not is_already_noted:
                change = " → ".join(value[:_LONGEST_VALUE] for value in values)
                yield Note(Aspect.ATTRIBUTE, change, name)

    def _is_rewired(self, before: Vertex, after: Vertex) -> bool:
        """Return whether a vertex reads other tensors than it did.

        An input that was added or removed is marked as such, and does not count against its
        consumer.
        """
        if len(before.inputs) != len(after.inputs):
            return before.kind == after.kind
        return any(
            was.vertex in self._partners
            and was.vertex not in self._roots
            and now.vertex in self._paired
            and (self._partners[was.vertex], was.port) != (now.vertex, now.port)
            and not self._are_equal_constants(was.vertex, now.vertex)
            for was, now in zip(before.inputs, after.inputs, strict=True)
        )

    def _are_equal_constants(self, was: int, now: int) -> bool:
        before, after = self._old[was], self._new[now]
        return before.kind == "constant" and (before.content, before.form) == (
            after.content,
            after.form,
        )


def _text(value: object) -> str:
    return f"[{', '.join(map(_text, value))}]" if isinstance(value, tuple) else str(value)

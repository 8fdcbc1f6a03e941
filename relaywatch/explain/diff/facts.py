"""Extracts the counts, layout changes and fusions of a graph diff."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from relaywatch.explain.diff.flow import Flow
from relaywatch.explain.diff.sentence import graph_sentence
from relaywatch.results import Changes, DiffNode, Fusion, GraphDiff, LayoutChange, State, Transform
from relaywatch.results.diffs import Aspect, differs_in


def changes_in(diff: GraphDiff, old: Flow, new: Flow) -> Changes:
    """Return what a graph diff amounts to. The summary is empty if the graphs are the same."""
    before, after = (Counter(n.state for n in s if n.computes) for s in (diff.before, diff.after))
    changes = Changes(
        summary="",
        level="graph",
        kept=after[State.KEPT],
        added=after[State.ADDED],
        removed=before[State.REMOVED],
        changed=after[State.CHANGED],
        layouts=_layouts(diff, new),
        transforms=tuple(_transforms(diff, old, new)),
        fusions=_fusions(diff, old, new),
        kernels_before=_kernel_count(old),
        kernels_after=_kernel_count(new),
    )
    return replace(changes, summary=graph_sentence(changes, diff, old, new))


def _kernel_count(flow: Flow) -> int:
    return len(flow.groups()) + sum(v.computes and v.call is None for v in flow.vertices.values())


def _relaid(diff: GraphDiff) -> Iterator[tuple[int, str, str]]:
    for index, node in enumerate(diff.after):
        was = None if node.partner is None else diff.before[node.partner].layout
        if was and node.layout and was != node.layout:
            yield index, was, node.layout


def _layouts(diff: GraphDiff, new: Flow) -> tuple[LayoutChange, ...]:
    tensors: dict[tuple[str, str, str], list[str]] = {}
    for index, before, after in _relaid(diff):
        if new[index].kind != "constant":
            tensors.setdefault((new[index].family, before, after), []).append(new[index].name)
    return tuple(LayoutChange(*key, tuple(names)) for key, names in tensors.items())


def _transforms(diff: GraphDiff, old: Flow, new: Flow) -> Iterator[Transform]:
    for index, node in enumerate(diff.after):
        if node.state is State.ADDED and new[index].is_transform:
            yield _transform("inserted", new, index)
    folded_into = set()
    for index, node in enumerate(diff.before):
        if node.state is State.REMOVED and old[index].is_transform:
            weights = set(_weights_in_place_of(index, diff, old)) if old[index].is_static else set()
            folded_into |= weights
            yield _transform("folded" if weights else "removed", old, index)
    for index, before, after in _relaid(diff):
        if new[index].kind == "constant" and index not in folded_into:
            # The pass transformed the weight itself, without inserting an operator.
            reader = new[new.consumers(index)[0]].name
            yield Transform("folded", "transpose", f"a weight of {reader}", before, after, True)


def _transform(action: str, flow: Flow, index: int) -> Transform:
    vertex = flow[index]
    source = next((flow[i].layout for i in flow.producers(index)), None)
    is_weight = vertex.is_static or bool(source and "O" in source and "I" in source)
    return Transform(action, vertex.family, vertex.name, source, vertex.layout, is_weight)


def _weights_in_place_of(index: int, diff: GraphDiff, old: Flow) -> Iterator[int]:
    """Yield the constants that replace a removed vertex, or a value computed from it."""
    pending, seen = [index], {index}
    while pending:
        source = pending.pop()
        for reader in old.consumers(source):
            partner = diff.before[reader].partner
            if partner is not None:
                yield from _constants_at(source, diff.before[reader], diff.after, partner)
            elif old[reader].is_static and reader not in seen:
                seen.add(reader)
                pending.append(reader)


def _constants_at(
    source: int, reader: DiffNode, after: Sequence[DiffNode], partner: int
) -> Iterator[int]:
    for was, now in zip(reader.inputs, after[partner].inputs, strict=False):
        if was == source and after[now].kind == "constant":
            yield now


def _fusions(diff: GraphDiff, old: Flow, new: Flow) -> tuple[Fusion, ...]:
    """Return the fused functions that the step formed, and those that it made into kernels."""
    found: Counter[tuple[str, tuple[str, ...]]] = Counter()
    for members in new.groups().values():
        nodes = [diff.after[member] for member in members]
        is_new = all(node.state is State.ADDED for node in nodes)
        if is_new or any(differs_in(node, Aspect.FUSED) for node in nodes):
            found[nodes[0].group or "", tuple(new[member].family for member in members)] += 1
    for members in old.groups().values():
        partner = diff.before[members[-1]].partner
        if partner is not None and differs_in(diff.after[partner], Aspect.MERGED):
            found[diff.after[partner].op, tuple(old[member].family for member in members)] += 1
    return tuple(Fusion(kernel, operators, calls) for (kernel, operators), calls in found.items())

"""Pairs the vertices before a step with those after it, by graph structure.

The most reliable criterion is used first. After each round, pairs are extended to their neighbours.
Every round visits each edge a bounded number of times.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable

from relaywatch.explain.diff.flow import TRANSFORMS, Flow, Vertex
from relaywatch.explain.diff.sequences import common_runs

_Key = Callable[[Flow, int], Hashable]
_CONVERSIONS = frozenset((*TRANSFORMS, "cast"))
_MOST_HOPS = 4  # through transforms and casts


def pair_up(old: Flow, new: Flow) -> dict[int, int]:
    """Return a one-to-one map from vertices of `old` to vertices of `new`."""
    return _Pairing(old, new).run()


def _is_conversion(vertex: Vertex) -> bool:
    """Return whether a vertex is a transpose, layout transform or cast.

    Layout and precision passes insert these between operators that they otherwise keep.
    """
    return vertex.family in _CONVERSIONS and len(vertex.inputs) == 1


class _Pairing:
    def __init__(self, old: Flow, new: Flow) -> None:
        self._old, self._new = old, new
        self._forward: dict[int, int] = {}
        self._backward: dict[int, int] = {}
        self._near: deque[tuple[int, int]] = deque()
        self._far: deque[tuple[int, int]] = deque()
        self._numbers: dict[Hashable, int] = {}
        # A kernel that was only renamed keeps its old family.
        names = {v.family for v in new.vertices.values()}
        kernels = [v for v in old.vertices.values() if v.kind == "kernel" and v.content]
        self._families = {v.content: v.family for v in kernels if v.family not in names}

    def run(self) -> dict[int, int]:
        self._pair_ends()
        exact = {flow: self._ancestries(flow) for flow in (self._old, self._new)}
        self._pair_by(lambda flow, i: exact[flow][i], *self._unpaired(), only_unique=True)
        if len(self._forward) == len(self._old.vertices):
            return self._forward
        self._spread()
        self._pair_in_order()
        self._spread()
        self._pair_by(lambda flow, i: exact[flow][i], *self._unpaired())
        self._spread()
        self._pair_lowered()
        return self._forward

    def _pair(self, was: int, now: int) -> None:
        if was not in self._forward and now not in self._backward:
            self._forward[was], self._backward[now] = now, was
            self._near.append((was, now))
            self._far.append((was, now))

    def _unpaired(self) -> tuple[Iterable[int], Iterable[int]]:
        return self._old.vertices, self._new.vertices

    def _pair_by(
        self, key: _Key, olds: Iterable[int], news: Iterable[int], *, only_unique: bool = False
    ) -> None:
        """Pair unpaired vertices that have equal keys, in order. A key of None pairs nothing."""
        classes: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for was in olds:
            if was not in self._forward:
                classes[key(self._old, was)][0].append(was)
        for now in news if classes else ():
            if now not in self._backward:
                classes[key(self._new, now)][1].append(now)
        classes.pop(None, None)
        for before, after in classes.values():
            if not only_unique or len(before) == len(after) == 1:
                for was, now in zip(before, after, strict=False):
                    self._pair(was, now)

    def _pair_ends(self) -> None:
        """Pair parameters and outputs by position, or by name if their number changed."""
        ends: dict[tuple[str, str], tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for side, flow in enumerate((self._old, self._new)):
            for index, vertex in flow.vertices.items():
                if vertex.kind in ("parameter", "output"):
                    ends[vertex.function, vertex.kind][side].append(index)
        for before, after in ends.values():
            if len(before) == len(after):
                self._pair_by(lambda flow, i: True, before, after)
            self._pair_by(lambda flow, i: flow[i].name, before, after, only_unique=True)

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def _ancestries(self, flow: Flow) -> dict[int, int]:
        """Number the vertices so that equal computations on equal inputs get equal numbers."""
        numbers: dict[int, int] = {}
        for index, vertex in flow.vertices.items():
            if vertex.kind == "parameter":
                was = index if flow is self._old else self._backward.get(index, -1 - index)
                numbers[index] = self._number(("parameter", was))
            else:
                inputs = tuple((numbers[source], port) for source, port in vertex.inputs)
                numbers[index] = self._number((self._exact(flow, index), inputs))
        return numbers

    def _family(self, flow: Flow, index: int) -> Hashable:
        vertex = flow[index]
        if vertex.kind in ("parameter", "constant"):
            return "given"
        return self._families.get(vertex.content, vertex.family)

    def _exact(self, flow: Flow, index: int) -> Hashable:
        vertex = flow[index]
        return vertex.content or vertex.op, vertex.form, repr(vertex.attrs)

    def _loose(self, flow: Flow, index: int) -> Hashable:
        """Return a key of family and size. A conversion's key has its exact type instead."""
        vertex = flow[index]
        return self._family(flow, index), vertex.form if _is_conversion(vertex) else vertex.size

    def _spread(self) -> None:
        """Extend pairs to direct neighbours first, and then to neighbours behind conversions."""
        old, new = self._old, self._new
        most = min(len(old.vertices), len(new.vertices))
        while (self._near or self._far) and len(self._forward) < most:
            if self._near:
                was, now = self._near.popleft()
                self._pair_inputs(old.producers(was), new.producers(now))
                self._pair_alike(old.consumers(was), new.consumers(now))
            else:
                was, now = self._far.popleft()
                self._pair_inputs(_far_producers(old, was), _far_producers(new, now))
                self._pair_alike(_far_consumers(old, was), _far_consumers(new, now))

    def _pair_inputs(self, olds: list[int], news: list[int]) -> None:
        for was, now in zip(olds, news, strict=False):
            if was not in self._forward and now not in self._backward:
                key = self._loose if _is_conversion(self._old[was]) else self._family
                if key(self._old, was) == key(self._new, now):
                    self._pair(was, now)

    def _pair_alike(self, olds: list[int], news: list[int]) -> None:
        olds = [was for was in olds if was not in self._forward]
        news = [now for now in news if now not in self._backward]
        if olds and news:
            self._pair_by(self._exact, olds, news)
            self._pair_by(self._loose, olds, news)
            self._pair_by(self._family_unless_conversion, olds, news, only_unique=True)

    def _family_unless_conversion(self, flow: Flow, index: int) -> Hashable:
        return None if _is_conversion(flow[index]) else self._family(flow, index)

    def _pair_in_order(self) -> None:
        """Pair operators whose neighbours all changed, by their order between existing pairs."""
        olds, news = (
            [i for i, v in flow.vertices.items() if v.computes and not _is_conversion(v)]
            for flow in (self._old, self._new)
        )
        if all(i in self._forward for i in olds) or all(i in self._backward for i in news):
            return
        before = [self._forward.get(i, self._loose(self._old, i)) for i in olds]
        after = [i if i in self._backward else self._loose(self._new, i) for i in news]
        for block in common_runs(before, after):
            for offset in range(block.size):
                self._pair(olds[block.a + offset], news[block.b + offset])

    def _pair_lowered(self) -> None:
        """Pair a kernel of any name with the operator or kernel whose inputs and type it has."""

        def pair_in_place(was: int, now: int) -> None:
            before, after = self._old[was], self._new[now]
            is_same_place = [self._forward.get(i) for i in self._old.producers(was)] == (
                self._new.producers(now)
            )
            is_lowered = "kernel" in (before.kind, after.kind) and after.computes
            if is_same_place and is_lowered and before.form == after.form:
                self._pair(was, now)
                self._spread()

        readers: dict[int, list[int]] = defaultdict(list)
        for now, vertex in self._new.vertices.items():
            if now not in self._backward and vertex.inputs:
                readers[vertex.inputs[0].vertex].append(now)
        for was, vertex in self._old.vertices.items():
            if was not in self._forward and vertex.computes and vertex.inputs:
                source = self._forward.get(vertex.inputs[0].vertex, -1)
                for now in readers[source][:_MOST_HOPS]:
                    pair_in_place(was, now)


def _far_producers(flow: Flow, index: int) -> list[int]:
    found = flow.producers(index)
    for _ in range(_MOST_HOPS):
        if not any(_is_conversion(flow[source]) for source in found):
            break
        found = [flow[i].inputs[0].vertex if _is_conversion(flow[i]) else i for i in found]
    return found


def _far_consumers(flow: Flow, index: int) -> list[int]:
    found = flow.consumers(index)
    for _ in range(_MOST_HOPS):
        if not any(_is_conversion(flow[reader]) for reader in found):
            break
        found = [j for i in found for j in (flow.consumers(i) if _is_conversion(flow[i]) else [i])]
    return list(dict.fromkeys(found))

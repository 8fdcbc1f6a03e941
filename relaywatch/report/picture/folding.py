"""Chooses which nodes of a large diff to draw, and folds the rest into boxes.

One example of each kind of change is drawn, with its neighbours.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from relaywatch.data.graph import plain_op_name
from relaywatch.results import DiffNode, GraphDiff, State
from relaywatch.results.diffs import Aspect, differs_in, notes_of

BEFORE, AFTER = 0, 1
_MOST_OPERATORS = 28  # on one side
_MOST_WITH_WEIGHTS = 10  # with more operators than this, weights that were kept are clutter
_MOST_OF_A_GROUP = 16
_MOST_NEIGHBOURS = 6
Place = tuple[int, int]  # a side, and an index into it


@dataclass
class SideView:
    """What is drawn of the graph on one side of a step."""

    nodes: tuple[DiffNode, ...]
    shown: list[int] = field(default_factory=list)
    folds: list[list[int]] = field(default_factory=list)  # runs of operators drawn as one box
    repeats: dict[int, int] = field(default_factory=dict)  # similar changes, by their example


def fold(diff: GraphDiff, *, full: bool = False) -> tuple[SideView, SideView]:
    """Return the views before and after. With `full`, or for a small graph, nothing is folded."""
    views = SideView(diff.before), SideView(diff.after)
    size = max(sum(node.computes for node in view.nodes) for view in views)
    choice = _Choice(views)
    if full or size <= _MOST_OPERATORS:
        choice.take_all()
    else:
        choice.take_examples()
    for side, view in enumerate(views):
        _split(view, choice.taken[side])
    choice.take_ends(with_weights=full or size <= _MOST_WITH_WEIGHTS)
    for side, view in enumerate(views):
        view.shown = sorted(choice.taken[side])
    return views


def _split(view: SideView, taken: set[int]) -> None:
    """Fold each run of operators that were not chosen.

    Runs follow the order of execution, so the folded graph has no cycle.
    """
    runs: list[list[int]] = [[]]
    for index, node in enumerate(view.nodes):
        if node.computes and index in taken:
            runs.append([])
        elif node.computes:
            runs[-1].append(index)
    view.folds = [run for run in runs if len(run) > 1]
    taken.update(run[0] for run in runs if len(run) == 1)


class _Choice:
    """Collects the nodes to draw on each side, in `taken`."""

    def __init__(self, views: tuple[SideView, SideView]) -> None:
        self._views = views
        self.taken: tuple[set[int], set[int]] = set(), set()
        self._readers: dict[Place, list[int]] = {}
        self._members: dict[tuple[int, int], list[int]] = {}
        for (side, index), node in self._all():
            for source in node.inputs:
                self._readers.setdefault((side, source), []).append(index)
            if node.call is not None:
                self._members.setdefault((side, node.call), []).append(index)

    def _all(self) -> Iterator[tuple[Place, DiffNode]]:
        for side, view in enumerate(self._views):
            yield from (((side, index), node) for index, node in enumerate(view.nodes))

    def _node(self, place: Place) -> DiffNode:
        return self._views[place[0]].nodes[place[1]]

    def take_all(self) -> None:
        for (side, index), node in self._all():
            if node.computes:
                self.taken[side].add(index)

    def take_examples(self) -> None:
        kinds: dict[Hashable, list[Place]] = {}
        for place, node in self._all():
            if node.is_first_wrong:
                self._take_around(place, hops=2)
            if (kind := self._kind_of_change(place, node)) is not None:
                kinds.setdefault(kind, []).append(place)
        for places in sorted(kinds.values(), key=len, reverse=True):
            side, index = next((p for p in places if p[1] in self.taken[p[0]]), places[0])
            if max(map(len, self.taken)) < _MOST_OPERATORS - _MOST_NEIGHBOURS:
                # An operator that moved to another layout or group is clear without neighbours.
                self._take_around(
                    (side, index), hops=int(not self._needs_no_context((side, index)))
                )
            self._views[side].repeats[index] = len(places)

    def _needs_no_context(self, place: Place) -> bool:
        node = self._node(place)
        is_changed = node.computes and node.state is State.CHANGED
        return is_changed and not differs_in(node, Aspect.INPUTS)

    def _kind_of_change(self, place: Place, node: DiffNode) -> Hashable:
        """Return a key shared by changes that differ only in size, or None to skip the node."""
        side, index = place
        if node.state is State.KEPT or (side == BEFORE and node.state is not State.REMOVED):
            return None
        if not node.computes:
            readers = [self._node((side, i)) for i in self._readers.get(place, ())]
            if readers and readers[0].state is not State.KEPT:
                return None  # it is drawn with its reader
            return (
                node.kind,
                node.state,
                _note_subjects(node),
                (readers and _family(readers[0])) or None,
            )
        if node.call is not None and differs_in(node, Aspect.FUSED):
            members = self._members[side, node.call]
            families = tuple(_family(self._node((side, member))) for member in members)
            return families if index == members[-1] else None
        is_given = all(not self._node((side, source)).computes for source in node.inputs)
        return _family(node), node.state, _note_subjects(node), node.layout, is_given

    def _take_around(self, place: Place, hops: int) -> None:
        self._take(place)
        side, node = place[0], self._node(place)
        for near in (node.inputs, self._readers.get(place, [])) if hops else ():
            for index in near[:_MOST_NEIGHBOURS]:
                if self._node((side, index)).computes:
                    self._take_around((side, index), hops - 1)

    def _take(self, place: Place) -> None:
        """Choose an operator, its partner, and the rest of its fused function if that is small."""
        (side, index), node = place, self._node(place)
        if index in self.taken[side] or not node.computes:
            return
        self.taken[side].add(index)
        if node.partner is not None:
            self._take((1 - side, node.partner))
        members = [] if node.call is None else self._members[side, node.call]
        for member in members if len(members) <= _MOST_OF_A_GROUP else ():
            self._take((side, member))

    def take_ends(self, *, with_weights: bool) -> None:
        """Choose the parameters, constants and outputs to draw."""
        for place, node in self._all():
            side, index = place
            if not node.computes and (with_weights or self._is_worth_drawing(place, node)):
                self.taken[side].add(index)
                if node.partner is not None:
                    self.taken[1 - side].add(node.partner)

    def _is_worth_drawing(self, place: Place, node: DiffNode) -> bool:
        side, index = place
        if node.kind == "output" or (index == 0 and node.kind == "parameter"):
            return True
        view, readers = self._views[side], self._readers.get(place, [])
        drawn = [view.nodes[reader] for reader in readers if reader in self.taken[side]]
        if node.state is not State.KEPT:
            is_unread = all(not view.nodes[reader].computes for reader in readers)
            return bool(drawn) or (is_unread and (not view.folds or index in view.repeats))
        # Without it, an operator on a weight would seem to have no input.
        return any(reader.inputs[0] == index for reader in drawn if reader.computes)


def _family(node: DiffNode) -> str:
    return "_".join(map(plain_op_name, node.op.split("_")))


def _note_subjects(node: DiffNode) -> tuple[str, ...]:
    return tuple(note.subject for note in notes_of(node))

"""The first tensor that a step gets wrong.

A tensor with no equal in the earlier run is not thereby wrong: a pass may compute new intermediate
values. It is wrong if it has a counterpart there and differs from it. The outputs are counterparts,
and so are like operators in like places; so, in turn, are their inputs.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from relaywatch.data.graph import Event, Site
from relaywatch.data.tensors import Array, Tensor
from relaywatch.explain.alignment import align
from relaywatch.explain.matching import Flow, Match, Matcher, Trace
from relaywatch.judge.distance import Distance

_LAYOUT_OPS = ("transpose", "layout_transform", "reshape")


@dataclass(frozen=True)
class Divergence:
    """`want` is in the layout of `got`, unless their sizes differ."""

    site: Site
    got: Array
    want: Array
    cause: str | None = None


def first_wrong(
    before: Sequence[Event],
    after: Sequence[Event],
    wrong_outputs: Sequence[tuple[Tensor, Tensor]],
    tolerance: Distance,
) -> Divergence | None:
    """`wrong_outputs` pairs each right output with the wrong one."""
    old, new = Trace(before), Trace(after)
    outputs = [(old.flow_of(want), new.flow_of(got)) for want, got in wrong_outputs]
    search = _Search(Matcher(old, tolerance), Matcher(new, tolerance))
    pairs = search.descend([*outputs, *search.like_operators(outputs)])
    computed = [(want, got) for want, got in pairs if got.event is not None]
    if not computed:
        return None
    want, got = min(computed, key=lambda pair: pair[1].position)
    return search.explain(want, got)


class _Search:
    def __init__(self, in_old: Matcher, in_new: Matcher) -> None:
        self._in_old, self._in_new = in_old, in_new

    def like_operators(self, outputs: list[tuple[Flow, Flow]]) -> Iterator[tuple[Flow, Flow]]:
        """Pairs by order, among the unmatched tensors that the wrong outputs come from."""
        lost = _by_kind(_unmatched_ancestry([want for want, _ in outputs], self._in_new))
        gained = _by_kind(_unmatched_ancestry([got for _, got in outputs], self._in_old))
        for kind, flows in gained.items():
            if len(lost.get(kind, ())) == len(flows) and kind[0] not in _LAYOUT_OPS:
                pairs = zip(lost[kind], flows, strict=True)
                yield from (pair for pair in pairs if self._same_weights(*pair))

    def _same_weights(self, want: Flow, got: Flow) -> bool:
        """If not, a pass may have folded something into them, and the results rightly differ."""
        return len(want.sources) == len(got.sources) and all(
            self._in_old.match(new.tensor) is not None
            for old, new in zip(want.sources, got.sources, strict=True)
            if old.event is None or new.event is None
        )

    def descend(self, pending: list[tuple[Flow, Flow]]) -> list[tuple[Flow, Flow]]:
        pairs: dict[tuple[Flow, Flow], None] = {}
        while pending:
            want, got = pair = pending.pop()
            if pair not in pairs:
                pairs[pair] = None
                pending += [
                    (old, new)
                    for old, new in self._earlier(want, got)
                    if old.tensor.size == new.tensor.size and self._is_astray(old, new)
                ]
        return list(pairs)

    def _earlier(self, want: Flow, got: Flow) -> list[tuple[Flow, Flow]]:
        if want.op == got.op and len(want.sources) == len(got.sources):
            pairs = list(zip(want.sources, got.sources, strict=True))
            matched = sum(self._in_old.match(new.tensor) is not None for _, new in pairs)
            return pairs if self._same_weights(want, got) or matched == len(pairs) - 1 else []
        if got.op in _LAYOUT_OPS and got.sources:
            return [(want, got.sources[0])]
        return [(want.sources[0], got)] if want.op in _LAYOUT_OPS and want.sources else []

    def _is_astray(self, want: Flow, got: Flow) -> bool:
        """Right values in the wrong order are wrong, unless the order is a new layout."""
        match = self._in_old.match(got.tensor)
        if match is None:
            return True
        is_shuffled = match.alignment is not None and want.tensor.shape == got.tensor.shape
        return is_shuffled and _layout_of(want) == _layout_of(got)

    def explain(self, want: Flow, got: Flow) -> Divergence:
        assert got.event is not None
        right, wrong = want.tensor.array, got.tensor.array
        is_relaid = right.shape != wrong.shape or _layout_of(want) != _layout_of(got)
        if right.size == wrong.size and is_relaid:
            aligned = align(right, wrong).apply(right, wrong.shape)
            if not self._in_old.agree(wrong, aligned):
                right = aligned
        return Divergence(got.event.site, wrong, right, self._cause(want, got))

    def _cause(self, want: Flow, got: Flow) -> str | None:
        matches = [self._in_old.match(source.tensor) for source in got.sources]
        if any(match and match.flow is want for match in matches):
            return "this operator is new, and its input was already the right result"
        if want.op != got.op or len(want.sources) != len(got.sources):
            was = want.event and want.event.site.expression
            return was and f"it takes the place of {was}"
        for index, (old, new) in enumerate(zip(want.sources, got.sources, strict=True)):
            operand = "its input" if len(matches) == 1 else f"its input {index}"
            if cause := self._input_change(operand, old, new, matches[index]):
                return cause
        return "its inputs are right, so the operator itself computes something else"

    def _input_change(self, operand: str, old: Flow, new: Flow, match: Match | None) -> str | None:
        if match is None:
            kind = "a constant or an argument" if new.event is None else "computed another way"
            return f"{operand} has other values: it is {kind}"
        if match.flow.tensor != old.tensor and new.event is not None:
            own = self._in_new.match(old.tensor)
            if own is None or own.flow.tensor != new.tensor:
                return f"{operand} now holds the result of {new.event.site.expression}"
        if match.alignment is None:
            return None
        was, now = _layout_of(old), _layout_of(new)
        if was and now and was != now:
            return f"{operand} went {was} → {now}, and was not converted back"
        shapes = [list(flow.tensor.shape) for flow in (old, new)]
        return f"{operand} has its axes in another order ({shapes[0]} → {shapes[1]})"


def _unmatched_ancestry(roots: list[Flow], other_run: Matcher) -> list[Flow]:
    seen, pending = set(roots), list(roots)
    while pending:
        for source in pending.pop().sources:
            if source not in seen and other_run.match(source.tensor) is None:
                seen.add(source)
                pending.append(source)
    return sorted(seen, key=lambda flow: flow.position)


def _by_kind(flows: list[Flow]) -> dict[tuple[str, int], list[Flow]]:
    groups = defaultdict(list)
    for flow in flows:
        if flow.op is not None:
            groups[flow.op, flow.tensor.size].append(flow)
    return groups


def _layout_of(flow: Flow) -> str | None:
    """That of the nearest operator upstream that declares one."""
    while flow.event is not None:
        if flow.event.site.layout is not None:
            return flow.event.site.layout
        same_rank = [s for s in flow.sources if len(s.tensor.shape) == len(flow.tensor.shape)]
        if not same_rank:
            break
        flow = same_rank[0]
    return None

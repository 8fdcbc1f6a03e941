"""Finds the first tensor that a step gets wrong, from traces of the runs before and after it.

A tensor with no equal in the earlier run need not be wrong, since a pass may compute new
intermediate values. It is wrong if it has a counterpart there and differs from it. The two runs'
outputs are counterparts. So are operators of the same kind in the same place, and then their
inputs.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from relaywatch.data.calls import is_runtime_function
from relaywatch.data.graph import Event, Site
from relaywatch.data.tensors import Array, Tensor
from relaywatch.explain.localize.alignment import Alignment, align
from relaywatch.explain.localize.matching import Matcher, Trace, TracedTensor
from relaywatch.judge.distance import Distance, classes

_LAYOUT_OPS = ("transpose", "layout_transform", "reshape")
_NEW_NON_FINITE = "this tensor is new, and is the first to hold a NaN or an infinity"


@dataclass(frozen=True)
class Divergence:
    """A wrong tensor, its expected value, and the call that computed it.

    `want` is in the layout of `got`, unless their sizes differ.
    """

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
    """Return the earliest wrong tensor that the wrong outputs depend on, or None.

    `wrong_outputs` pairs each expected output with the wrong one.
    """
    old, new = Trace(before), Trace(after)
    outputs = [(old.find(want), new.find(got)) for want, got in wrong_outputs]
    search = _Search(Matcher(old, tolerance), Matcher(new, tolerance))
    pairs = search.descend([*outputs, *search.pair_operators_of_one_kind(outputs)])
    computed = [(want, got) for want, got in pairs if got.event is not None]
    earliest = min(computed, key=lambda pair: pair[1].position, default=None)
    non_finite = search.first_non_finite(outputs)
    if (
        non_finite
        and non_finite.event
        and (earliest is None or non_finite.position < earliest[1].position)
    ):
        got = non_finite.tensor.array
        finite = np.where(classes(got) == 0, got, np.zeros_like(got))
        return Divergence(non_finite.event.site, got, finite, _NEW_NON_FINITE)
    return earliest and search.explain(*earliest)


def explain_pair(
    in_old: Matcher, in_new: Matcher, want: TracedTensor, got: TracedTensor
) -> Divergence:
    """Return the divergence of a tensor that is known to have been meant to equal another."""
    return _Search(in_old, in_new).explain(want, got)


class _Search:
    """Walks back from the wrong outputs. Each pair is an earlier tensor and a later one."""

    def __init__(self, in_old: Matcher, in_new: Matcher) -> None:
        self._in_old, self._in_new = in_old, in_new

    def pair_operators_of_one_kind(
        self, outputs: list[tuple[TracedTensor, TracedTensor]]
    ) -> Iterator[tuple[TracedTensor, TracedTensor]]:
        """Pair operators of one kind in order, among the wrong outputs' unmatched ancestors."""
        lost = _by_kind(_unmatched_ancestry([want for want, _ in outputs], self._in_new))
        gained = _by_kind(_unmatched_ancestry([got for _, got in outputs], self._in_old))
        for kind, tensors in gained.items():
            if len(lost.get(kind, ())) == len(tensors) and kind[0] not in _LAYOUT_OPS:
                pairs = zip(lost[kind], tensors, strict=True)
                yield from (pair for pair in pairs if self._same_weights(*pair))
        unfused = [traced for tensors in lost.values() for traced in tensors]
        for traced in (traced for tensors in gained.values() for traced in tensors):
            if "fused" in (traced.op or "") and (want := self._unfused(traced, unfused)):
                yield want, traced

    def _unfused(self, kernel: TracedTensor, lost: list[TracedTensor]) -> TracedTensor | None:
        """Return the last of the operators that a fused kernel replaces, going by its name.

        Returns None unless all the kernel's inputs are right.
        """
        matches = [self._in_old.match(source.tensor) for source in kernel.sources]
        if not all(matches):
            return None
        reached = {match.traced.tensor for match in matches if match}
        name, last = (kernel.op or "").partition("fused")[2], None
        for traced in sorted(lost, key=lambda traced: traced.position):
            is_fed = all(s.tensor in reached or s.event is None for s in traced.sources)
            if (
                is_fed
                and any(s.tensor in reached for s in traced.sources)
                and (traced.op or "?") in name
            ):
                name, last = name.replace(traced.op or "", "", 1), traced
                reached.add(traced.tensor)
        return last if last and last.tensor.size == kernel.tensor.size else None

    def _same_weights(self, want: TracedTensor, got: TracedTensor) -> bool:
        """Return whether two calls read the same constants and arguments.

        If not, a pass may have folded something into them, and the results may rightly differ.
        """
        return len(want.sources) == len(got.sources) and all(
            self._in_old.match(new.tensor) is not None
            for old, new in zip(want.sources, got.sources, strict=True)
            if old.event is None or new.event is None
        )

    def descend(
        self, pending: list[tuple[TracedTensor, TracedTensor]]
    ) -> list[tuple[TracedTensor, TracedTensor]]:
        """Return these pairs, and the wrong pairs among their inputs, recursively."""
        pairs: dict[tuple[TracedTensor, TracedTensor], None] = {}
        while pending:
            want, got = pair = pending.pop()
            if pair not in pairs:
                pairs[pair] = None
                pending += [
                    (old, new)
                    for old, new in self._earlier(want, got)
                    if old.tensor.size == new.tensor.size and self._is_wrong(old, new)
                ]
        return list(pairs)

    def _earlier(
        self, want: TracedTensor, got: TracedTensor
    ) -> list[tuple[TracedTensor, TracedTensor]]:
        if want.op == got.op and len(want.sources) == len(got.sources):
            pairs = list(zip(want.sources, got.sources, strict=True))
            differing = sum(self._lined_up(old, new) is None for old, new in pairs)
            return pairs if differing <= 1 or self._same_weights(want, got) else []
        if got.op in _LAYOUT_OPS and got.sources:
            return [(want, got.sources[0])]
        return [(want.sources[0], got)] if want.op in _LAYOUT_OPS and want.sources else []

    def _is_wrong(self, want: TracedTensor, got: TracedTensor) -> bool:
        """Return whether `got` has no equal in the earlier run, or has one in another order.

        Another order is allowed if the tensor has a new layout.
        """
        match = self._in_old.match(got.tensor)
        if match is None:
            return True
        is_shuffled = match.alignment is not None and want.tensor.shape == got.tensor.shape
        return is_shuffled and _layout_of(want) == _layout_of(got)

    def explain(self, want: TracedTensor, got: TracedTensor) -> Divergence:
        assert got.event is not None
        right, wrong = want.tensor.array, got.tensor.array
        is_relaid = right.shape != wrong.shape or _layout_of(want) != _layout_of(got)
        if right.size == wrong.size and is_relaid:
            aligned = align(right, wrong).apply(right, wrong.shape)
            if not self._in_old.agree(wrong, aligned):
                right = aligned
        return Divergence(got.event.site, wrong, right, self._cause(want, got))

    def _cause(self, want: TracedTensor, got: TracedTensor) -> str | None:
        matches = [self._in_old.match(source.tensor) for source in got.sources]
        if any(match and match.traced is want for match in matches):
            return "this operator is new, and its input was already the right result"
        if want.op != got.op or len(want.sources) != len(got.sources):
            return f"it takes the place of {want.event.site.expression}" if want.event else None
        changes = list(map(self._input_change, want.sources, got.sources))
        changed = [index for index, change in enumerate(changes) if change]
        if len(changed) == 1:
            return f"its input{f' {changed[0]}' if len(changes) > 1 else ''} {changes[changed[0]]}"
        if changed:  # one change may be meant to make up for another, so neither is pointed at
            listed = " and ".join(map(str, changed))
            return f"its inputs {listed} changed together, and no longer give the same result"
        if is_runtime_function(got.event.site.op if got.event else ""):
            return "its tensors are right, so an earlier call left wrong state, or a scalar differs"
        return "its inputs are right, so the operator itself computes something else"

    def _lined_up(self, old: TracedTensor, new: TracedTensor) -> Alignment | None:
        """Return the alignment under which two tensors are equal, or None if there is none."""
        if old.tensor.size != new.tensor.size:
            return None
        alignment = align(old.tensor.array, new.tensor.array)
        aligned = alignment.apply(old.tensor.array, new.tensor.shape)
        return alignment if self._in_old.agree(new.tensor.array, aligned) else None

    def _input_change(self, old: TracedTensor, new: TracedTensor) -> str | None:
        alignment = self._lined_up(old, new)
        if alignment is None:
            now, was = _origin(new), _origin(old)
            return "has other values" if now == was else f"is now {now}, and was {was}"
        if alignment.keeps_order:
            return None
        layouts = _layout_of(old), _layout_of(new)
        if all(layouts) and layouts[0] != layouts[1]:
            return f"went {layouts[0]} → {layouts[1]}, and was not converted back"
        return f"has the right values with its axes in the order {list(alignment.source_axes)}"

    def first_non_finite(
        self, outputs: list[tuple[TracedTensor, TracedTensor]]
    ) -> TracedTensor | None:
        """Return the first tensor to hold a NaN or an infinity that the outputs gained."""
        non_finite = [got for want, got in outputs if _non_finite(got) > _non_finite(want)]
        ancestry = _unmatched_ancestry(non_finite, self._in_old)
        return next((traced for traced in ancestry if traced.event and _non_finite(traced)), None)


def _non_finite(traced: TracedTensor) -> int:
    return int(np.count_nonzero(classes(traced.tensor.array)))


def _origin(traced: TracedTensor) -> str:
    if traced.event is None:
        return "a constant or an argument"
    return f"the result of {traced.event.site.expression}"


def _unmatched_ancestry(roots: list[TracedTensor], other_run: Matcher) -> list[TracedTensor]:
    seen, pending = set(roots), list(roots)
    while pending:
        for source in pending.pop().sources:
            if source not in seen and other_run.match(source.tensor) is None:
                seen.add(source)
                pending.append(source)
    return sorted(seen, key=lambda traced: traced.position)


def _by_kind(tensors: list[TracedTensor]) -> dict[tuple[str, int], list[TracedTensor]]:
    groups = defaultdict(list)
    for traced in tensors:
        if traced.op is not None:
            groups[traced.op, traced.tensor.size].append(traced)
    return groups


def _layout_of(traced: TracedTensor) -> str | None:
    """Return the layout of the nearest operator upstream that declares one."""
    while traced.event is not None:
        if traced.event.site.layout is not None:
            return traced.event.site.layout
        same_rank = [s for s in traced.sources if len(s.tensor.shape) == len(traced.tensor.shape)]
        if not same_rank:
            break
        traced = same_rank[0]
    return None

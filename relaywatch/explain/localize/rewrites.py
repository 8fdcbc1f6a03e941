"""Finds which of a graph pass's rewrites is wrong, and counts those that are right.

A rewrite after a wrong one gets wrong inputs, so its results say nothing. The step is therefore
run again with one tensor replaced by one from before it. If later tensors are then right, that
tensor ends a wrong rewrite.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from relaywatch.data.execution import Corrections
from relaywatch.data.graph import Event, Site
from relaywatch.data.tensors import Tensor
from relaywatch.explain.localize.alignment import align
from relaywatch.explain.localize.first_wrong import Divergence, explain_pair
from relaywatch.explain.localize.matching import Matcher, Trace, TracedTensor
from relaywatch.judge.distance import Distance, classes
from relaywatch.results import WrongRewrite

_MOST_TRIED = 4  # on each side, of the earliest tensors that have no equal
_MOST_COMPARED = 8
_Fixes = Mapping[int, tuple[TracedTensor, Tensor]]  # by event: an earlier tensor, laid out to fit


@dataclass
class RewriteSearch:
    """`rerun` gives the events after the step with corrections, and whether it is then right.

    `attributes` are those of each operator by the name of its result, before and after the step.
    """

    before: Sequence[Event]
    rerun: Callable[[Corrections], tuple[Sequence[Event], bool]]
    attributes: tuple[Mapping[str, Hashable], Mapping[str, Hashable]]
    tolerance: Distance
    runs_left: int

    def find(self, known: Divergence | None) -> tuple[WrongRewrite, Divergence] | None:
        """Return the first wrong rewrite and tensor, or None unless a rerun confirms one.

        `known` is the first wrong tensor, as far as it is found without running anything.
        """
        start = run = _Run(self, {})
        while not run.is_right and (better := self._improved(run)):
            run = better
        if not run.fixes:
            return None
        # Otherwise the first may be half of a rewrite that goes on past an operator that is kept.
        is_sure = known is not None and known.site == start.events[min(run.fixes)].site
        if not (run.is_right or is_sure):
            return None
        for number in [] if is_sure else sorted(run.fixes)[:-1]:
            fewer = _Run(self, {at: fix for at, fix in run.fixes.items() if at != number})
            run = fewer if fewer.is_right else run
        first = min(run.fixes)
        want, got = run.fixes[first][0], start.result_of(first)
        old = _with_sources(want, lambda each: start.in_new.match(each.tensor) is None)
        new = _with_sources(got, lambda each: self.in_old.match(each.tensor) is None)
        is_kept = start.in_new.match(want.tensor) is not None
        right = len(run.rewritten - run.fixes.keys()) if run.is_right else None
        rewrite = WrongRewrite(() if is_kept else old, new, len(run.fixes), right)
        if known is not None and self._stands(known, start, first, new[:-1]):
            return rewrite, known
        return rewrite, explain_pair(self.in_old, start.in_new, want, got)

    def _stands(self, known: Divergence, start: _Run, end: int, inner: Sequence[str]) -> bool:
        """Whether `known` is still the first wrong tensor, given the rewrite that ends at `end`.

        One inside the rewrite may be meant to differ. Putting it right then mends nothing.
        """
        number = [event.site for event in start.events].index(known.site)
        if number >= end or _binding(known.site) not in inner or classes(known.got).any():
            return number <= end
        values = [np.sort(a, axis=None) for a in (known.got, start.result_of(end).tensor.array)]
        if known.want.shape != known.got.shape or np.array_equal(values[0], values[1]):
            return True  # the rest of the rewrite only moves its elements
        return self.rerun(((number, (Tensor.of(known.want.astype(known.got.dtype)),)),))[1]

    @cached_property
    def old(self) -> Trace:
        """The tensors before the step."""
        return Trace(self.before)

    @cached_property
    def in_old(self) -> Matcher:
        """Looks a tensor up among those."""
        return Matcher(self.old, self.tolerance)

    def _improved(self, run: _Run) -> _Run | None:
        """The run with one more correction, which makes the outputs or some later tensor right.

        Layers repeat, so a wrong correction may make a tensor right by chance. The first is
        therefore taken only if none of a few others is enough by itself.
        """
        found = None
        for count, (number, want, got) in enumerate(run.candidates()):
            if self.runs_left <= 0 or (found and (run.fixes or count >= _MOST_COMPARED)):
                break
            self.runs_left -= 1
            array = want.tensor.array
            if array.shape != got.tensor.shape:
                array = align(array, got.tensor.array).apply(array, got.tensor.shape)
            with np.errstate(all="ignore"):
                fix = want, Tensor.of(array.astype(got.tensor.array.dtype))
            tried = _Run(self, {**run.fixes, number: fix})
            if tried.is_right:
                return tried
            found = found or (tried if tried.right - run.right - {number} else None)
        return found


class _Run:
    """One run after the step, with corrections. Events are known by their numbers."""

    def __init__(self, search: RewriteSearch, fixes: _Fixes) -> None:
        self.fixes, self._search = fixes, search
        corrections = tuple((number, (tensor,)) for number, (_, tensor) in fixes.items())
        self.events, self.is_right = search.rerun(corrections)
        self._trace = Trace(self.events)
        self._numbers = {id(event): number for number, event in enumerate(self.events)}
        self.in_new = Matcher(self._trace, search.tolerance)

    def result_of(self, number: int) -> TracedTensor:
        return next(each for each in self._trace.tensors if each.event is self.events[number])

    @cached_property
    def right(self) -> set[int]:
        """The events whose results were computed before the step too."""
        match = self._search.in_old.match
        return {n for n, event in enumerate(self.events) if all(map(match, event.outputs))}

    @cached_property
    def rewritten(self) -> set[int]:
        """Those of `right` that get their results in a new way. Each ends one rewrite."""
        search = self._search

        def equals(tensors: Sequence[Tensor]) -> tuple[TracedTensor | None, ...]:
            return tuple(m.traced if m else None for m in map(search.in_old.match, tensors))

        def way(event: Event, side: int) -> Hashable:
            tensors = equals((*event.inputs, *event.outputs))
            return event.site.op, search.attributes[side].get(event.site.name), tensors

        known = {way(event, 0) for event in search.before}
        # A new transpose ends no rewrite, nor does an operator that happens to change nothing.
        idle = {event.outputs for event in search.before if set(event.outputs) <= set(event.inputs)}

        def computes(event: Event) -> bool:
            inputs, outputs = (set(equals(side)) for side in (event.inputs, event.outputs))
            return event.outputs in idle or not outputs <= inputs

        events = ((number, self.events[number]) for number in self.right)
        return {n for n, event in events if way(event, 1) not in known and computes(event)}

    def candidates(self) -> Iterator[tuple[int, TracedTensor, TracedTensor]]:
        """Yield an event, what it may have been meant to give, and what it gave."""
        lost = _leading_to_nothing_right(self._search.old, self.in_new)[:_MOST_TRIED]
        gained = _leading_to_nothing_right(self._trace, self._search.in_old)[:_MOST_TRIED]
        pairs = [(float(i + j), w, g) for i, w in enumerate(lost) for j, g in enumerate(gained)]
        for rank, got in enumerate(gained):  # an operator may have been added to a right result
            matches = filter(None, (self._search.in_old.match(s.tensor) for s in got.sources))
            alike = (m.traced for m in matches if m.traced.tensor.dtype == got.tensor.dtype)
            pairs += [(rank + 0.5, want, got) for want in alike]
        for _, want, got in sorted(pairs, key=lambda pair: pair[0]):
            is_single = got.event is not None and len(got.event.outputs) == 1
            if is_single and want.tensor.size == got.tensor.size:
                yield self._numbers[id(got.event)], want, got


def _leading_to_nothing_right(trace: Trace, other: Matcher) -> list[TracedTensor]:
    """The results with no equal in the other run. One that feeds an equal is only an inner one."""
    fine: set[TracedTensor] = set()
    for traced in reversed(trace.tensors):
        if traced in fine or other.match(traced.tensor):
            fine.update([traced, *traced.sources])
    return [traced for traced in trace.tensors if traced.event and traced not in fine]


def _with_sources(last: TracedTensor, counts: Callable[[TracedTensor], bool]) -> tuple[str, ...]:
    """The bindings of a tensor, and of those that lead to it and count."""
    found, pending = {last}, [last]
    while pending:
        new = {each for each in pending.pop().sources if each not in found and counts(each)}
        found |= new
        pending += new
    sites = (t.event.site for t in sorted(found, key=lambda t: t.position) if t.event)
    return tuple(dict.fromkeys(map(_binding, sites)))


def _binding(site: Site) -> str:
    return f"{site.name} = {site.expression}"

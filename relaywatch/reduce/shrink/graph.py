"""Removes operators. A removed operator is replaced by the value that it had."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from relaywatch.data.cuts import Cut
from relaywatch.data.graph import ValueConstraint, plain_op_name
from relaywatch.data.tensors import Tensor, Value
from relaywatch.inputs.generate import CannotGenerate, Generator, Style
from relaywatch.process.child import TaskFailed
from relaywatch.reduce.oracle import Oracle
from relaywatch.reduce.replay import tasks
from relaywatch.reduce.shrink.cut_plan import Bypasses, outputs_left, plan_cut, unpacked

_SMALL = 8  # in more operators than this, another wrong operator may be another bug
_MOST_ROOTS = 6
_REACHES = (1, 3, 8)


class GraphShrinker:
    """Cuts the oracle's best case. Every candidate is cut from the case that it began with."""

    def __init__(self, oracle: Oracle) -> None:
        """Raises `TaskFailed` if the function cannot be cut."""
        self._oracle, self._base = oracle, oracle.best.case
        self._sketch = sketch = oracle.server.call(
            tasks.sketch, self._base.snapshot, self._base.entry
        )
        self._items = sketch.items
        self._results = unpacked(sketch, sketch.results)
        self._kept: Sequence[int] = sketch.operators
        self._bypasses: Bypasses = {}
        self._tried: set[tuple[frozenset[int], frozenset[tuple[int, int]]]] = set()
        self._is_cut = False

    def drop_dead_code(self) -> None:
        """Remove only the operators that the outputs do not depend on."""
        live = self._ancestors(self._results, len(self._items))
        self._attempt(plan_cut(self._sketch, live, {}, self._sketch.results, {}), live, {})

    def shrink(self) -> None:
        """Try the operators near the first wrong tensor alone, then remove ever shorter runs."""
        for window in self._windows():
            if len(window) < len(self._kept) and self._try(window, {}):
                break
        size = max(1, len(self._kept) // 2)
        while self._sweep(size) or size > 1:
            size = max(1, min(size, len(self._kept)) // 2)
        if not self._is_cut:
            self._try(self._kept, {})  # for the parameters and functions that nothing uses

    def _windows(self) -> Iterator[list[int]]:
        """Yield sets of the operators that lead to the first wrong tensor, the nearest first."""
        finding, items = self._oracle.best.finding, self._items
        name, op = finding.tensor and finding.tensor.name, plain_op_name(finding.op or "")
        alike = [i for i in self._kept if plain_op_name(items[i].op or "") == op]
        named = [i for i in self._kept if items[i].name == name]
        roots = list(dict.fromkeys([*(i for i in named if i in alike), *alike, *named]))
        for reach in _REACHES:
            yield from (self._ancestors([root], reach) for root in roots[:_MOST_ROOTS])
        yield self._ancestors(self._results, len(items))

    def _ancestors(self, roots: Iterable[int], reach: int) -> list[int]:
        left = dict.fromkeys(roots, reach)
        for index in reversed(range(len(self._items))):
            item = self._items[index]
            if index in left and left[index] >= (item.op is not None):
                for source in item.inputs:
                    spent = self._items[source].op is not None and item.op is not None
                    left[source] = max(left.get(source, -1), left[index] - spent)
        return [index for index in self._sketch.operators if left.get(index, -1) >= 0]

    def _sweep(self, size: int) -> bool:
        """Try to do without each run of `size` operators, from the last."""
        has_shrunk, end = False, len(self._kept)
        while end > 0:
            start = max(0, end - size)
            gone, rest = self._kept[start:end], [*self._kept[:start], *self._kept[end:]]
            bypasses = {**self._bypasses, **self._bypasses_for(gone, rest)}
            has_shrunk |= bool(rest) and (
                self._try(rest, self._bypasses) or self._try(rest, bypasses)
            )
            end = start
        return has_shrunk

    def _bypasses_for(self, gone: Sequence[int], rest: Sequence[int]) -> dict[int, int]:
        """Choose an operand of the same type to replace each result, to keep the rest connected."""
        found: dict[int, int] = {}
        for index in gone:
            item = self._items[index]
            alike = [source for source in item.inputs if self._items[source].type == item.type]
            connected = [s for s in alike if s in rest or s in found or s in self._bypasses]
            if alike:
                found[index] = (connected or alike)[0]
        return found

    def _try(self, kept: Sequence[int], bypasses: Bypasses) -> bool:
        self._oracle.require_time()
        results = outputs_left(self._sketch, kept, bypasses, self._results)
        with suppress(LookupError):  # it would need a value that is not a tensor
            plan = plan_cut(self._sketch, kept, bypasses, results, _Values(self))
            key = (frozenset(kept), frozenset(plan.aliases.items()))
            if key not in self._tried:
                self._tried.add(key)
                return self._attempt(plan, kept, bypasses)
        return False

    def _attempt(self, plan: Cut, kept: Sequence[int], bypasses: Bypasses) -> bool:
        base, count = self._base, self._sketch.parameters
        inputs = tuple(base.inputs[i] if i < count else self.value(i) for i in plan.parameters)
        try:
            snapshot = self._oracle.server.call(tasks.cut, base.snapshot, base.entry, plan)
        except TaskFailed:
            return False
        if not self._oracle.accepts(base.on(snapshot, inputs), same_op=len(self._kept) > _SMALL):
            return False
        self._kept, self._bypasses, self._is_cut = kept, bypasses, True
        return True

    def value(self, index: int) -> Tensor:
        """Return an item's recorded value.

        If the module cannot run, one is generated, since a pass can crash whatever the values are.
        """
        if self._recorded is not None:
            return self._recorded[index]
        value: Value = None
        with suppress(CannotGenerate, LookupError):
            value = Generator((0, index, 0), {}, Style(), 0).value(
                self._items[index].type, ValueConstraint()
            )
        if not isinstance(value, Tensor):
            raise LookupError(index)
        return value

    @cached_property
    def _recorded(self) -> dict[int, Tensor] | None:
        base, sketch = self._base, self._sketch
        body = tuple(range(sketch.parameters, len(sketch.items)))
        tensors = tuple(index for index in body if sketch.items[index].type.kind == "tensor")
        plan = Cut(tuple(range(sketch.parameters)), sketch.first_weight, body, tensors)
        try:
            exposed = self._oracle.server.call(tasks.cut, base.snapshot, base.entry, plan)
        except TaskFailed:
            return None
        result = self._oracle.runner.run(exposed, base.entry, base.inputs)
        is_whole = result is not None and len(result.outputs) == len(tensors)
        return dict(zip(tensors, result.outputs, strict=True)) if result and is_whole else None


class _Values(dict[int, Tensor]):
    def __init__(self, shrinker: GraphShrinker) -> None:
        self._shrinker = shrinker

    def __missing__(self, index: int) -> Tensor:
        return self._shrinker.value(index)

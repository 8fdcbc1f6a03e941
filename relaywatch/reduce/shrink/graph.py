"""Fewer operators. What is cut away is replaced by the values that it had."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from relaywatch.data.cuts import Cut, Sketch
from relaywatch.data.graph import ValueConstraint, plain_op_name
from relaywatch.data.tensors import Tensor, Value
from relaywatch.inputs.generate import CannotGenerate, Generator, Style
from relaywatch.process.child import TaskFailed
from relaywatch.reduce.oracle import Oracle
from relaywatch.reduce.replay import tasks

_SMALL = 8  # in more operators than this, another wrong operator may be another bug
_MOST_SUSPECTS = 6
_REACHES = (1, 3, 8)
_Bypasses = Mapping[int, int]


class GraphShrinker:
    """Every candidate is a part of the case that it began with."""

    def __init__(self, oracle: Oracle) -> None:
        """Raises `TaskFailed` if the function cannot be cut."""
        self._oracle, self._base = oracle, oracle.best.case
        self._sketch = sketch = oracle.server.call(
            tasks.sketch, self._base.snapshot, self._base.entry
        )
        self._items = sketch.items
        self._results = _unpacked(sketch, sketch.results)
        self._kept: Sequence[int] = sketch.operators
        self._bypasses: _Bypasses = {}
        self._tried: set[tuple[frozenset[int], frozenset[tuple[int, int]]]] = set()
        self._is_cut = False

    def drop_dead_code(self) -> None:
        live = self._ancestors(self._results, len(self._items))
        self._attempt(_plan(self._sketch, live, {}, self._sketch.results, {}), live, {})

    def shrink(self) -> None:
        for window in self._windows():
            if len(window) < len(self._kept) and self._try(window, {}):
                break
        size = max(1, len(self._kept) // 2)
        while self._sweep(size) or size > 1:
            size = max(1, min(size, len(self._kept)) // 2)
        if not self._is_cut:
            self._try(self._kept, {})  # for the parameters and functions that nothing uses

    def _windows(self) -> Iterator[list[int]]:
        """The operators that lead to the first wrong tensor, near ones first."""
        finding, items = self._oracle.best.finding, self._items
        name, op = finding.tensor and finding.tensor.name, plain_op_name(finding.op or "")
        alike = [i for i in self._kept if plain_op_name(items[i].op or "") == op]
        named = [i for i in self._kept if items[i].name == name]
        suspects = list(dict.fromkeys([*(i for i in named if i in alike), *alike, *named]))
        for reach in _REACHES:
            yield from (self._ancestors([suspect], reach) for suspect in suspects[:_MOST_SUSPECTS])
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
        """An operand of the same type can stand for a result, which keeps the rest connected."""
        found: dict[int, int] = {}
        for index in gone:
            item = self._items[index]
            alike = [source for source in item.inputs if self._items[source].type == item.type]
            connected = [s for s in alike if s in rest or s in found or s in self._bypasses]
            if alike:
                found[index] = (connected or alike)[0]
        return found

    def _try(self, kept: Sequence[int], bypasses: _Bypasses) -> bool:
        self._oracle.require_time()
        results = _outputs(self._sketch, kept, bypasses, self._results)
        with suppress(LookupError):  # it would need a value that is not a tensor
            plan = _plan(self._sketch, kept, bypasses, results, _Values(self))
            key = (frozenset(kept), frozenset(plan.aliases.items()))
            if key not in self._tried:
                self._tried.add(key)
                return self._attempt(plan, kept, bypasses)
        return False

    def _attempt(self, plan: Cut, kept: Sequence[int], bypasses: _Bypasses) -> bool:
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
        """As it was recorded. If the module cannot run, a pass can still crash on any values."""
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
        result = self._oracle.run(exposed, base.entry, base.inputs)
        is_whole = result is not None and len(result.outputs) == len(tensors)
        return dict(zip(tensors, result.outputs, strict=True)) if result and is_whole else None


class _Values(dict[int, Tensor]):
    def __init__(self, shrinker: GraphShrinker) -> None:
        self._shrinker = shrinker

    def __missing__(self, index: int) -> Tensor:
        return self._shrinker.value(index)


def _unpacked(sketch: Sketch, results: Iterable[int]) -> list[int]:
    """Through the tuples and aliases that only gather the outputs."""
    found = []
    for index in results:
        item = sketch.items[index]
        is_alias = len(item.inputs) == 1 and sketch.items[item.inputs[0]].type == item.type
        gathers = item.op is None and item.inputs and (is_alias or item.type.kind == "tuple")
        found += _unpacked(sketch, item.inputs) if gathers else [index]
    return found


def _resolved(index: int, bypasses: _Bypasses) -> int:
    while index in bypasses:
        index = bypasses[index]
    return index


def _roots(sketch: Sketch, index: int, bypasses: _Bypasses) -> Iterator[int]:
    """The operators and parameters that an item merely gathers or picks from."""
    index = _resolved(index, bypasses)
    item = sketch.items[index]
    if item.op is not None or not item.inputs:
        yield index
    else:
        for source in item.inputs:
            yield from _roots(sketch, source, bypasses)


def _outputs(
    sketch: Sketch, kept: Sequence[int], bypasses: _Bypasses, results: Sequence[int]
) -> list[int]:
    """The old outputs that are left, and each result that nothing uses any more."""
    items = sketch.items
    outputs = [r for r in results if all(root in kept for root in _roots(sketch, r, {}))]
    users = [*outputs, *(source for index in kept for source in items[index].inputs)]
    used = {root for source in users for root in _roots(sketch, source, bypasses)}
    for index in (index for index in kept if index not in used):
        picks = [i for i, item in enumerate(items) if item.op is None and item.inputs == (index,)]
        outputs += picks if picks and items[index].type.kind == "tuple" else [index]
    return outputs


def _plan(
    sketch: Sketch,
    kept: Sequence[int],
    bypasses: _Bypasses,
    results: Sequence[int],
    values: Mapping[int, Tensor],
) -> Cut:
    """What is cut becomes an input, a weight or a constant, as it depended on those."""
    items, stays = sketch.items, set(kept)
    depends: list[int] = []  # 2 on an input, 1 on weights alone, 0 on constants alone
    for index, item in enumerate(items):
        own = 0 if index >= sketch.parameters else 1 + (index < sketch.first_weight)
        depends.append(max([own, *(depends[source] for source in item.inputs)]))
    needed, body, edge, aliases = set(results), [], [], {}
    for index in reversed(range(len(items))):
        item = items[index]
        if index not in needed:
            continue
        roots = (root for root in _roots(sketch, index, {}) if root not in stays)
        is_severed = item.type.kind == "tensor" and any(
            items[root].op is not None or items[root].type.kind == "tuple" for root in roots
        )
        if index in bypasses:
            aliases[index] = _resolved(index, bypasses)
            needed.add(aliases[index])
        elif index < sketch.parameters or is_severed:
            edge.append(index)
        elif item.op is not None and index not in stays:
            raise LookupError(index)
        else:
            body.append(index)
            needed.update(item.inputs)
    uses = [_resolved(source, bypasses) for user in reversed(body) for source in items[user].inputs]
    order = {index: place for place, index in enumerate(dict.fromkeys([*uses, *edge]))}
    edge.sort(key=lambda index: (-depends[index], order[index]))
    return Cut(
        parameters=tuple(index for index in edge if depends[index]),
        first_weight=sum(depends[index] == 2 for index in edge),
        body=tuple(reversed(body)),
        results=tuple(results),
        constants={index: values[index] for index in edge if not depends[index]},
        aliases=aliases,
    )

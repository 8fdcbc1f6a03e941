"""Cuts a function that takes objects down to the operators that need none."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from relaywatch.data.calls import RecordedCall
from relaywatch.data.cuts import Cut
from relaywatch.data.snapshot import Snapshot
from relaywatch.process.child import TaskFailed
from relaywatch.reduce.case import Case
from relaywatch.reduce.replay import tasks
from relaywatch.reduce.runner import CaseRunner
from relaywatch.reduce.shrink.cut_plan import outputs_left, plan_cut, unpacked

_MOST_CALLS = 6
_COPY = "relaywatch_values"


def cases_without_state(
    runner: CaseRunner, snapshot: Snapshot, calls: Sequence[RecordedCall]
) -> Iterator[Case]:
    """Yield a case, with no passes yet, for each of the last few calls, the latest first.

    What the call got from an object, such as the result of attention, becomes an input.
    """
    ends = (at + 1 for at, call in reversed(list(enumerate(calls))) if not call.is_runtime)
    for end in islice((end for end in ends if calls[end - 1].objects), _MOST_CALLS):
        with suppress(TaskFailed, LookupError):
            yield _case(runner, snapshot, calls[:end])


def _case(runner: CaseRunner, snapshot: Snapshot, calls: Sequence[RecordedCall]) -> Case:
    *earlier, last = calls
    sketch = runner.server.call(tasks.sketch, snapshot, last.function)
    items, count = sketch.items, sketch.parameters
    body = tuple(range(count, len(items)))
    tensors = tuple(index for index in body if items[index].type.kind == "tensor")
    everything = Cut(tuple(range(count)), sketch.first_weight, body, tensors)
    exposed = runner.server.call(tasks.with_cut_copy, snapshot, last.function, everything, _COPY)
    results = runner.run_calls(exposed, [*earlier, replace(last, function=_COPY)])
    if not results or len(results[-1].outputs) != len(tensors):
        raise LookupError("its values could not be recorded")
    values = dict(zip(tensors, results[-1].outputs, strict=True))

    def has_object(index: int) -> bool:
        return any(leaf.kind == "opaque" for leaf in items[index].type.leaves())

    kept = [i for i in sketch.operators if not any(map(has_object, (i, *items[i].inputs)))]
    wanted = [index for index in unpacked(sketch, sketch.results) if not has_object(index)]
    plan = plan_cut(sketch, kept, {}, outputs_left(sketch, kept, {}, wanted), values)
    inputs = tuple(last.arguments[i] if i < count else values[i] for i in plan.parameters)
    return Case(
        runner.server.call(tasks.cut, snapshot, last.function, plan), last.function, inputs, ()
    )

"""Runs one step again, and keeps the tensors on both sides of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from relaywatch.check.executions.runner import FunctionRunner
from relaywatch.check.one_step import check_from
from relaywatch.check.steps.outcome import Outcome
from relaywatch.data.calls import RecordedCall
from relaywatch.data.graph import Event
from relaywatch.data.recording import RecordedModule, RecordedStep
from relaywatch.data.tensors import Array
from relaywatch.execute.pool import Pool
from relaywatch.options import Options
from relaywatch.results import Status


@dataclass(frozen=True)
class Side:
    """The tensors of one call of a snapshot, by name. A name that is repeated gets `#2`, `#3`..."""

    inner: Mapping[str, Array]
    outputs: Mapping[str, Array]


@dataclass(frozen=True)
class TracedStep:
    """One call before and after a step. `wrong` is its first wrong tensor, expected and actual."""

    status: Status
    before: Side
    after: Side
    wrong: tuple[Array, Array] | None


def trace_step(
    module: RecordedModule,
    position: int,
    options: Options,
    pool: Pool,
    calls: Sequence[RecordedCall] = (),
) -> TracedStep | str:
    """Return the tensors of the call that is of most concern, or why there are none.

    `position` is in `module.steps`. For -1 both sides are the original.
    """
    steps = module.steps[: position + 1]
    if position < len(module.steps):
        # So that a step that changed nothing is run too.
        steps[-1:] = [RecordedStep("", snapshot=module.snapshot_before(position + 1))]
    at, found = max(position, 0) + 1, list[tuple[FunctionRunner, Outcome]]()

    def keep(runner: FunctionRunner, outcomes: Mapping[int, Outcome]) -> None:
        if at in outcomes and runner.runs_at(at).failure is None:
            found.append((runner, outcomes[at]))

    options = replace(options, intended=(), reference=None)
    outcomes = check_from(replace(module, steps=steps), at - 1, options, pool, calls, keep)
    if not found:
        return next((outcome.reason for outcome in outcomes if outcome.reason), "it was not run")
    runner, outcome = max(found, key=lambda pair: (pair[1].status.is_wrong, pair[1].error or 0))
    before, after = (_side(runner, each, outcome.call) for each in (runner.program.start, at))
    return TracedStep(outcome.status, before, after, outcome.wrong_arrays)


def _side(runner: FunctionRunner, position: int, call: int | None) -> Side:
    tensors = runner.runs_at(position).tensors()
    call = next((slot.call for slot in tensors), 0) if call is None else call
    outputs = {slot.name: tensor.array for slot, tensor in tensors.items() if slot.call == call}
    return Side(_by_name(runner.events(position, call)), outputs)


def _by_name(events: Sequence[Event]) -> dict[str, Array]:
    arrays, counts = {}, Counter[str]()
    homes = Counter(name for name, _ in {(event.site.name, event.site.within) for event in events})
    for event in events:
        name, within = event.site.name, event.site.within
        name = f"{within}.{name}" if within and homes[name] > 1 else name
        counts[name] += 1
        name += f"#{counts[name]}" if counts[name] > 1 else ""
        for index, output in enumerate(event.outputs):
            arrays[f"{name}[{index}]" if len(event.outputs) > 1 else name] = output.array
    return arrays

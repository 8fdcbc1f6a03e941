"""Cuts a sequence of calls down to what is worth replaying on every snapshot."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from relaywatch.check.context import Context
from relaywatch.check.memory_budget import fit_to_machine
from relaywatch.check.replay.sequences import CallSequence
from relaywatch.data.calls import RecordedCall
from relaywatch.data.cost import Cost
from relaywatch.data.device import Device
from relaywatch.data.recording import Skip
from relaywatch.execute.jobs import EstimateCost

_LOOP_ITERATIONS = {"quick": 2e9, "standard": 2e9, "thorough": 2e10}
_LEAST_WITH_STATE, _LEAST_WITHOUT = 8, 2


def affordable(
    context: Context, sequence: CallSequence, device: Device | None
) -> CallSequence | Skip:
    """Return the sequence with the calls that fit the effort, or why this machine can run none.

    Calls with state keep their order and have no gaps. Of others, those of new sizes come first.
    """
    first, sizes = sequence.changes[0].snapshot, sequence.sizes
    has_state = any(call.objects for call in sequence.calls)
    calls = [call for call in sequence.calls if not call.is_runtime]
    answers = {
        call.key: context.pool.ask(EstimateCost(first, call.function, sizes[call.key]))
        for call in calls
    }
    costs = {key: cost if isinstance(cost, Cost) else Cost() for key, cost in answers.items()}
    if not has_state:
        calls = _most_different_first(calls, sequence)
    totals = accumulate(costs[call.key].iterations for call in calls)
    count = sum(total <= _LOOP_ITERATIONS[context.options.effort] for total in totals)
    count = max(count, _LEAST_WITH_STATE if has_state else _LEAST_WITHOUT)
    if calls[:count]:
        largest = max(calls[:count], key=lambda c: costs[c.key].parameters + costs[c.key].scratch)
        signature = sequence.signature(largest.function)
        own = [sizes[largest.key]]
        if refusal := fit_to_machine(context, sequence.changes, signature, own, device):
            return refusal
    if has_state:
        end = sequence.calls.index(calls[count]) if calls[count:] else None
        return replace(sequence, calls=sequence.calls[:end])
    return replace(sequence, calls=sorted(calls[:count], key=lambda call: call.key))


def _most_different_first(
    calls: Sequence[RecordedCall], sequence: CallSequence
) -> list[RecordedCall]:
    """The distinct calls: one of each size from the largest down, and then the rest in order."""
    distinct = list({call.arguments: call for call in reversed(calls)}.values())
    by_size = {tuple(sequence.sizes[call.key].values()): call for call in distinct}
    ordered = [*(by_size[size] for size in sorted(by_size, reverse=True)), *reversed(distinct)]
    return list({call.key: call for call in ordered}.values())

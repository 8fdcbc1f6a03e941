"""Drops the calls that a failure does not need, and then the functions that nothing calls."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from relaywatch.data.calls import BEGIN_FORWARD, END_FORWARD, RecordedCall, without
from relaywatch.process.child import TaskFailed
from relaywatch.reduce.oracle import Oracle
from relaywatch.reduce.replay import tasks


def shrink_calls(oracle: Oracle) -> None:
    """Try to do without ever shorter runs of the calls before the last."""
    size = len(_groups(oracle.best.case.calls))
    while size:
        end = len(_groups(oracle.best.case.calls)) - 1
        while end > 0:
            case, start = oracle.best.case, max(0, end - size)
            keys = {key for group in _groups(case.calls)[start:end] for key in group}
            rest = tuple(without(case.calls, keys))
            # Without the call that makes an object, those that take it go too.
            if len(rest) == len(case.calls) - len(keys):
                oracle.accepts(replace(case, calls=rest))
            end = start
        size //= 2
    with suppress(TaskFailed):
        case = oracle.best.case
        names = [call.function for call in case.calls if not call.is_runtime]
        oracle.accepts(replace(case, snapshot=oracle.server.call(tasks.only, case.snapshot, names)))


def _groups(calls: Sequence[RecordedCall]) -> list[list[int]]:
    """The keys that stay or go together. Half of a forward pass would leave pages unwritten."""
    groups: list[list[int]] = []
    is_open = False
    for call in calls:
        if not is_open:
            groups.append([])
        groups[-1].append(call.key)
        is_open = call.function == BEGIN_FORWARD or (is_open and call.function != END_FORWARD)
    return groups

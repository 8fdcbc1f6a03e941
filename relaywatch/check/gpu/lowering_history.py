"""Tells each GPU kernel which passes have run on it, so that they are not run again.

A kernel that has yet to get its barriers looks the same as one that has lost them. Only its history
says whether the minimal lowering may add them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from relaywatch.data.recording import Interruption, RecordedStep
from relaywatch.data.snapshot import SYNC_SCOPES, Kernel, Snapshot, sync_mark

THREAD_SYNC = "ThreadSync"
_BARRIER = "tvm_storage_sync"
_ADD_BARRIERS_OF_THEIR_OWN = ("LowerThreadAllreduce", "InjectSoftwarePipeline", "LowerAutoCopy")
_ALL_SYNCED = frozenset(map(sync_mark, SYNC_SCOPES))
_Step = RecordedStep | Interruption


def with_histories(original: Snapshot, steps: Sequence[_Step]) -> tuple[Snapshot, list[_Step]]:
    """Return both with `lowered_by` and `unscheduled` set on each kernel, as when it last changed.

    A `ThreadSync` that should have added a barrier and added none counts as a change, since from
    there on the kernel must do without one.
    """
    scopes = _scopes_synced(steps)
    passes: set[str] = set()
    annotated: list[_Step] = []
    # With no `ThreadSync` to come, the barriers that a kernel starts with are all that it gets.
    start = {
        name: replace(kernel, lowered_by=_ALL_SYNCED)
        for name, kernel in original.kernels.items()
        if not scopes and _BARRIER in kernel.source.text
    }
    plain, first = original, original.with_kernels(start)
    known = dict(first.kernels)
    for position, step in enumerate(steps):
        if isinstance(step, Interruption):
            annotated.append(step)
            continue
        passes |= {_plain_name(step), *map(sync_mark, scopes.get(position, ()))}
        before, plain, kernels = plain, step.snapshot or plain, {}
        for name, kernel in plain.kernels.items():
            old = before.kernels.get(name)
            marks = {mark for mark in known.get(name, kernel).lowered_by if THREAD_SYNC in mark}
            if not scopes and old is not None and _is_synced_by(step, old, kernel):
                marks |= _ALL_SYNCED
            is_new = old != kernel or any(_uses(kernel, s) for s in scopes.get(position, ()))
            if not is_new:
                kernels[name] = known[name]
                continue
            # Only a step that is judged kernel by kernel shows that one could not be run.
            last = known.get(name) if kernel.has_threads and plain.graph == before.graph else None
            unscheduled = last.unscheduled if last and last.has_threads else last
            lowered_by = frozenset(passes | marks)
            kernels[name] = replace(kernel, lowered_by=lowered_by, unscheduled=unscheduled)
        is_changed = step.snapshot is not None or kernels != known
        annotated.append(
            replace(step, snapshot=replace(plain, kernels=kernels) if is_changed else None)
        )
        known = kernels
    return first, annotated


def codegen_hint(kernel: Kernel, steps: Sequence[_Step]) -> str | None:
    """Return a hint for a wrong `codegen` step, if the pipeline never placed barriers.

    The minimal lowering adds them to every earlier snapshot, so their absence first shows there.
    """
    if not _scopes_synced(steps) and any(_uses(kernel, scope) for scope in SYNC_SCOPES):
        return "the kernel uses shared memory, and ThreadSync never ran to place its barriers"
    return None


def _scopes_synced(steps: Sequence[_Step]) -> dict[int, tuple[str, ...]]:
    """The scope of each `ThreadSync` step, by position. TVM runs them in a fixed order."""
    places = [at for at, step in enumerate(steps) if _plain_name(step) == THREAD_SYNC]
    order = ("global", *SYNC_SCOPES) if len(places) == len(SYNC_SCOPES) + 1 else SYNC_SCOPES
    return {at: (order[number % len(order)],) for number, at in enumerate(places)}


def _is_synced_by(step: RecordedStep, before: Kernel, after: Kernel) -> bool:
    """Whether this pass added the kernel's first barrier, and so does the job of `ThreadSync`."""
    if before == after or _plain_name(step) in _ADD_BARRIERS_OF_THEIR_OWN:
        return False
    return _BARRIER in after.source.text and _BARRIER not in before.source.text


def _uses(kernel: Kernel, scope: str) -> bool:
    return f'"{scope}"' in kernel.source.text


def _plain_name(step: _Step) -> str:
    return step.pass_name.rpartition(".")[2]

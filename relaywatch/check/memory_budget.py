"""Fits a check to the machine before anything is allocated: memory, time and the disk cache."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import psutil

from relaywatch.check.context import Context
from relaywatch.check.executions.program import ChangedStep
from relaywatch.data.cost import Cost
from relaywatch.data.device import Device, real
from relaywatch.data.recording import Skip
from relaywatch.data.signature import Signature
from relaywatch.data.text import describe_seconds, describe_size
from relaywatch.errors import UsageError
from relaywatch.execute.cache.files import CacheFiles
from relaywatch.execute.jobs import EstimateCost
from relaywatch.ir.compat import build_fingerprint
from relaywatch.process.limits import available_memory
from relaywatch.results import SkipCode, WarningCode

_IDLE_WORKER = 350_000_000  # TVM, LLVM and the kernels that it builds
_MOST_CACHED = {True: 100_000_000, False: 500_000_000}  # by whether the disk has them too
_BYTES_TO_COMPARE = 64  # for each element of a result: both sides, in float64, and temporaries
_MOST_COPIED = 4_000_000_000  # of weights and inputs, over all workers, unless `memory` is given
_UNBUILT_SCHEDULE_SECONDS = 2.0  # its script never runs it, so it may be far too large for a CPU
_MOST_ITERATIONS_PER_SECOND = 2e9  # of a serial loop that is not vectorized


def open_cache(context: Context) -> None:
    """Give the pool its disk cache, or warn if the cache's folder cannot be used safely."""
    place = context.options.cache
    if place is not None and (problem := CacheFiles(place).problem()):
        context.warnings.add(
            WarningCode.CACHE_NOT_USED,
            f"The cache {place.folder} was not used ({problem}), which only costs time. "
            "Name another with RELAYWATCH_CACHE.",
        )
        place = None
    context.pool.use_cache(place and replace(place, salt=build_fingerprint()))


def fit_to_machine(
    context: Context,
    changes: Sequence[ChangedStep],
    signature: Signature,
    sizes: Sequence[Mapping[str, int]],
    device: Device | None,
) -> Skip | None:
    """Limit the workers and their caches to what memory allows for one function at these sizes.

    Returns why it cannot be checked here, if it cannot. Raises `UsageError` if even one worker
    would exceed the `memory` that the user stated.
    """
    first, name = changes[0].snapshot, signature.name
    answers = (context.pool.ask(EstimateCost(first, name, each)) for each in sizes)
    costs = [answer for answer in answers if isinstance(answer, Cost)] or [Cost()]
    if refusal := _fit_in_memory(context, changes, signature, costs[-1]):
        return refusal
    iterations, allowed = sum(cost.iterations for cost in costs), context.seconds_allowed(None)
    is_only_scheduled = len(changes) > 1 and all(change.is_primitive for change in changes[1:])
    if is_only_scheduled and context.options.timeout is None:
        allowed = _UNBUILT_SCHEDULE_SECONDS
    if real(device) or iterations <= allowed * _MOST_ITERATIONS_PER_SECOND:
        return None
    return Skip(
        SkipCode.TOO_SLOW,
        f"running the original {name} would take at least "
        f"{describe_seconds(iterations / _MOST_ITERATIONS_PER_SECOND)} ({iterations:.1e} loop "
        f"iterations), and the limit is {describe_seconds(allowed)}. Check smaller shapes, or "
        "raise `timeout`",
    )


def _fit_in_memory(
    context: Context, changes: Sequence[ChangedStep], signature: Signature, cost: Cost
) -> Skip | None:
    graphs = [change.snapshot.graph for change in changes if change.snapshot.graph]
    distinct = sum(blob.data.size for blob in {w.blob for graph in graphs for w in graph.weights})
    own = max((sum(w.blob.data.size for w in graph.weights) for graph in graphs), default=0)
    inputs, inner = cost.parameters, cost.inner_tensors
    # A worker holds each weight, and copies in use; and inner tensors, as arrays and as records.
    least = _IDLE_WORKER + distinct + own + 2 * inputs + inner + cost.scratch
    worker = least + own + 2 * inputs + 2 * inner
    here = 2 * inputs + _BYTES_TO_COMPARE * cost.result_elements
    stated, used = context.options.memory, psutil.Process().memory_info().rss
    free = available_memory() + context.pool.memory_in_use() if stated is None else stated - used
    room = free - here - 2 * inner
    if room < worker and stated is not None:
        raise UsageError(
            f"Checking this module needs about {describe_size(stated - room + worker)} of memory, "
            f"of which this process already has {describe_size(used)}, and the budget is "
            f"{describe_size(stated)}. Raise `memory`, or check a smaller batch."
        )
    if free < here + least:
        parts = {
            "arguments": inputs,
            "weights": own,
            "inner tensors": inner,
            "scratch": cost.scratch,
        }
        largest = max(parts, key=parts.__getitem__)
        return Skip(
            SkipCode.TOO_LARGE,
            f"checking {signature.name} needs about {describe_size(here + least)} of memory "
            f"({describe_size(parts[largest])} of {largest}, in several copies), and "
            f"{describe_size(free)} is free. Check smaller shapes, or use a larger machine",
        )
    if room < worker:
        context.warnings.add(
            WarningCode.LOW_MEMORY,
            f"The check may need {describe_size(worker - room)} more memory than is free.",
        )
    count = max(1, min(context.options.jobs, room // worker))
    if stated is None:
        count = max(1, min(count, _MOST_COPIED // max(1, worker - _IDLE_WORKER - 3 * inner)))
    share = max(room // count, worker)
    context.pool.limit(count, min(_MOST_CACHED[context.pool.shares_results], share - worker), share)
    return None

"""Fits a check to the machine: the number of workers, their memory, and the disk cache."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import psutil

from relaywatch.check.context import Context
from relaywatch.data.dtypes import numpy_dtype
from relaywatch.data.recording import RecordedModule, RecordedStep
from relaywatch.data.signature import Type
from relaywatch.data.snapshot import Snapshot
from relaywatch.data.text import describe_size
from relaywatch.errors import UsageError
from relaywatch.execute.cache.files import CacheFiles
from relaywatch.ir.compat import build_fingerprint
from relaywatch.process.limits import available_memory
from relaywatch.results import WarningCode

_IDLE_WORKER = 350_000_000  # TVM, LLVM and the kernels that it builds
_MOST_CACHED = {True: 100_000_000, False: 500_000_000}  # by whether the disk has them too
_SYMBOLIC_SIZE = 17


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


def fit_in_memory(context: Context, module: RecordedModule, entries: list[str]) -> None:
    """Limit the number of workers and their caches to what memory allows for this module.

    Raises `UsageError` if even one worker would exceed the `memory` that the user stated.
    """
    if module.original is None:
        return
    steps = [step for step in module.steps if isinstance(step, RecordedStep)]
    graphs = [
        s.graph for s in (module.original, *(step.snapshot for step in steps)) if s and s.graph
    ]
    distinct = sum(blob.data.size for blob in {w.blob for graph in graphs for w in graph.weights})
    own = max((sum(w.blob.data.size for w in graph.weights) for graph in graphs), default=0)
    inputs, inner = _tensor_bytes(context, module.original, entries)
    # A worker holds each weight, and copies in use; and inner tensors, as arrays and as records.
    worker = _IDLE_WORKER + distinct + 2 * own + 4 * inputs + 3 * inner
    stated, here = context.options.memory, 2 * inputs + 2 * inner
    used = psutil.Process().memory_info().rss
    room = (
        available_memory() + context.pool.memory_in_use() if stated is None else stated - used
    ) - here
    if room < worker and stated is not None:
        raise UsageError(
            f"Checking this module needs about {describe_size(used + here + worker)} of memory, of "
            f"which this process already has {describe_size(used)}, and the budget is "
            f"{describe_size(stated)}. Raise `memory`, or check a smaller batch."
        )
    if room < worker:
        context.warnings.add(
            WarningCode.LOW_MEMORY,
            f"The check may need {describe_size(worker - room)} more memory than is free.",
        )
    count = max(1, min(context.options.jobs, room // worker))
    share = max(room // count, worker)
    context.pool.limit(count, min(_MOST_CACHED[context.pool.shares_results], share - worker), share)


def _tensor_bytes(context: Context, original: Snapshot, entries: list[str]) -> tuple[int, int]:
    """The bytes of the parameters, and of all inner tensors, in the largest entry function."""
    totals = [(0, 0)]
    for entry in entries:
        if graph := context.dataflow(original, entry):
            sizes = [(node.kind, sum(_sizes(node.type))) for node in graph.nodes]
            inputs = sum(size for kind, size in sizes if kind == "parameter")
            totals.append((inputs, sum(n for kind, n in sizes if kind in ("operator", "kernel"))))
    return max(totals, key=sum)


def _sizes(kind: Type) -> Iterator[int]:
    for leaf in kind.leaves():
        with suppress(TypeError):
            dims = (dim if isinstance(dim, int) else _SYMBOLIC_SIZE for dim in leaf.dims or ())
            if leaf.kind == "tensor":
                yield math.prod(dims) * numpy_dtype(leaf.dtype or "float32").itemsize

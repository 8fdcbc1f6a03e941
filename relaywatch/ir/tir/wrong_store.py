"""Finds the first store at which one version of a kernel parts from another.

It starts at the last store to a wrong element of the result, on both sides. It goes back to an
earlier store only where that is surely wrong too, since a new order of summing, or a new layout,
changes many values that are right.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from relaywatch.data.tensors import Array
from relaywatch.ir.printing import kernel_text
from relaywatch.ir.tir.interpreter import Store, StoreLog
from relaywatch.ir.tir.nodes import is_packed, parameter_buffers
from relaywatch.results import WrongStore

_MOST_STARTS = 64
_SAME = 1e-5  # the relative gap within which a value may be one that the right kernel computed
_LARGEST_GROWTH = 100  # of a relative error, from a load to the store that it feeds
_MARK = "relaywatch: this store"


def first_wrong_store(
    function: Any,
    logs: tuple[StoreLog, StoreLog],
    results: tuple[Array, Array],
    argument: int,
    elements: Sequence[int],
) -> WrongStore | None:
    """Return the store, given both sides' logs and results, and the flat indices of wrong ones."""
    (old, new), (want, got) = logs, (result.reshape(-1) for result in results)
    buffer = None if is_packed(function) else parameter_buffers(function)[argument]
    name = f"argument {argument}" if buffer is None else str(buffer.name)

    def last(log: StoreLog, at: int) -> Store | None:
        return log.last_store(log.arguments[argument].allocation, at * got.itemsize)

    def indices(at: int) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(at, results[1].shape)))

    wrong = [at for at in elements if _gap(want[at].item(), got[at].item()) > 0]
    pairs = [(last(old, at), store, at) for at in wrong if (store := last(new, at))]
    if not pairs:
        values = {at: _shown(want[at].item(), got[at].item()) for at in wrong[:1]}
        return next((WrongStore(name, indices(at), *both) for at, both in values.items()), None)
    known, found = np.sort(np.array(old.values, np.float64)), []
    for right, store, at in sorted(pairs, key=lambda pair: pair[1].time)[:_MOST_STARTS]:
        found.append(_earliest(right, store, known) if right else (want[at].item(), store))
    expected, store = min(found, key=lambda pair: pair[1].time)
    is_result = buffer is not None and store.memory is new.arguments[argument].allocation
    place = (name, indices(store.offset // got.itemsize)) if is_result else None
    return WrongStore(
        *(place or (store.buffer, store.indices)),
        *_shown(expected, store.value),
        *_statement(function, store.statement),
    )


def _earliest(right: Store, wrong: Store, known: Array) -> tuple[Any, Store]:
    """The earliest store that feeds `wrong` and is wrong too, and the value that it should give."""
    while True:
        while source := _copied_from(right):
            right = source
        while (source := _copied_from(wrong)) and _is_new(wrong.value, known):
            wrong = source
        least = _gap(right.value, wrong.value) / _LARGEST_GROWTH
        pairs = list(zip(right.loads, wrong.loads, strict=False))
        differing = [(old, new) for old, new in pairs if _gap(old.value, new.value) > _SAME]
        if len(right.loads) != len(wrong.loads) or len(differing) != 1:
            return right.value, wrong
        old, new = differing[0]
        is_cause = _gap(old.value, new.value) >= least and _is_new(new.value, known)
        if not (is_cause and old.writer and new.writer):
            return right.value, wrong
        right, wrong = old.writer, new.writer


def _copied_from(store: Store) -> Store | None:
    is_copy = len(store.loads) == 1 and _gap(store.loads[0].value, store.value) == 0
    return store.loads[0].writer if is_copy else None


def _is_new(value: Any, known: Array) -> bool:
    """Whether the right kernel never stored it. If it did, the wrong cell may have been read."""
    at = int(np.searchsorted(known, value))
    return all(_gap(float(other), value) > _SAME for other in known[max(0, at - 1) : at + 1])


def _gap(first: Any, second: Any) -> float:
    """The relative difference of two numbers. It is 1 if just one of them is not finite."""
    if first == second or (math.isnan(first) and math.isnan(second)):
        return 0.0
    is_finite = math.isfinite(first) and math.isfinite(second)
    return float(abs(first - second) / max(abs(first), abs(second))) if is_finite else 1.0


def _shown(expected: Any, actual: Any) -> tuple[str, str]:
    """Both values, with six digits, or with all that they have if those are the same."""
    short = [f"{v:.6g}" if isinstance(v, float) else str(v) for v in (expected, actual)]
    return (short[0], short[1]) if short[0] != short[1] else (repr(expected), repr(actual))


def _statement(function: Any, statement: Any) -> tuple[str, int | None]:
    """A statement's text and its line in the printed kernel, whose names it then has."""
    lines = kernel_text(function).split("\n")
    marked = str(function.script(obj_to_annotate={statement: _MARK})).split("\n")
    for number, (line, other) in enumerate(zip(lines, marked, strict=False), 1):
        if _MARK in other and len(lines) == len(marked):
            return line.strip(), number
    return str(statement).strip().split("\n")[-1].strip(), None

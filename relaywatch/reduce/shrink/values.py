"""Simplifies values. Made-up ones are short to write, and reveal nothing about the model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from relaywatch.data.dtypes import is_float, numpy_dtype
from relaywatch.data.tensors import Array, Tensor
from relaywatch.process.child import TaskFailed
from relaywatch.reduce.oracle import Oracle
from relaywatch.reduce.replay import tasks

# Of prime length, so that rows and channels differ.
_PATTERNS = ((1, 2, 3, 4, 5, 6, 7), (1, -2, 3, -1, 2, -3, 0.5), (0.5, 0.25, 0.75))


def is_made_up(tensor: Tensor) -> bool:
    """Whether a tensor is all zeros or one of this module's patterns."""
    return tensor in _made_up(tensor) or not tensor.blob.data.any()


def simplify_values(oracle: Oracle) -> None:
    """Replace float tensors by patterns, or round them. Integers may be indices, so they stay."""
    floats = [
        tensor for tensor in oracle.runner.tensors(oracle.best.case) if is_float(tensor.dtype)
    ]
    for pattern in range(len(_PATTERNS) - 1) if len(floats) > 1 else ():
        new = {old: _pattern(old, pattern, shift) for shift, old in enumerate(floats)}
        if _try(oracle, new):
            return
    for shift, old in enumerate(floats):
        simpler = [_pattern(old, pattern, shift) for pattern in range(len(_PATTERNS))]
        simpler += [_mapped(old, _rounded(digits)) for digits in (0, 1, 3)]
        for candidate in dict.fromkeys(simpler):
            if candidate == old or _try(oracle, {old: candidate}):
                break


def _try(oracle: Oracle, new: Mapping[Tensor, Tensor]) -> bool:
    case = oracle.best.case
    inputs = tuple(
        new.get(value, value) if isinstance(value, Tensor) else value for value in case.inputs
    )
    if case.is_kernel or set(new) <= set(case.inputs) - set(_constants(oracle)):
        return inputs != case.inputs and oracle.accepts(replace(case, inputs=inputs))
    try:
        change = tasks.TensorEdit([None] * len(inputs), new, {})
        _, snapshot = oracle.server.call(tasks.changed, case.snapshot, case.entry, [change])
    except TaskFailed:
        return False
    return oracle.accepts(case.on(snapshot, inputs))


def _constants(oracle: Oracle) -> list[Tensor]:
    case = oracle.best.case
    return oracle.server.call(tasks.constants, case.snapshot, case.entry)


def _pattern(like: Tensor, pattern: int, shift: int) -> Tensor:
    values = np.resize(np.roll(_PATTERNS[pattern], -shift), like.shape)
    return Tensor.of(values.astype(numpy_dtype(like.dtype)))


def _made_up(like: Tensor) -> Iterator[Tensor]:
    for number, pattern in enumerate(_PATTERNS) if is_float(like.dtype) else ():
        yield from (_pattern(like, number, shift) for shift in range(len(pattern)))


def _rounded(digits: int) -> Callable[[Array], Array]:
    return lambda array: np.round(array, digits) + 0.0


def _mapped(tensor: Tensor, change: Callable[[Array], Array]) -> Tensor:
    with np.errstate(all="ignore"):
        return Tensor.of(
            np.asarray(change(tensor.array.astype(np.float64))).astype(tensor.array.dtype)
        )

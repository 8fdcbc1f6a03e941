"""Guesses in milliseconds whether a pass changed a result. Only a check gives a verdict."""

from __future__ import annotations

from typing import Any

import numpy as np

from relaywatch.data.dtypes import is_float
from relaywatch.data.generated import GeneratedProgram
from relaywatch.data.tensors import Array
from relaywatch.definitions import NoDefinition
from relaywatch.ir.generating import Generator
from relaywatch.judge.distance import distance, floor

_SCALES = (1, -16)  # of the float inputs, which are near 1 and more often positive
_ROUNDINGS = 8


def seems_to_differ(generator: Generator, program: GeneratedProgram, after: Any) -> bool:
    """Whether the definitions give other results for `after` than for the program."""
    for scale in _SCALES:
        inputs = {
            name: values * scale if is_float(values.dtype.name) else values
            for name, values in program.inputs.items()
        }
        try:
            old = generator.results(program.module, inputs, program.sizes)
            new = generator.results(after, inputs, program.sizes)
        except NoDefinition:
            return False
        if len(old) != len(new) or any(map(_differs, old, new)):
            return True
    return False


def _differs(old: Array, new: Array) -> bool:
    if (old.shape, old.dtype) != (new.shape, new.dtype):
        return True
    if not is_float(old.dtype.name):
        return not np.array_equal(old, new)
    is_finite, allowed = np.isfinite(old), floor(old.dtype.name) * _ROUNDINGS
    old, new = old[is_finite], new[is_finite]
    return not (np.isfinite(new).all() and distance(new, old) <= allowed)

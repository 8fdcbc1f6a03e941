"""Finds out whether the original's results depend on a read out of bounds.

What lies beside a buffer may be the same in every run, so rerunning would not show that.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from relaywatch.check.executions.runner import FunctionRunner
from relaywatch.check.executions.snapshot_runs import Slot
from relaywatch.data.execution import Run, StrayRead, Variation
from relaywatch.data.recording import Skip
from relaywatch.data.tensors import Array
from relaywatch.judge.distance import differs
from relaywatch.results import SkipCode

# A `max`, a `min` or a comparison may ignore any one of these values, but not all three.
CHECKED_READS, *_OTHER_VALUES = (
    Variation(stray_values=values) for values in ((1e4, 1), (-1e4, 0), (math.nan, 100))
)


@dataclass(frozen=True)
class Undefined:
    """The first read out of bounds, and a mask of the elements that depend on any such read."""

    read: StrayRead
    elements: Mapping[Slot, Array]

    def skip(self, runner: FunctionRunner) -> Skip:
        """Return why no step can be judged."""
        remedy = (
            "Correct that, or give `inputs` that are valid for it"
            if runner.program.argument_sets.generated
            else "Correct that, or the indices in `inputs`"
        )
        return Skip(
            SkipCode.UNDEFINED_ORIGINAL,
            f"the original is undefined, since {self.read}. {remedy}",
        )


def suspected_stray_reads(runner: FunctionRunner) -> Undefined | None:
    """Do as `undefined_by_stray_reads`, unless the baseline is slow and shows no sign of one."""
    is_suspect = runner.original.result.stray_read is not None or runner.is_worth_rerunning
    return undefined_by_stray_reads(runner) if is_suspect else None


def undefined_by_stray_reads(runner: FunctionRunner) -> Undefined | None:
    """Run the baseline with checked reads. Return None if no result depends on one that misses."""
    original = runner.original
    run = original.run(CHECKED_READS)
    if not isinstance(run, Run) or run.stray_read is None:
        return None
    others = [original.tensors(variation) for variation in _OTHER_VALUES]
    elements = {}
    for slot, tensor in original.slots_of(run):
        mask = np.zeros(tensor.shape, bool)
        for other in (tensors.get(slot) for tensors in others):
            is_comparable = other is not None and other.shape == tensor.shape
            mask |= differs(tensor.array, other.array) if other and is_comparable else True
        if mask.any():
            elements[slot] = mask
    return Undefined(run.stray_read, elements) if elements else None

"""How far a quantised model may be from its framework.

Runtimes round differently as they requantise, and later layers amplify a difference of one step.
Neither side is wrong, so the comparison with the framework is loosened. That of passes is not.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from relaywatch.data.dtypes import is_float
from relaywatch.data.tensors import Array
from relaywatch.judge.distance import as_numbers
from relaywatch.judge.tolerance import Tolerance

_STEPS = 3
_SHARE_OF_RANGE = 0.05


@dataclass(frozen=True)
class QuantisedTolerance(Tolerance):
    """Allows a few quantisation steps, or a share of the output's range if that is more.

    `step` is the quantisation step of the float outputs, where the file gives it.
    """

    step: float = 0.0

    def __str__(self) -> str:
        return f"a quantised model ({_STEPS} steps, or {_SHARE_OF_RANGE:.0%} of the output's range)"

    def exceeded(self, got: Array, want: Array) -> Array:
        """Return a mask of the elements that differ by more than is allowed."""
        values = as_numbers(want).astype(np.float64)
        finite = values[np.isfinite(values)]
        if want.dtype == bool or not finite.size:
            return Tolerance().exceeded(got, want)
        step = self.step if is_float(want.dtype.name) else 1.0
        allowed = max(_STEPS * step * 1.001, _SHARE_OF_RANGE * float(np.ptp(finite)))
        return Tolerance(atol=allowed).exceeded(got, want)

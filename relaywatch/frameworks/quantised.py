"""How far a quantised model may be from its framework.

Runtimes round differently as they requantise, and later layers amplify a difference of one step.
Neither side is wrong, so the comparison with the framework is loosened. That of passes is not.
Errors that go one way are not rounding, and get no allowance.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from relaywatch.data.dtypes import is_float
from relaywatch.data.tensors import Array
from relaywatch.judge.bias import find_bias
from relaywatch.judge.distance import as_numbers
from relaywatch.judge.rule import Ruling
from relaywatch.judge.tolerance import Tolerance
from relaywatch.results import Status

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
        """Return a mask of the elements that differ by more than is allowed, or one way."""
        far = self._too_far(got, want)
        bias = None if far.any() else find_bias(got, want)
        return far if bias is None else bias.elements

    def overrule(self, automatic: Ruling, before: Array, after: Array, original: Array) -> Ruling:
        """Return the ruling under this tolerance. If a bias is the cause, its note says so."""
        ruling = super().overrule(automatic, before, after, original)
        if ruling.status is Status.DRIFT and (bias := find_bias(after, before)):
            note = f"biased {bias.direction}, which rounding does not explain"
            return replace(ruling, note=note)
        return ruling

    def _too_far(self, got: Array, want: Array) -> Array:
        values = as_numbers(want).astype(np.float64)
        finite = values[np.isfinite(values)]
        if want.dtype == bool or not finite.size:
            return Tolerance().exceeded(got, want)
        step = self.step if is_float(want.dtype.name) else 1.0
        allowed = max(_STEPS * step * 1.001, _SHARE_OF_RANGE * float(np.ptp(finite)))
        return Tolerance(atol=allowed).exceeded(got, want)

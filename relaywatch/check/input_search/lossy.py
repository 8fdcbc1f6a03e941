"""Finds the range of inputs in which a narrowing or approximating step still holds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from relaywatch.check.input_search.budget import OutOfWork
from relaywatch.check.input_search.judging import UsualStep
from relaywatch.check.input_search.thresholds import least_extreme, text
from relaywatch.check.input_search.trial import Trial
from relaywatch.check.steps.outcome import Outcome
from relaywatch.data.dtypes import is_float
from relaywatch.data.tensors import Array, Value
from relaywatch.inputs.search.recipe import Candidate, Trait
from relaywatch.inputs.search.space import InputSpace
from relaywatch.judge.distance import as_numbers
from relaywatch.results import Status

_LARGE, _SMALL, _NOT_FINITE, _OTHER = range(4)


class LossyRanges:
    """For each lossy step, one limit of each kind."""

    def __init__(self, space: InputSpace) -> None:
        self._space = space
        self._limits: dict[int, dict[int, str]] = defaultdict(dict)

    def add(self, step: UsualStep, trial: Trial, differs: Callable[[Candidate], bool]) -> None:
        """Note a trial on which a step is lossy. `differs` tries the step on another candidate."""
        candidate, limits = trial.candidate, self._limits[step.after]
        parameters = self._space.signature.parameters
        changed = [at for at in candidate.changed if parameters[at].type.dtype != "bool"]
        floats = [
            at for at in changed if is_float(self._space.array(candidate.inputs, at).dtype.name)
        ]
        names = " and ".join(parameters[at].name for at in floats or changed)

        def peak(values: tuple[Value, ...]) -> float:
            arrays: list[Array] = [as_numbers(self._space.array(values, at)) for at in floats]
            return max(float(np.abs(array).max()) for array in arrays)

        if not trial.has_finite_inputs:
            limits[_NOT_FINITE] = "for finite inputs"
        elif floats and Trait.EXTREME in candidate.recipe.traits:
            kind = _LARGE if peak(candidate.inputs) > peak(candidate.ordinary) else _SMALL
            if kind not in limits:
                passing = None
                with suppress(OutOfWork):
                    _, passing = least_extreme(self._space, candidate, differs)
                limit = text(peak(passing.inputs if passing else candidate.ordinary), 2)
                way = "up to" if kind == _LARGE else "down to"
                limits[kind] = f"for {names} {way} about ±{limit}"
        elif names:
            limits.setdefault(_OTHER, f"unless {candidate.recipe.phrase.format(names)}")

    def outcomes(self, usual: Mapping[int, Outcome]) -> dict[int, Outcome]:
        """Return the ordinary outcomes of those steps, as `lossy` with their ranges."""
        found = {}
        for position, limits in self._limits.items():
            if limits:
                holds = f"it holds {', and '.join(limits[kind] for kind in sorted(limits))}"
                outcome = usual[position]
                reason = None if outcome.skip_code else outcome.reason
                reason = "; ".join(filter(None, [reason, holds]))
                found[position] = replace(
                    outcome,
                    status=Status.LOSSY,
                    reason=reason,
                    skip_code=None,
                    is_harmless_skip=False,
                )
        return found

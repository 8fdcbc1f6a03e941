"""Notes which way each comparison and clamp has gone, and steers inputs towards the other ways."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import numpy as np

from relaywatch.check.executions.program import FunctionProgram
from relaywatch.data.branches import BELOW, Branch, Gaps
from relaywatch.data.execution import Run, Variation
from relaywatch.inputs.search.changes import filled, sprinkled
from relaywatch.inputs.search.recipe import Recipe, Trait
from relaywatch.inputs.search.values import LARGEST_MODERATE, PARTICULAR, around

_LOGGED = Variation(logs_branches=True)
_LEVELS = (0.0, 1.0, -1.0, 8.0, -8.0, 100.0, -100.0, 1e4, -1e4, 1e7, -1e7)
_MOST_STEPS = 16  # towards one root. A linear function takes one
_Observed = Mapping[Branch, Gaps]


class BranchLog:
    """The sides that each branch of one snapshot has been seen to take."""

    def __init__(self, position: int) -> None:
        self._position = position
        self._seen: dict[Branch, frozenset[int]] = defaultdict(frozenset)

    @property
    def missing(self) -> list[tuple[Branch, int]]:
        """Each branch that has been reached, with each side that it has not taken."""
        return [(b, side) for b, seen in self._seen.items() for side in sorted(b.sides - seen)]

    @property
    def never_held(self) -> tuple[str, ...]:
        """The outcomes that did not occur, in words."""
        texts = (text for branch, seen in self._seen.items() for text in branch.never_held(seen))
        return tuple(dict.fromkeys(texts))

    def observe(self, program: FunctionProgram) -> _Observed:
        """Make each of a program's calls, and return the gaps of the last."""
        observed: _Observed = {}
        for call in dict.fromkeys(program.calls(self._position)):
            run = program.run_calls(self._position, (call,), _LOGGED)
            observed = run.branches if isinstance(run, Run) else {}
            for branch, gaps in observed.items():
                self._seen[branch] |= gaps.sides
        return observed


class Steering:
    """Fills a parameter with one value, and solves for the value that reaches a missing side.

    `observe` runs a recipe for the log. `only` is the parameter, or None for all the data.
    """

    def __init__(
        self,
        log: BranchLog,
        observe: Callable[[Recipe], _Observed],
        only: int | None,
        traits: Trait,
    ) -> None:
        self._log, self._observe, self._only, self._traits = log, observe, only, traits
        self._observed: dict[float, _Observed] = {}

    def recipes(self) -> Iterator[Recipe]:
        """Yield those that take a side for the first time, or lie around a branch's threshold."""
        for level in _LEVELS:
            if not (missing := set(self._log.missing)):
                return
            self._at(level)
            if missing - set(self._log.missing):
                yield self._filled(level)
        for branch, side in self._log.missing:
            if (branch, side) in self._log.missing and (
                root := self._root(branch, side)
            ) is not None:
                traits = self._filled(root).traits | Trait.NEAR_TIES
                yield replace(self._filled(root), traits=traits)
                exact = [float(f"{root:.{digits}g}") for digits in (3, 5)]
                close = [float(np.nextafter(np.float32(root), end)) for end in (-np.inf, np.inf)]
                change = sprinkled([*exact, *close, *around(root)])
                yield Recipe(PARTICULAR, change, traits, only=self._only)

    def _filled(self, level: float) -> Recipe:
        traits = self._traits | Trait.ILL_CONDITIONED
        traits |= Trait.EXTREME if abs(level) > LARGEST_MODERATE else Trait.NONE
        return Recipe(f"{{}} is {level:g} everywhere", filled(level), traits, only=self._only)

    def _at(self, level: float) -> _Observed:
        if level not in self._observed:
            self._observed[level] = self._observe(self._filled(level))
        return self._observed[level]

    def _root(self, branch: Branch, side: int) -> float | None:
        from scipy.optimize import brentq  # which is slow to import, and seldom needed

        def gap(level: float) -> float:
            gaps = self._at(level)[branch]
            return gaps.low if side == BELOW else gaps.high

        levels = sorted(level for level, observed in self._observed.items() if branch in observed)
        brackets = [pair for pair in pairwise(levels) if gap(pair[0]) * gap(pair[1]) < 0]
        for low, high in sorted(brackets, key=lambda pair: abs(sum(pair)))[:1]:
            with suppress(KeyError, ValueError):  # the branch is not reached on the way
                return float(brentq(gap, low, high, rtol=1e-8, maxiter=_MOST_STEPS, disp=False))
        return None

"""Runs the original on one candidate, and finds out what of its results is defined."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from relaywatch.check.context import NoProgress, WarningLog
from relaywatch.check.executions.program import FunctionProgram
from relaywatch.check.executions.runner import FunctionRunner
from relaywatch.check.executions.snapshot_runs import Slot
from relaywatch.check.executions.undefined import STRICTLY_CHECKED, TIES_CHECKED, undefined_by
from relaywatch.check.input_search.budget import Budget
from relaywatch.check.steps.comparison import History, compare
from relaywatch.data.dtypes import is_float
from relaywatch.data.execution import Run, UndefinedKind, Variation
from relaywatch.data.tensors import Array, Tensor
from relaywatch.execute.failure import Failure, FailureKind
from relaywatch.inputs.search.recipe import Candidate, Trait
from relaywatch.results import WarningCode

_MOST_INTERPRETED = 1024  # iterations
_MOST_DEFINED = 500_000_000  # the work of a call whose operators are compared with definitions
_SPOIL_EVERYTHING = {UndefinedKind.WRITE, UndefinedKind.ASSUMPTION}
_NOT_THE_INPUTS = (FailureKind.NOT_BUILT, FailureKind.ILL_FORMED, FailureKind.OWN_ERROR)


@dataclass(frozen=True)
class Trial:
    """A candidate on which the original runs. `compiled` is `runner` without the interpreter."""

    candidate: Candidate
    runner: FunctionRunner
    compiled: FunctionRunner
    on_unchecked: Callable[[Failure], None] = lambda _: None  # told if the checks do not build

    @cached_property
    def undefined(self) -> Mapping[Slot, Array] | None:
        """Masks of the results that may be anything. None if the inputs are not valid at all."""
        # A device's lowering of a reduction may break a tie in another way.
        return self._undefined(TIES_CHECKED if self.runner.program.device else STRICTLY_CHECKED)

    @cached_property
    def undefined_or_tied(self) -> Mapping[Slot, Array] | None:
        """The same, with what depends on a tie, which a reference may break in another way."""
        return self._undefined(TIES_CHECKED)

    def _undefined(self, checked: Variation) -> Mapping[Slot, Array] | None:
        original = self.compiled.original
        run = original.run(checked)
        if isinstance(run, Failure) and run.kind in _NOT_THE_INPUTS:
            self.on_unchecked(run)
        if not isinstance(run, Run) or _SPOIL_EVERYTHING & run.undefined.keys():
            return None
        if run.has_unchecked_kernels and not self.has_finite_inputs:
            return None  # nothing would notice a `max` of NaN
        found = undefined_by(original, set(UndefinedKind), checked)
        return {} if found is None else found.elements

    @property
    def is_wholly_defined(self) -> bool:
        """Whether the original does nothing undefined, even where no result depends on it."""
        run = self.compiled.original.run(STRICTLY_CHECKED)
        return isinstance(run, Run) and run.undefined.keys() <= {UndefinedKind.NAN}

    @cached_property
    def has_finite_inputs(self) -> bool:
        """Whether the search put in no NaN or infinity."""
        return is_finite(self.candidate)


def is_finite(candidate: Candidate) -> bool:
    """Whether the search put no NaN or infinity in a candidate."""
    values = [candidate.inputs[at] for at in candidate.changed]
    arrays = [v.array for v in values if isinstance(v, Tensor) and is_float(v.dtype)]
    arrays += [np.array(value) for value in values if isinstance(value, float)]
    return all(np.isfinite(each).all() for each in arrays)


def program_for(usual: FunctionRunner, candidate: Candidate, budget: Budget) -> FunctionProgram:
    """Return the function's program with the candidate as its one call. It gives no warnings."""
    program, sets = usual.program, usual.program.argument_sets
    growth = max(1, budget.work(candidate.sizes) / max(1, budget.work(sets.sizes[-1])))
    return replace(
        program,
        context=replace(program.context, progress=NoProgress(), warnings=WarningLog()),
        argument_sets=replace(
            sets, inputs=(candidate.inputs,), sizes=(candidate.sizes,), is_searched=True
        ),
        usual_seconds=usual.original.result.seconds * growth,
    )


def is_safe(program: FunctionProgram, candidate: Candidate) -> bool:
    """Whether the original can be run on the candidate without leaving its buffers."""
    if Trait.UNSAFE not in candidate.recipe.traits:
        return True
    run = program.run(program.start, STRICTLY_CHECKED)
    if not isinstance(run, Run) or run.has_unchecked_kernels or run.calls_out:
        return False
    return (
        not {UndefinedKind.READ, UndefinedKind.DIVISOR, *_SPOIL_EVERYTHING} & run.undefined.keys()
    )


def start_trial(
    usual: FunctionRunner, candidate: Candidate, budget: Budget, ahead: int | None = None
) -> Trial | None:
    """Run the original. Return None if it fails on the candidate, or cannot safely be given it.

    `ahead` is a snapshot that will be needed next. If runs are slow, another worker starts on it.
    """
    program = program_for(usual, candidate, budget)
    if not is_safe(program, candidate):
        return None
    start, pool = program.start, program.context.pool
    if ahead is not None and usual.shares_work:
        pool.map(program.run, [start, ahead], is_heavy=True)
    run: Run | Failure | None = None
    if is_finite(candidate) and budget.work(candidate.sizes) <= _MOST_DEFINED:
        checked = program.run_checking_operators(start)
        if isinstance(checked, Run):
            program = program.checking(checked.operators.replaced)
            run = checked if program.device is None else None
    run = run or program.run(start)
    if not isinstance(run, Run):
        return None
    runner = FunctionRunner(replace(program, usual_seconds=run.seconds), run, usual.updated)
    is_small = budget.cost(candidate.sizes).iterations <= _MOST_INTERPRETED
    warn = partial(_warn_of_unchecked, usual.context.warnings)
    return Trial(candidate, _interpreted(runner) if is_small else runner, runner, warn)


def _warn_of_unchecked(warnings: WarningLog, failure: Failure) -> None:
    message = (
        "A step changes the results on some searched inputs, but those may not be valid, and the "
        f"kernels could not be built with the checks that would tell: {failure.reason}"
    )
    warnings.add(WarningCode.UNJUDGED_INPUTS, message)


def _interpreted(runner: FunctionRunner) -> FunctionRunner:
    """The same on the interpreter, if that disagrees. All compiled snapshots may share a fault."""
    program = runner.program
    if program.device is not None or not runner.original.result.kernels:
        return runner
    names = (name for change in program.changes.values() for name in change.snapshot.kernels)
    program = replace(program, interpreted=frozenset(names))
    run = program.run(program.start)
    if not isinstance(run, Run):
        return runner
    other = FunctionRunner(program, run, runner.updated)
    if other.original.tensors().keys() != runner.original.tensors().keys():
        return runner  # the interpreter does not report a returned value
    comparison = compare(History([other.original]), runner.original.narrow_only())
    return other if comparison.status.is_wrong else runner

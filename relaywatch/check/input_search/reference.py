"""Compares the original with its reference, on a candidate."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from relaywatch.check.entries import Entry
from relaywatch.check.executions.runner import FunctionRunner
from relaywatch.check.executions.undefined import STRICTLY_CHECKED
from relaywatch.check.input_search.budget import Budget
from relaywatch.check.input_search.judging import Judge
from relaywatch.check.input_search.trial import Trial, program_for
from relaywatch.check.original.reference import check_input, expected_results, reference_of
from relaywatch.check.original.stray_reads import undefined_by_stray_reads
from relaywatch.check.steps.outcome import Outcome
from relaywatch.data.execution import Run
from relaywatch.data.tensors import Tensor
from relaywatch.errors import UsageError
from relaywatch.frameworks.source import SourceModel
from relaywatch.inputs.search.recipe import Candidate, Trait
from relaywatch.results import Status


class ReferenceSearch:
    """Asks an entry's reference about the candidates on which it can be trusted."""

    def __init__(self, usual: FunctionRunner, entry: Entry, budget: Budget) -> None:
        self._usual, self._entry, self._budget = usual, entry, budget
        self._reference = reference_of(usual, entry)

    def is_wrong(self, candidate: Candidate, trial: Trial | None) -> bool:
        """Whether the original differs from the reference. `trial` is None if it is not valid."""
        return self._outcome(candidate, trial, replace(self._entry, keep_witness=None)) is not None

    def outcome(self, candidate: Candidate, trial: Trial | None) -> Outcome | None:
        """Return the outcome of `input` if it is wrong, and keep its witness."""
        return self._outcome(candidate, trial, self._entry)

    def _outcome(self, candidate: Candidate, trial: Trial | None, entry: Entry) -> Outcome | None:
        traits, reference = candidate.recipe.traits, self._reference
        is_model = isinstance(reference, SourceModel)
        if Trait.ILL_CONDITIONED in traits or not (is_model or callable(reference)):
            return None
        if isinstance(reference, SourceModel) and reference.tolerance is not None:
            return None  # a quantised model is right only on the values that it was calibrated for
        # A framework refuses an index that it does not define. A user's function may not.
        framework_decides = is_model and Trait.FROM_THE_END in traits
        trial = trial or (self._anyway(candidate) if framework_decides else None)
        if trial is None:
            return None
        stray_reads = undefined_by_stray_reads(trial.compiled) if framework_decides else None
        try:
            outcome, _ = check_input(trial.compiled, entry, stray_reads)
        except UsageError:  # the reference does not take these inputs
            return None
        if outcome.status is not Status.DRIFT or outcome.compared_values is None:
            return None
        undefined = {} if framework_decides else trial.undefined_or_tied
        if undefined is None:
            return None
        compared = outcome.compared_values.compared
        if not is_model and [each.before for each in compared] == self._usual_results:
            return None  # a function that returns a stored answer knows nothing of these inputs
        has_other_shape = any(each.before.shape != each.after.shape for each in compared)
        wrong = Judge(trial, self._usual).wrong_elements(compared, undefined, False)
        return outcome if stray_reads or (has_other_shape and not undefined) or any(wrong) else None

    @cached_property
    def _usual_results(self) -> list[Tensor]:
        return [Tensor.of(np.ma.getdata(each)) for each in expected_results(self._usual)]

    def _anyway(self, candidate: Candidate) -> Trial | None:
        """A trial on inputs that take the original out of bounds, where it is run with checks."""
        program = program_for(self._usual, candidate, self._budget)
        run = program.run(program.start, STRICTLY_CHECKED)
        if not isinstance(run, Run) or run.has_unchecked_kernels or run.calls_out:
            return None
        runner = FunctionRunner(program, run, self._usual.updated)
        return Trial(candidate, runner, runner)

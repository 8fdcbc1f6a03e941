"""Tries one candidate after another, until a step is wrong or the budget is spent."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from itertools import count, islice
from operator import or_

from relaywatch.check.entries import Entry
from relaywatch.check.executions.runner import FunctionRunner
from relaywatch.check.input_search.blame import StepFinder
from relaywatch.check.input_search.branches import BranchLog, Steering
from relaywatch.check.input_search.budget import Budget, OutOfWork
from relaywatch.check.input_search.conditions import Conditions
from relaywatch.check.input_search.constants import constants_by_position
from relaywatch.check.input_search.inner_tensors import InnerTensors
from relaywatch.check.input_search.judging import Judge, Judgement, UsualStep
from relaywatch.check.input_search.lossy import LossyRanges
from relaywatch.check.input_search.reference import ReferenceSearch
from relaywatch.check.input_search.thresholds import least_extreme
from relaywatch.check.input_search.trial import Trial, is_safe, program_for, start_trial
from relaywatch.check.steps.outcome import Outcome
from relaywatch.data.branches import Branch, Gaps
from relaywatch.data.constants import Constants
from relaywatch.data.dtypes import is_float
from relaywatch.data.execution import Run
from relaywatch.data.graph import Event
from relaywatch.data.signature import Sizes
from relaywatch.data.tensors import Array, Value
from relaywatch.inputs.search.constants import CompileConstants
from relaywatch.inputs.search.recipe import Candidate, Recipe, Trait
from relaywatch.inputs.search.sizes import size_recipes, sizes_to_try
from relaywatch.inputs.search.space import InputSpace
from relaywatch.inputs.search.values import ValueRecipes
from relaywatch.results import FindingKind

_MOST_STEERED = 3  # parameters, each by itself
_SIZES_WITH_VALUES = 3
_TRIED_AHEAD = 2  # on the original, during the compile. The check waits for them


@dataclass
class SearchResult:
    """The outcomes that replace the ordinary ones, by position, and what the search covered."""

    outcomes: dict[int, Outcome] = field(default_factory=dict)
    witness: tuple[Value, ...] | None = None
    sizes: list[Sizes] = field(default_factory=list)  # of each call that was compared
    never_held: tuple[str, ...] = ()
    kernels_called: frozenset[str] = frozenset()


def search_inputs(
    runner: FunctionRunner, space: InputSpace, outcomes: Mapping[int, Outcome], entry: Entry | None
) -> SearchResult:
    """Search a function whose `outcomes` on ordinary inputs are all right.

    `entry` is given if the original is to be compared with its reference too.
    """
    return _Search(runner, space, outcomes, entry).run()


def start_search(runner: FunctionRunner, space: InputSpace) -> None:
    """Have a spare worker make the search's first call on the last snapshot, which may be slow."""
    runner.context.pool.start([lambda: _Search(runner, space, {}, None).run_first_on_last()])


class _Search:
    def __init__(
        self,
        usual: FunctionRunner,
        space: InputSpace,
        outcomes: Mapping[int, Outcome],
        entry: Entry | None,
    ) -> None:
        self._usual, self._space, self._outcomes = usual, space, outcomes
        self._is_thorough = usual.context.options.effort == "thorough"
        nodes = (
            sum(n.kind in ("operator", "kernel") for n in space.graph.nodes) if space.graph else 1
        )
        self._budget = Budget.to_search(usual.program, nodes, is_thorough=self._is_thorough)
        self._finder, self._log = StepFinder(usual, outcomes), BranchLog(usual.program.start)
        self._reference = ReferenceSearch(usual, entry, self._budget) if entry else None
        self._lossy, self._result = LossyRanges(space), SearchResult()
        self._tried, self._numbers = set(space.usual.inputs), count()

    def run(self) -> SearchResult:
        is_ahead = self._usual.context.pool.is_ahead and self._usual.shares_work
        if self._finder.last is None and self._reference is None and not is_ahead:
            return self._result
        self._log.observe(self._usual.program)
        if self._usual.program.is_simulated and self._finder.last is not None:
            last = self._usual.runs_at(self._finder.last).run()
            stores = sum(last.simulated.values()) // len(last.calls) if isinstance(last, Run) else 0
            self._budget.simulated_stores = stores
        with suppress(OutOfWork):
            for recipe in islice(self._recipes(), _TRIED_AHEAD if is_ahead else None):
                if self._try(recipe):
                    break
                if not (self._space.free_symbols or self._budget.affords(self._space.sizes)):
                    break
        outcomes = self._lossy.outcomes(self._outcomes) | self._result.outcomes
        return replace(self._result, outcomes=outcomes, never_held=self._log.never_held)

    def run_first_on_last(self) -> None:
        recipe = next(self._recipes(), None)
        if recipe is not None and Trait.UNSAFE not in recipe.traits and not recipe.sizes:
            candidate = self._space.make(replace(recipe, number=next(self._numbers)))
            program = program_for(self._usual, candidate, self._budget)
            program.run(max(program.changes))

    def _recipes(self) -> Iterator[Recipe]:
        space = self._space
        values = ValueRecipes(space, lambda: self._constants, self._is_thorough)
        families = values.families() if space.free_parameters else []
        yield from _in_turn([*families[:1], self._size_recipes(), *families[1:]])
        if space.free_parameters:
            yield from self._steered(self._log)
            yield from self._steered_to_new_constants()
            yield from self._through_linear_layers(values)
        for resized in islice(self._size_recipes(), _SIZES_WITH_VALUES * self._is_thorough):
            yield from (replace(each, sizes=resized.sizes) for each in _in_turn(values.families()))

    def _size_recipes(self) -> Iterator[Recipe]:
        if self._space.free_symbols:
            yield from size_recipes(self._space, self._sizes)

    def _steered(self, log: BranchLog) -> Iterator[Recipe]:
        space, data = self._space, self._space.data_parameters
        traits = Trait.UNSAFE if space.has_integers else Trait.NONE
        for only in [None, *(data[:_MOST_STEERED] if len(data) > 1 else ())]:
            yield from Steering(log, partial(self._observe, log), only, traits).recipes()

    def _steered_to_new_constants(self) -> Iterator[Recipe]:
        """A pass may have added a test of its own. The last to add a constant is taken."""
        seen, latest = Constants(), None
        for position, constants in self._constants_by_position.items():
            is_new = any(0 < abs(value) < 1e30 for value in constants.values - seen.values)
            seen, latest = seen | constants, position if is_new else latest
        if latest is not None and latest != self._usual.program.start:
            log = BranchLog(latest)
            log.observe(self._usual.program)
            yield from self._steered(log)

    def _through_linear_layers(self, values: ValueRecipes) -> Iterator[Recipe]:
        space = self._space
        for at in space.data_parameters[:_MOST_STEERED] if space.graph else ():
            ordinary = space.array(space.usual.inputs[-1], at)
            if is_float(ordinary.dtype.name) and not space.constraints(space.sizes)[at].positive:
                inner = InnerTensors(at, ordinary, partial(self._trace, at))
                yield from inner.recipes(values.for_an_inner_tensor)

    def _trace(self, at: int, array: Array) -> Sequence[Event]:
        self._budget.spend(self._space.sizes)
        candidate = self._space.make(Recipe("", lambda _: array, only=at))
        program = program_for(self._usual, candidate, self._budget)
        run = program.run_calls(program.start, program.calls(program.start)[:1], traced=True)
        return run.calls[0].events if isinstance(run, Run) else ()

    def _observe(self, log: BranchLog, recipe: Recipe) -> Mapping[Branch, Gaps]:
        self._budget.spend(self._space.sizes)
        candidate = self._space.make(recipe)
        program = program_for(self._usual, candidate, self._budget)
        return log.observe(program) if is_safe(program, candidate) else {}

    @cached_property
    def _constants_by_position(self) -> dict[int, Constants]:
        return constants_by_position(self._usual)

    @cached_property
    def _constants(self) -> CompileConstants:
        original, *later = self._constants_by_position.values()
        return CompileConstants(original, reduce(or_, later, Constants()), self._space.has_integers)

    @cached_property
    def _sizes(self) -> list[list[int]]:
        return sizes_to_try(self._space, self._constants, self._is_thorough)

    def _try(self, recipe: Recipe) -> bool:
        """Returns whether a step is wrong on it."""
        if not self._budget.affords({**self._space.sizes, **recipe.sizes}):
            return False
        candidate = self._space.make(replace(recipe, number=next(self._numbers)))
        if candidate.inputs in self._tried:
            return False
        self._tried.add(candidate.inputs)
        self._budget.spend(candidate.sizes)
        self._usual.context.progress.advance(0, "other inputs")
        trial = start_trial(self._usual, candidate, self._budget, ahead=self._finder.last)
        if trial is not None:
            self._result.sizes.append(candidate.sizes)
            if self._log.missing or trial.runner.kernels_called - self._usual.kernels_called:
                self._log.observe(trial.compiled.program)
        if self._reference is not None and self._reference.is_wrong(candidate, trial):
            return self._blame_input(self._reference, candidate)
        if trial is None:
            return False
        is_wrong = any(self._blame(trial, *suspect) for suspect in self._finder.suspects(trial))
        self._result.kernels_called |= trial.runner.kernels_called
        return is_wrong

    def _blame(self, trial: Trial, step: UsualStep, judgement: Judgement) -> bool:
        budget, candidate = self._budget.to_explain(), trial.candidate

        def judged(test: Callable[[Judge], bool], each: Candidate) -> bool:
            budget.spend(each.sizes)
            other = start_trial(self._usual, each, self._budget)
            return other is not None and test(Judge(other, self._usual))

        if judgement is Judgement.LOSSY:
            differs = partial(judged, lambda judge: judge.judge(step) is not Judgement.RIGHT)
            self._lossy.add(step, trial, differs)
            return False
        failure = Judge(trial, self._usual).failure(step.before, step.after)
        if Trait.EXTREME in candidate.recipe.traits and trial.has_finite_inputs and not failure:
            # Far enough out, float64 fails too. Where the two first differ, it says which is right.
            with suppress(OutOfWork):
                differs = partial(
                    judged, lambda judge: judge.differ_at_all(step.before, step.after)
                )
                edge, passing = least_extreme(self._space, candidate, differs)
                is_better = partial(judged, lambda j: j.is_more_accurate(step.before, step.after))
                if passing and differs(edge) and is_better(edge):
                    return False
        # An overflow is blamed where float64 has it too, but it starts long before that.
        failing = {Judgement.WRONG} if step.approximates else {Judgement.WRONG, Judgement.LOSSY}
        fails = partial(judged, lambda judge: judge.judge(step) in failing)
        is_slow = failure is not None and failure.kind is FindingKind.HUNG
        witness, condition = self._explained(candidate, _out_of_work if is_slow else fails)
        return any(
            self._found(step.after, each.candidate, self._finder.outcome(each, step), condition)
            for each in filter(None, [start_trial(self._usual, witness, self._budget), trial])
        )

    def _blame_input(self, reference: ReferenceSearch, candidate: Candidate) -> bool:
        budget = self._budget.to_explain()

        def fails(each: Candidate) -> bool:
            budget.spend(each.sizes)
            return reference.is_wrong(each, start_trial(self._usual, each, self._budget))

        witness, condition = self._explained(candidate, fails)
        outcome = reference.outcome(witness, start_trial(self._usual, witness, self._budget))
        return self._found(self._usual.program.start, witness, outcome, condition)

    def _explained(
        self, candidate: Candidate, fails: Callable[[Candidate], bool]
    ) -> tuple[Candidate, str]:
        sizes = [size for rank in self._sizes for size in rank]
        conditions = Conditions(self._space, candidate, fails, sizes, self._constants.values)
        words = conditions.describe()
        return conditions.witness, words

    def _found(
        self, position: int, witness: Candidate, outcome: Outcome | None, condition: str
    ) -> bool:
        if outcome is None or not outcome.status.is_wrong:
            return False
        self._result.outcomes[position] = replace(outcome, condition=condition)
        self._result.witness = witness.inputs
        return True


def _out_of_work(_: Candidate) -> bool:
    raise OutOfWork


def _in_turn(families: Iterable[Iterator[Recipe]]) -> Iterator[Recipe]:
    """One of each in turn, so that a short search has the best of every family."""
    waiting = deque(families)
    while waiting:
        family = waiting.popleft()
        if (recipe := next(family, None)) is not None:
            yield recipe
            waiting.append(family)

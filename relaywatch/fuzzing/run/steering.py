"""Chooses seeds: towards programs that make passes act, and away from what is already known."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cache
from random import Random
from statistics import fmean

from relaywatch.fuzzing.generate.seeds import Form, ProgramSeed
from relaywatch.fuzzing.results.folder import Learnt
from relaywatch.fuzzing.results.programs import ProgramResult
from relaywatch.fuzzing.run.stock import stock_passes
from relaywatch.ir.generating import Generator

# What models are mostly made of, and so what passes mostly rewrite.
_COMMON = (
    *("add", "add", "add", "multiply", "multiply", "subtract", "divide", "negative", "matmul"),
    *("matmul", "reshape", "permute_dims", "concat", "split", "strided_slice", "astype", "sum"),
    *("mean", "max", "maximum", "minimum", "clip", "exp", "sqrt", "power", "where", "expand_dims"),
    *("nn.relu", "nn.softmax", "nn.conv2d", "nn.pad", "nn.batch_norm", "nn.max_pool2d", "take"),
)
_KERNELS = ("matmul", "sum", "max", "nn.conv2d", "nn.softmax", "nn.avg_pool2d", "nn.layer_norm")
# Lowering takes ten times as long, so it is rare until the passes are seen to need it.
_FORMS = {Form.GRAPH: 30, Form.LEGALIZED: 0.5, Form.KERNEL: 0.5}
_FORMS_FOR_KERNELS = {Form.LEGALIZED: 10, Form.KERNEL: 30}
_EXAMPLES_OF_A_CHANGE, _MOST_VARIATIONS, _CANDIDATES = 6, 6, 4
_ENOUGH, _ENOUGH_FAILURES = 24, 4  # checks of one change


class Steering:
    """Learns from each program. A feature is an operator, a pass, a form, or a change of a pass.

    `_tried` counts the programs with each feature. `_wasted` counts those that taught nothing,
    since they met a bug that is known, were refused, or could not be checked. `_examples` has the
    simplest seeds that showed each change, and new programs are varied from them.
    """

    def __init__(self, learnt: Learnt) -> None:
        self._tried, self._wasted = Counter(learnt.tried), Counter(learnt.wasted)
        self._examples = dict(learnt.examples)

    def learnt(self) -> Learnt:
        """Return what it has learnt, to be saved or sent."""
        return Learnt(dict(self._tried), dict(self._wasted), dict(self._examples))

    def note(self, result: ProgramResult) -> None:
        """Learn from a program."""
        seed = result.seed
        for change in result.changes if result.cause is None else ():
            examples = {*self._examples.get(change, ()), str(seed)}
            self._examples[change] = tuple(sorted(examples, key=_length)[:_EXAMPLES_OF_A_CHANGE])
        if result.was_run:
            features = {*seed.operators, *result.changes, *result.passes, str(seed.form)}
            self._tried.update(features)
            self._wasted.update(features if result.cause is not None else ())

    def novelty(self, changes: Sequence[str]) -> float:
        """Return how much is left to learn from a program that passes change in these ways."""
        return max(map(self._weight, changes), default=0.0)

    def is_seldom_checked(self, changes: Sequence[str]) -> bool:
        """Whether a check of such a program is worth more than a search for other changes."""
        useful = (change for change in changes if self._wasted[change] < _ENOUGH_FAILURES)
        return any(self._tried[change] * (1 + change.count(" ")) < _ENOUGH for change in useful)

    def _use(self, feature: str) -> float:
        return (1 - self._wasted[feature] / (self._tried[feature] + 1)) ** 2

    def _weight(self, feature: str) -> float:
        # A change of few operators is one rewrite, and one of many is mostly several.
        return self._use(feature) / (1 + self._tried[feature]) / (1 + feature.count(" "))

    def for_stock_passes(self, generator: Generator, random: Random) -> ProgramSeed:
        """Return the seed of a program for TVM's own passes and schedules."""
        patterns = [each.patterns for stage in generator.stages for each in stage if each.patterns]

        def candidate() -> ProgramSeed:
            choice = random.random()
            if choice < 0.2 and self._examples:
                return self._varied(random)
            if choice < 0.45:
                names = random.choice(random.choice(patterns)).split(",")
                return _seed([*names, *self._companions(random, 0, 0, 1)], random)
            if choice < 0.65:
                first = random.choice([*_KERNELS, *_KERNELS, *_COMMON])
                return _seed([first, *self._companions(random, 0, 1, 2)], random, Form.KERNEL)
            return self._of_any_operator(generator, random)

        def worth(seed: ProgramSeed) -> float:
            passes = [self._use(each.name) for each, _ in stock_passes(generator, seed)]
            return min(map(self._use, seed.operators)) * fmean(passes or [self._use(seed.form)])

        seeds = [candidate() for _ in range(_CANDIDATES)]
        return random.choices(seeds, [worth(seed) for seed in seeds])[0]

    def for_own_passes(
        self,
        generator: Generator,
        mentioned: Sequence[str],
        random: Random,
        *,
        on_kernels: bool = False,
    ) -> ProgramSeed:
        """Return the seed of a program that the user's passes may change.

        `on_kernels` says that they cannot change a graph.
        """
        if self._examples and random.random() < 0.3:
            return self._varied(random)
        if mentioned and random.random() < 0.8:
            names = random.choice(_neighbours(tuple(mentioned), random.choice((1, 2, 2, 2, 3, 4))))
            names = (*random.sample(names, len(names)), *self._companions(random, 0, 0, 0, 1))
            seed = _seed(names, random)
        elif random.random() < 0.5:
            seed = _seed(self._companions(random, 1, 2, 2, 3), random)
        else:
            seed = self._of_any_operator(generator, random)
        at_first = _FORMS_FOR_KERNELS if on_kernels else _FORMS
        changed = [self._tried[str(form)] + weight for form, weight in at_first.items()]
        weights = [max(count, sum(changed) / 100) for count in changed]
        return ProgramSeed(seed.operators, seed.numbers, random.choices([*at_first], weights)[0])

    def _of_any_operator(self, generator: Generator, random: Random) -> ProgramSeed:
        known = list(generator.operators())
        weights = [self._weight(name) for name in known]
        names = random.choices(known, weights, k=random.choice((1, 1, 2)))
        names += self._companions(random, 0, 0, 1, 2)
        return _seed(random.sample(names, len(names)), random)

    def _companions(self, random: Random, *counts: int) -> list[str]:
        return random.choices(_COMMON, list(map(self._use, _COMMON)), k=random.choice(counts))

    def _varied(self, random: Random) -> ProgramSeed:
        changes = sorted(self._examples)
        change = random.choices(changes, list(map(self._weight, changes)))[0]
        seed = ProgramSeed.parse(random.choice(self._examples[change]))
        numbers = seed.numbers[:_MOST_VARIATIONS]
        return ProgramSeed(seed.operators, numbers, seed.form).varied(random.randrange(10_000))


@cache
def _neighbours(mentioned: tuple[str, ...], count: int) -> list[tuple[str, ...]]:
    """The groups of operators that are named together, and so are likely to be of one pattern."""
    groups = (mentioned[at : at + count] for at in range(len(mentioned)))
    return sorted({tuple(sorted(set(group))) for group in groups})


def _seed(names: Sequence[str], random: Random, form: Form = Form.GRAPH) -> ProgramSeed:
    return ProgramSeed(tuple(dict.fromkeys(names)), (random.randrange(1_000_000),), form)


def _length(seed: str) -> tuple[int, int, str]:
    return seed.count(","), seed.rpartition(":")[2].count("."), seed[::-1]

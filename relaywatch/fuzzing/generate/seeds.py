"""A program's seed, and the plan of calls that it stands for."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from random import Random

from relaywatch.errors import UsageError
from relaywatch.results._enum import TextEnum

_TEXT = re.compile(
    r"(?:(legalized|kernel)/)?([\w.]+(?:,[\w.]+){0,19}):(\d{1,18}(?:\.\d{1,18}){0,19})"
)
_MOST_CALLS = 8


class Form(TextEnum):
    """How far a program is lowered before it is checked."""

    GRAPH = "graph"
    LEGALIZED = "legalized"
    KERNEL = "kernel"  # one PrimFunc, with a random schedule


@dataclass(frozen=True)
class PlannedCall:
    """An operator, with the seeds that choose its main operand, and all its other arguments."""

    operator: str
    wiring: int
    arguments: int


@dataclass(frozen=True)
class Plan:
    """The calls of a program. `style` seeds its first tensor, and what all its calls share."""

    style: int
    calls: tuple[PlannedCall, ...]


@dataclass(frozen=True)
class ProgramSeed:
    """All that a program and its passes depend on, so that nothing learnt is needed to replay it.

    The first of `numbers` draws a plan from `operators`, and each later one varies that plan.
    """

    operators: tuple[str, ...]
    numbers: tuple[int, ...]
    form: Form = Form.GRAPH

    def __str__(self) -> str:
        form = "" if self.form is Form.GRAPH else f"{self.form}/"
        return f"{form}{','.join(self.operators)}:{'.'.join(map(str, self.numbers))}"

    @staticmethod
    def parse(text: str) -> ProgramSeed:
        """Return the seed that prints as `text`. Raises `UsageError`."""
        if (found := _TEXT.fullmatch(text.strip())) is None:
            raise UsageError(
                f"{text!r} is not a program's seed. Copy one from a bug, such as matmul,add:1234."
            )
        numbers = tuple(map(int, found[3].split(".")))
        return ProgramSeed(tuple(found[2].split(",")), numbers, Form(found[1] or "graph"))

    def varied(self, number: int) -> ProgramSeed:
        """Return the seed of a program that differs from this one in a few choices."""
        return replace(self, numbers=(*self.numbers, number))

    def random(self, purpose: str) -> Random:
        """Return a source of choices that is the same whenever this seed is used."""
        return Random(f"{purpose} {self}")

    def plan(self) -> Plan:
        """Return the calls to make."""
        random = Random(self.numbers[0])
        names = list(self.operators)  # in order, so that `a,b` is most often b(a(x))
        for _ in range(random.choice((0, 1, 1, 2, 3, 4)) + (len(names) == 1)):
            names.insert(random.randint(0, len(names)), random.choice(self.operators))
        plan = Plan(random.getrandbits(32), tuple(_call(name, random) for name in names))
        for number in self.numbers[1:]:
            random = Random(number)
            for _ in range(random.randint(1, 3)):
                plan = self._changed(plan, random)
        return plan

    def _changed(self, plan: Plan, random: Random) -> Plan:
        calls, at, choice = list(plan.calls), random.randrange(len(plan.calls)), random.random()
        if choice < 0.35:
            return replace(plan, style=random.getrandbits(32))
        if choice < 0.75:
            calls[at] = replace(calls[at], arguments=random.getrandbits(32))
        elif choice < 0.88 and len(calls) > 1:
            del calls[at]
        elif len(calls) < _MOST_CALLS:
            calls.insert(at + 1, _call(random.choice(self.operators), random))
        return replace(plan, calls=tuple(calls))


def _call(operator: str, random: Random) -> PlannedCall:
    return PlannedCall(operator, random.getrandbits(32), random.getrandbits(32))

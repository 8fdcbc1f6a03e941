"""Makes the program that a seed stands for, by wiring its planned calls together."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from random import Random
from typing import Any

from relaywatch.data.generated import GeneratedProgram, GeneratedTensor
from relaywatch.data.operators import Operator
from relaywatch.data.signature import size_of
from relaywatch.fuzzing.generate.calls import ValidCall, draw_arguments, validated
from relaywatch.fuzzing.generate.choices import Choices
from relaywatch.fuzzing.generate.seeds import Form, Plan, PlannedCall, ProgramSeed
from relaywatch.fuzzing.generate.tensors import Tensors
from relaywatch.ir.generating import Generator

_ATTEMPTS_ON_THE_WANTED, _ATTEMPTS_ON_OTHERS, _ATTEMPTS_ON_NEW = 10, 4, 24


def generate(generator: Generator, seed: ProgramSeed) -> GeneratedProgram | None:
    """Return the seed's program, or None if none of its calls could be made valid."""
    program = _Wiring(generator, seed.plan()).program()
    if program is None or seed.form is Form.GRAPH:
        return program
    lower = generator.legalized if seed.form is Form.LEGALIZED else generator.as_kernel
    try:
        return replace(program, module=lower(program.module))
    except Exception:  # the programs that are graphs report these failures
        return None


class _Wiring:
    def __init__(self, generator: Generator, plan: Plan) -> None:
        known = generator.operators()
        self._parameters = {c.operator: {p.name: p for p in known[c.operator]} for c in plan.calls}
        self._plan, self._writer, self._random = plan, generator.writer(), Random(plan.style)
        self._tensors = Tensors(self._writer, self._random)
        self._made: list[tuple[str, GeneratedTensor, ValidCall]] = []  # each with its main operand
        self._unshaped: list[Any] = []  # results that no call may read

    def program(self) -> GeneratedProgram | None:
        tensors, random = self._tensors, self._random
        rank = next(filter(None, map(self._rank_of, self._parameters)), None)
        dims = tensors.shape(random, rank, is_image=rank is not None)
        tensors.inputs.append(tensors.new(random, dims, tensors.dtype, constant_chance=0.06))
        for planned in self._plan.calls:
            self._add(planned)
        outputs = tensors.unused()
        if tensors.form.keeps_dead_code:
            outputs = outputs[-1:]
        if (inner := [t for t in tensors.computed if t in tensors.used]) and random.random() < 0.15:
            outputs.append(random.choice(inner))
        if not (results := [*(output.expression for output in outputs), *self._unshaped]):
            return None
        operators: list[Operator] = [call.typed.operator for _, _, call in self._made]
        dtypes = frozenset(tensor.dtype for tensor in (*tensors.used, *tensors.computed))
        module, inputs = self._writer.finish(results, tensors.form), tensors.parameter_values
        return GeneratedProgram(module, tuple(operators), dtypes, inputs, tensors.sizes[0])

    def _rank_of(self, operator: str) -> int | None:
        layouts = (p.default for name, p in self._parameters[operator].items() if "layout" in name)
        return next((len(layout) for layout in layouts if layout), None)

    def _add(self, planned: PlannedCall) -> None:
        wiring, random = Random(planned.wiring), Random(planned.arguments)
        operator, choice = planned.operator, wiring.random()
        in_callee, is_packed = wiring.random() < 0.04, wiring.random() < 0.04
        twin = next((made for made in reversed(self._made) if made[0] == operator), None)
        attempts = self._attempts(operator, wiring, random)
        if twin is not None and choice < 0.5:
            attempts = self._like(twin[1], twin[2].arguments, choice, random, attempts)
        for x, arguments in attempts:
            if call := validated(self._writer, operator, arguments, self._tensors.sizes):
                self._made.append((operator, x, call))
                self._bind(x, call, in_callee, is_packed)
                return

    def _attempts(
        self, operator: str, wiring: Random, random: Random
    ) -> Iterator[tuple[GeneratedTensor, dict[str, Any]]]:
        for x in self._main_operands(operator, wiring, random):
            choices = Choices(operator, self._parameters[operator], x, self._tensors, random)
            if (arguments := draw_arguments(choices)) is not None:
                yield x, arguments

    def _main_operands(
        self, operator: str, wiring: Random, random: Random
    ) -> Iterator[GeneratedTensor]:
        """Most often the latest result; then others, and at last new tensors of any kind."""
        tensors = self._tensors
        earlier = [*tensors.inputs, *tensors.computed]
        wanted = (tensors.unused() or earlier)[-1] if wiring.random() < 0.8 else None
        yield from [wanted or wiring.choice(earlier)] * _ATTEMPTS_ON_THE_WANTED
        yield from random.choices(earlier, k=_ATTEMPTS_ON_OTHERS)
        rank = self._rank_of(operator)
        for _ in range(_ATTEMPTS_ON_NEW):
            dims = tensors.shape(random, rank, is_image=rank is not None)
            dtype = random.choice(("float32", "int32", "bool", tensors.random_dtype(random)))
            yield tensors.new(random, dims, dtype, constant_chance=0.06)

    def _like(
        self,
        x: GeneratedTensor,
        arguments: Mapping[str, Any],
        choice: float,
        random: Random,
        others: Iterator[tuple[GeneratedTensor, dict[str, Any]]],
    ) -> Iterator[tuple[GeneratedTensor, dict[str, Any]]]:
        """Yield calls like an earlier one, as passes that merge or combine calls look for."""

        def swapped(old: GeneratedTensor, new: GeneratedTensor) -> dict[str, Any]:
            return {name: new if value is old else value for name, value in arguments.items()}

        tensors = self._tensors
        if choice < 0.08:  # the very same call
            yield x, dict(arguments)
        elif choice < 0.22:  # the same attributes, on another branch
            alike = [t for t in tensors.unused() if t.dims == x.dims and t is not x]
            other = alike[-1] if alike else tensors.new(random, x.dims, x.dtype)
            yield other, swapped(x, other)
        else:  # the same operand, with one argument or all the others drawn again
            operator = next(name for name, _, call in self._made if call.arguments is arguments)
            for _ in range(_ATTEMPTS_ON_OTHERS):
                fresh = draw_arguments(
                    Choices(operator, self._parameters[operator], x, tensors, random)
                )
                changed = [n for n, value in (fresh or {}).items() if value != arguments.get(n)]
                if fresh and changed:
                    name = random.choice(changed)
                    yield x, {**arguments, name: fresh[name]} if choice < 0.38 else fresh
        yield from others

    def _bind(self, x: GeneratedTensor, call: ValidCall, in_callee: bool, is_packed: bool) -> None:
        tensors = self._tensors
        for value in call.arguments.values():
            members = value if isinstance(value, list | tuple) else [value]
            tensors.used.extend(each for each in members if isinstance(each, GeneratedTensor))
        if x not in (*tensors.inputs, *tensors.computed):
            tensors.inputs.append(x)
        expressions = self._writer.bind(call.typed, in_callee=in_callee and len(tensors.sizes) == 1)
        results = list(zip(expressions, call.results(), call.samples, strict=True))
        if len(results) > 1 and call.typed.operator.short_name.startswith("nn."):
            del results[1:]  # a layer's other results are statistics or masks, which models drop
        for expression, (dims, dtype), samples in results:
            if (
                dims is None
                or tuple(size_of(d, tensors.sizes[0]) for d in dims) != samples[0].shape
            ):
                self._unshaped.append(expression)
                continue
            result = GeneratedTensor(expression, dims, dtype, samples)
            if is_packed:
                result = replace(result, expression=self._writer.through_tuple([x, result], 1))
            tensors.computed.append(result)

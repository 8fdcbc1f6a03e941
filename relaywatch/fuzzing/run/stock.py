"""Chooses which of TVM's own passes a program is given, and in what order."""

from __future__ import annotations

from random import Random

from relaywatch.data.generated import GeneratedProgram, StockPass
from relaywatch.fuzzing.generate.seeds import Form, ProgramSeed
from relaywatch.ir.generating import Generator


def stock_passes(generator: Generator, seed: ProgramSeed) -> list[tuple[StockPass, str]]:
    """Return the passes with their arguments. A varied seed has those of the one it came from."""
    random, chosen = Random(f"passes {seed.numbers[0]}"), []
    for stage in generator.stages if seed.form is not Form.KERNEL else ():
        for each in random.sample(stage, len(stage)):
            is_wanted = any({*p.split(",")} <= {*seed.operators} for p in each.patterns)
            if random.random() < max(each.chance, 0.85 * is_wanted):
                chosen.append((each, random.choice(each.arguments)))
                if each.is_last:
                    return chosen
    return chosen


def is_within_preconditions(stock: StockPass, program: GeneratedProgram) -> bool:
    """Whether the pass's documentation says that it takes the program."""
    attributes = [item for operator in program.operators for item in operator.attrs]
    is_typed = stock.only_dtype is None or program.dtypes == {stock.only_dtype}
    return is_typed and not any(item in attributes for item in stock.not_with.items())

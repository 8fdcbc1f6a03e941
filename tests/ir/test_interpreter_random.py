"""Random expressions give the same bits interpreted and compiled."""

import random

import numpy as np
import pytest
from interpreter_kit import build, run, run_compiled, script

from relaywatch.ir.tir.interpreter import Fault, NoOpinion

EXPRESSIONS, ROWS = 12, 8
COMMON = ["({} + {})", "({} - {})", "({} * {})", "T.min({}, {})", "T.max({}, {})"]
COMMON += [f"T.Select({{}} {comparison} {{}}, {{}}, {{}})" for comparison in ("<", "<=", "==")]
INTEGER = [
    *COMMON,
    *(f"T.{name}({{}}, {{}})" for name in ("floordiv", "floormod", "truncdiv", "truncmod")),
    *(f"T.bitwise_{name}({{}}, {{}})" for name in ("and", "or", "xor")),
    *(f"T.shift_{side}({{}}, T.bitwise_and({{}}, T.TYPE(7)))" for side in ("left", "right")),
    "T.bitwise_not({})",
    "T.Cast('TYPE', T.Cast('float32', {}) * T.float32(0.75))",
]
FLOAT = [
    *COMMON,
    *(f"T.{name}({{}})" for name in ("floor", "ceil", "trunc", "round", "nearbyint", "abs")),
    "({} / {})",
    "T.sqrt(T.abs({}))",
    "T.Cast('TYPE', T.Cast('int32', {}))",
]


def expression(generator, forms, leaves, depth):
    """Each operand is a load of its own, which leaves the simplifier nothing to rewrite."""
    if depth == 0:
        return f"a[{next(leaves)}]"
    form = generator.choice(forms)
    depths = [generator.randrange(depth) for _ in range(form.count("{}"))]
    return form.format(*(expression(generator, forms, leaves, each) for each in depths))


def operands(generator, dtype):
    if "float" in dtype:
        return (generator.integers(-40, 40, 64) / generator.choice([2, 7], 64)).astype(dtype)
    # TVM's code generator assumes that unsigned types of 32 bits or more never wrap.
    limits = np.iinfo(dtype)
    return generator.integers(max(limits.min, -2000), min(limits.max, 2000), 64).astype(dtype)


@pytest.mark.parametrize(
    "dtype", ["int8", "uint8", "int16", "uint16", "int32", "int64", "float32", "float64"]
)
def test_random_expressions_match_compiled_code(dtype):
    shapes, values = random.Random(dtype), np.random.default_rng(0)
    forms = FLOAT if "float" in dtype else INTEGER
    sources = [expression(shapes, forms, iter(range(64)), 3) for _ in range(EXPRESSIONS)]
    cases = "".join(
        f"\n    if which == {index}:\n        out[0] = {source.replace('TYPE', dtype)}"
        for index, source in enumerate(sources)
    )
    function = script(
        f"def main(which: T.int32, a: T.Buffer(64, '{dtype}'), out: T.Buffer(1, '{dtype}')):{cases}"
    )
    compiled, compared = build(function), 0
    for index, source in enumerate(sources):
        for _ in range(ROWS):
            a = operands(values, dtype)
            try:
                interpreted = run(function, index, a, np.zeros(1, dtype))[-1]
            except (Fault, NoOpinion):
                continue
            expected = run_compiled(compiled, index, a, np.zeros(1, dtype))[-1]
            np.testing.assert_array_equal(interpreted, expected, err_msg=source)
            compared += 1
    assert compared > EXPRESSIONS * ROWS / 2


@pytest.mark.parametrize(
    "name",
    [
        *("exp", "exp2", "exp10", "log", "log2", "log10", "log1p", "erf", "rsqrt", "sigmoid"),
        *("sin", "cos", "tan", "sinh", "cosh", "tanh", "atan", "asinh", "atanh"),
    ],
)
def test_a_transcendental_is_close_to_compiled_code(name):
    function = script(f"""
        def main(a: T.Buffer(16, "float32"), out: T.Buffer(16, "float32")):
            for i in range(16):
                out[i] = T.{name}(a[i])
    """)
    a = np.linspace(0.2, 0.9, 16, dtype="float32")
    expected = run_compiled(build(function), a, np.zeros_like(a))[-1]
    np.testing.assert_allclose(run(function, a, np.zeros_like(a))[-1], expected, rtol=1e-5)

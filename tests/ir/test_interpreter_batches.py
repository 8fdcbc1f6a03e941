"""A loop that runs as a batch gives just what it gives in order."""

import re

import numpy as np
import pytest
from interpreter_kit import E4M3, numpy_type, run, script

from relaywatch.ir.tir.interpreter import Fault, NoOpinion, StoreLog

SIZE = 96
FLOATS = ["float16", "float32", "float64", "bfloat16", E4M3]
INTEGERS = ["int8", "uint8", "int32", "uint32", "int64", "uint64"]


def outcome(function, arguments, **options):
    try:
        after = run(function, *(each.copy() for each in arguments), **options)
    except (Fault, NoOpinion) as error:
        return type(error), str(error)
    return [np.where(each == each, each, np.zeros_like(each)).tobytes() for each in after]


def check(dtype, lines, arguments, **options):
    """With a log, every loop runs in order."""
    buffers = ", ".join(f"{name}: T.Buffer({SIZE}, '{dtype}')" for name in ("a", "b", "out"))
    function = script("\n    ".join([f"def main({buffers}):", *lines]))
    expected = outcome(function, arguments, log=StoreLog(), **options)
    assert outcome(function, arguments, **options) == expected, lines
    return expected


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_each_operation_agrees_on_ordinary_and_on_extreme_values(dtype):
    is_float, random = dtype in FLOATS, np.random.default_rng(0)
    common = ["x + y", "x - y", "x * y", "T.min(x, y)", "T.max(x, y)", "T.Select(x < y, x, y)"]
    others = (
        ["x / y", "T.exp(x)", "T.floor(x)"]
        if is_float
        else [
            "x // y",
            "x % y",
            "T.truncdiv(x, y)",
            "T.truncmod(x, y)",
            "x ^ y",
            "~x",
            "x >> (y & 7)",
            "x << (y & 7)",
        ]
    )
    casts = [
        f"T.Cast('{dtype}', T.Cast('{via}', x))" for via in ("bool", "int16", "float16", "float32")
    ]
    kind, computed = numpy_type(dtype), 0
    ordinary = (
        random.normal(0, 4, (3, SIZE)) if is_float else random.integers(-50, 50, (3, SIZE)) | 1
    )
    extreme = np.frombuffer(random.bytes(3 * SIZE * kind.itemsize), kind).reshape(3, SIZE)
    for expression in common + others + casts:
        text = re.sub(r"\by\b", "b[i]", re.sub(r"\bx\b", "a[i]", expression))
        for values in (ordinary.astype(kind), extreme):
            found = check(dtype, [f"for i in range({SIZE}):", f"    out[i] = {text}"], list(values))
            computed += isinstance(found, list)
    assert computed > len(common + others + casts)


@pytest.mark.parametrize("wide", [False, True])
def test_loops_with_seeded_dependences_agree(wide):
    random = np.random.default_rng(0)

    def element(names, variables):
        terms = [f"{name} * {random.choice([0, 1, 1, 8, 12])}" for name in variables]
        return f"{random.choice(names)}[({' + '.join(terms)} + {random.integers(3)}) % {SIZE}]"

    def store(indent, variables):
        target, left, right = (
            element(names, variables) for names in (["b", "out"], ["a", "out"], ["a", "b"])
        )
        return f"{indent}{target} = {left} * T.float32(0.5) + {right}"

    for _ in range(20):
        lines = [f"for i in range({random.choice([2, 8, 60])}):"]
        for _ in range(random.integers(1, 3)):
            extent = random.choice(["1", "8", "12", "i % 4"])
            guard = f"        if j * 3 >= i % {random.integers(1, 5)}:"
            lines += [f"    for j in range({extent}):", guard, store(" " * 12, "ij")]
            lines += [store(" " * 4, "i")] * int(random.integers(2))
        arguments = list(random.normal(size=(3, SIZE)).astype("float32"))
        assert isinstance(check("float32", lines, arguments, wide=wide), list)


def test_a_matmul_of_two_million_stores_is_within_the_usual_limit():
    function = script("""
        def main(a: T.Buffer((128, 128), "int32"), out: T.Buffer((128, 128), "int32")):
            for i, j, k in T.grid(128, 128, 120):
                with T.sblock("out"):
                    vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                    with T.init():
                        out[vi, vj] = 0
                    out[vi, vj] = out[vi, vj] + a[vi, vk] * a[vk, vj]
    """)
    a = np.random.default_rng(0).integers(-9, 9, (128, 128), "int32")
    np.testing.assert_array_equal(run(function, a, np.ones_like(a))[-1], a[:, :120] @ a[:120])

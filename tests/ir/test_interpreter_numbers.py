"""Where a result is defined the interpreter gives it, and elsewhere it has no opinion."""

import numpy as np
import pytest
from interpreter_kit import E4M3, E5M2, OLD, elementwise, numpy_type

from relaywatch.ir.tir.interpreter import Fault, NoOpinion

NAN, INT_MIN = float("nan"), -(2**31)


def evaluate(expression, result, dtype, *operands, **options):
    arrays = [np.array([operand], numpy_type(dtype)) for operand in operands]
    return elementwise(expression, result, *arrays, **options)[0]


@pytest.mark.parametrize(
    ("expression", "result", "dtype", "operands", "expected"),
    [
        ("a[i] != b[i]", "bool", "float32", (NAN, 1), True),
        ("not (a[i] < b[i])", "bool", "float32", (NAN, 1), True),
        ("a[i] + b[i]", "uint32", "uint32", (2**32 - 1, 2), 1),
        ("a[i] - b[i]", "uint64", "uint64", (0, 1), 2**64 - 1),
        ("a[i] * b[i]", "int8", "int8", (100, 2), -56),
        ("T.Cast('int8', a[i])", "int8", "uint8", (130,), -126),
        ("T.Cast('uint8', a[i])", "uint8", "float32", (-0.5,), 0),
        ("T.Cast('float32', a[i])", "float32", "int64", (2**60 + 2**36 + 1,), 2.0**60 + 2.0**37),
        ("T.Cast('float16', a[i])", "float16", "float32", (65520,), np.inf),
        ("T.truncdiv(a[i], b[i])", "int32", "int32", (-7, 2), -3),
        ("T.truncmod(a[i], b[i])", "int32", "int32", (-7, 2), -1),
        ("a[i] % b[i]", "int32", "int32", (7, -2), -1),
        ("a[i] / b[i]", "float32", "float32", (1, -0.0), -np.inf),
        ("T.nearbyint(a[i])", "float32", "float32", (2.5,), 2),
        ("T.log(a[i])", "float32", "float32", (0,), -np.inf),
        ("T.Select(a[i] > 9.0, 9, T.Cast('int32', a[i]))", "int32", "float32", (1e20,), 9),
        ("T.if_then_else(b[i] != 0, a[i] // b[i], 5)", "int32", "int32", (1, 0), 5),
        ("T.q_multiply_shift(a[i], 1610612736, 31, -1)", "int32", "int32", (100,), 38),
    ],
)
def test_a_defined_operation_has_its_exact_result(expression, result, dtype, operands, expected):
    assert evaluate(expression, result, dtype, *operands) == np.array(expected, result)


@pytest.mark.parametrize(
    ("expression", "result", "dtype", "operands", "reason"),
    [
        ("T.Cast('int32', a[i])", "int32", "float32", (3e9,), "cast of 3e"),
        ("T.Cast('int32', a[i])", "int32", "float32", (NAN,), "cast of nan"),
        ("T.Cast('uint8', a[i])", "uint8", "float32", (-1,), "cast of -1"),
        ("T.Cast('bool', a[i])", "bool", "float32", (NAN,), "NaN to bool"),
        (f"T.Cast('{E4M3}', a[i])", E4M3, "float32", (500,), "overflow of float8"),
        ("T.shift_left(a[i], b[i])", "int32", "int32", (1, 32), "shift"),
        ("T.shift_right(a[i], b[i])", "int32", "int32", (1, -1), "shift"),
        ("a[i] + b[i]", "int32", "int32", (2**31 - 1, 1), "overflow of int32"),
        ("a[i] * b[i]", "int64", "int64", (2**62, 2), "overflow of int64"),
        ("T.truncmod(a[i], b[i])", "int32", "int32", (INT_MIN, -1), "divided by -1"),
        ("T.max(a[i], b[i])", "float32", "float32", (NAN, 1), "max of NaN"),
        ("T.min(a[i], b[i])", "float32", "float32", (1, NAN), "max of NaN"),
        ("T.reinterpret('int32', a[i])", "int32", "float32", (NAN,), "bits of a NaN"),
        ("T.clz(a[i])", "int32", "int32", (0,), "leading zeros"),
        ("T.Select(b[i] != 0, a[i] // b[i], 5)", "int32", "int32", (1, 0), "discarded"),
        ("b[i] != 0 and a[i] // b[i] > 0", "bool", "int32", (1, 0), "discarded"),
        ("T.call_extern('int32', 'rand')", "int32", "int32", (1,), "call to rand"),
        ("T.call_packed('anything', a[i])", "int32", "int32", (1,), "packed call"),
    ],
)
def test_an_operation_with_no_one_result_gets_no_opinion(
    expression, result, dtype, operands, reason
):
    with pytest.raises(NoOpinion, match=reason):
        evaluate(expression, result, dtype, *operands)


def test_integer_division_by_zero_is_a_fault():
    with pytest.raises(Fault, match="division by zero"):
        evaluate("a[i] // b[i]", "int32", "int32", 1, 0)


def test_round_settles_a_tie_only_where_the_version_defines_it():
    if OLD:
        with pytest.raises(NoOpinion, match="tie"):
            evaluate("T.round(a[i])", "float32", "float32", 2.5)
    else:
        assert evaluate("T.round(a[i])", "float32", "float32", 2.5) == 2


@pytest.mark.parametrize("dtype", [E4M3, E5M2])
def test_every_float8_value_widens_exactly(dtype):
    values = np.arange(256, dtype="uint8").view(numpy_type(dtype))
    widened = elementwise("T.Cast('float32', a[i])", "float32", values)
    np.testing.assert_array_equal(widened, values.astype("float32"))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", E4M3, E5M2])
def test_narrowing_a_float_rounds_to_nearest_even(dtype):
    random = np.random.default_rng(0)
    values = (random.integers(-4096, 4096, 3000) * 2.0 ** random.integers(-36, -4, 3000)).astype(
        "float32"
    )
    narrowed = elementwise(f"T.Cast('{dtype}', a[i])", dtype, values)
    assert narrowed.tobytes() == values.astype(numpy_type(dtype)).tobytes()


def test_wide_keeps_what_float32_rounds_away():
    arguments = ("(a[i] + b[i]) - a[i]", "float32", "float32", 2.0**30, 1)
    assert evaluate(*arguments) == 0
    assert evaluate(*arguments, wide=True) == 1


def test_wide_rounds_neither_literals_nor_casts_nor_results():
    result = evaluate(
        "T.Cast('float16', a[i] * T.float32(0.1))", "float16", "float32", 1, wide=True
    )
    assert result.dtype == np.float64
    assert result == 0.1


def test_wide_has_no_opinion_on_the_bits_of_a_float():
    with pytest.raises(NoOpinion, match="bits of a float"):
        evaluate("T.reinterpret('int32', a[i])", "int32", "float32", 1, wide=True)

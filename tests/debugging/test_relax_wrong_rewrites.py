"""Of the many places that a graph pass rewrites, the wrong one is named."""

import numpy as np
import pytest
from support.relax_networks import function
from tvm import relax
from tvm.relax import op

from relaywatch import WrongRewrite, compare


def const(value):
    return relax.const(np.full(4, value, "float32"))  # not a scalar, so that one kernel serves all


def chain(layer, count=40):
    def body(emit, x):
        for number in range(count):
            x = layer(emit, x, number)
        return x

    return function({"x": (4, 4)}, body)


def divided(emit, x, number):
    return emit(op.divide(x, const(1 + number / 512)), f"y{number}")


def multiplied(*wrong):
    def layer(emit, x, number):
        factor = (1.25 if number in wrong else 1) / (1 + number / 512)
        return emit(op.multiply(x, const(factor)), f"y{number}")

    return layer


def then_sin(layer):
    return lambda emit, x, number: emit(op.sin(layer(emit, x, number)), f"s{number}")


def rewrite_of(right, wrong):
    return compare(right, wrong, effort="quick").culprit.rewrite


def test_one_wrong_rewrite_of_forty_in_a_row(capsys):
    found = rewrite_of(chain(divided), chain(multiplied(17)))
    assert found == WrongRewrite(
        ("y17 = divide(y16, constant)",), ("y17 = multiply(y16, constant)",), 1, 39
    )
    assert "1 of 40; the other 39 are right" in capsys.readouterr().err


@pytest.mark.parametrize(("wrong", "counts"), [((2, 5), (2, 14)), (range(3, 16), (13, 3))])
def test_several_wrong_rewrites_are_counted(wrong, counts):
    found = rewrite_of(chain(then_sin(divided), 16), chain(then_sin(multiplied(*wrong)), 16))
    assert (found.wrong, found.right) == counts
    assert found.after[0].startswith(f"y{wrong[0]} = ")


def test_a_rewrite_of_several_operators_is_given_whole_and_its_inner_values_may_differ():
    def scaled_first(emit, x, number):
        return emit(op.cos(emit(op.nn.relu(emit(x * const(3), f"m{number}")), f"r{number}")))

    def scaled_last(emit, x, number):
        relu = emit(op.nn.relu(x), f"r{number}")
        return emit(op.cos(emit(relu * const(2.5 if number == 2 else 3), f"m{number}")))

    found = rewrite_of(chain(scaled_first, 4), chain(scaled_last, 4))
    assert (found.wrong, found.right) == (1, 3)
    names = [[binding.split()[0] for binding in side[:2]] for side in (found.before, found.after)]
    assert names == [["m2", "r2"], ["r2", "m2"]]

"""`shape` gives sizes to symbolic dimensions."""

import pytest
from support.relax_networks import function
from support.watching import watched
from tvm import tirx
from tvm.relax import op, transform

from relaywatch import RelayWatch, UsageError


def sizes_with(shape, **options):
    n, m = tirx.Var("n", "int64"), tirx.Var("m", "int64")
    bounded = {"tir_var_upper_bound": {"n": 100}}
    module = function({"x": (n, m, 2)}, lambda _, x: op.tanh(x), attrs=bounded)
    return watched(transform.LegalizeOps(), module, shape=shape, **options).coverage.sizes


@pytest.mark.parametrize(
    "shape", [{"n": 40, "m": 6}, {"x": (40, 6, 2)}, "40x6x2", ["n=40", "x=?x6x2"]]
)
def test_sizes_are_given_by_symbol_or_by_input(shape):
    assert sizes_with(shape) == {"n": (40,), "m": (6,)}


def test_the_search_changes_only_the_sizes_that_were_left_open():
    sizes = sizes_with({"n": 40}, effort="standard")
    assert sizes["n"] == (40,) and {1, 64} <= set(sizes["m"])


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ({"k": 4}, "no input or symbolic size named 'k'"),
        ({"n": 101}, "n is at most 100"),
        ({"x": (4, 4)}, "x is given as 4x4"),
        ({"x": (4, 4, 3)}, "x is given as 4x4x3"),
    ],
)
def test_a_shape_that_does_not_fit_is_refused_with_the_signature(shape, words):
    with pytest.raises(UsageError, match=f"{words}.*It must fit main"):
        sizes_with(shape)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"shape": {"n": 0}}, "not a size above 0"),
        ({"shape": 64}, "shape must map inputs to shapes"),
        ({"effort": "high"}, "thorough"),
    ],
)
def test_a_bad_shape_or_effort_is_refused_before_the_compile(options, words):
    with pytest.raises(UsageError, match=words):
        RelayWatch(**options)

"""Passes that rename or reorder the parameters of `main`, whose inputs are given by name."""

import pytest
import tvm
from support.watching import blame, watched
from tvm import relay
from tvm.ir.transform import Sequential, module_pass


def difference(first, second, *, flipped=False):
    a, b = (relay.var(name, shape=(4,)) for name in (first, second))
    return relay.Function([a, b], b - a if flipped else a - b)


def replaced(before, after, name="main"):
    edit = module_pass(lambda m, _: tvm.IRModule({name: after}), 0, "Edit")
    passes = Sequential([edit, relay.transform.InferType(), relay.transform.FuseOps()])
    return watched(passes, tvm.IRModule({name: before}))


@pytest.mark.parametrize("names", ["yx", "yz"])
def test_a_pass_that_gives_one_parameter_the_name_of_another_is_blamed(names):
    assert blame(replaced(difference("x", "y"), difference(*names))) == ("drift", "Edit")


def test_a_reordering_that_keeps_the_meaning_of_each_name_is_clean():
    report = replaced(difference("x", "y"), difference("y", "x", flipped=True))
    assert (report.verdict, report.warnings) == ("clean", ())


@pytest.mark.parametrize(
    ("names", "flipped"), [("ab", False), ("xb", False), ("ya", True), ("xx", False)]
)
def test_a_pass_that_takes_a_name_away_gets_a_warning(names, flipped):
    report = replaced(difference("x", "y"), difference(*names, flipped=flipped))
    assert (report.verdict, report.warning_codes) == ("clean", ("parameters renamed",))
    change = f"Edit renames the parameters of main from (x, y) to ({', '.join(names)})"
    assert change in report.warnings[0]


def test_the_names_do_not_matter_in_a_function_that_is_called_by_position():
    report = replaced(difference("x", "y"), difference("y", "x"), name="helper")
    assert (report.verdict, report.warnings) == ("clean", ())

"""Relay's own bugs, shrunk to their exact minima."""

import pytest
import test_corpus
import tvm
from reduce_kit import run_alone, watch_pass
from tvm import relay


def reduced(name):
    return test_corpus.watch_case(test_corpus.CASES[name]).reduce()


def test_a_pass_made_in_cpp_is_replayed_with_its_default_arguments():
    reduction = reduced("fold_scale_axis_zero_gamma")
    assert reduction.passes == ("relay.transform.ForwardFoldScaleAxis()",)
    assert reduction.ops == ("multiply", "add", "nn.conv2d")
    assert reduction.shapes == ((1, 2, 1, 1),)
    assert reduction.needs == ("fails when axis 1 of x is 2, not when it is 1",)
    assert run_alone(reduction.script).returncode == 1


def test_a_crash_shrinks():
    reduction = reduced("alter_layout_squeeze_channel")
    assert (reduction.reproduces, reduction.shapes) == (True, ((1, 1, 1, 1),))
    assert "FAIL: an exception" in reduction.issue.read_text()


def test_a_loop_level_culprit_takes_the_one_kernel_and_the_users_pass():
    reduction = reduced("layout_transform_batched_index")
    assert reduction.reproduces and "layout_transform" in reduction.kernel
    text = reduction.script.read_text()
    assert text.count("@T.prim_func") == 1 and "load_json" not in text
    assert "from layout_transform_batched_index import" in text
    assert "def faulty_rule" in reduction.standalone_script.read_text()


@pytest.mark.slow
def test_the_script_for_a_pass_that_swaps_names_gives_its_inputs_by_name():
    def difference(first, second):
        a, b = relay.var(first, shape=(4,)), relay.var(second, shape=(4,))
        return tvm.IRModule.from_expr(relay.Function([a, b], a - b))

    def swap(module, _):
        return difference("y", "x")

    make = lambda: tvm.transform.module_pass(swap, opt_level=0)  # noqa: E731
    reduction = watch_pass(make, difference("x", "y")).reduce(seconds=0)
    assert (reduction.reproduces, run_alone(reduction.script).returncode) == (True, 1)

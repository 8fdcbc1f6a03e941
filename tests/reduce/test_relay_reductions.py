"""Relay's own bugs, shrunk to their exact minima."""

import test_corpus
from reduce_kit import run_alone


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
    assert "def faulty_rule" in text

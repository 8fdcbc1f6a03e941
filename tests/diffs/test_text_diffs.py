"""Diffs of printed IR, and maps of wrong elements."""

import re

import numpy as np
import pytest

from relaywatch.explain.diff.maps import error_map
from relaywatch.explain.diff.text import diff_texts

KERNEL = """
def main(A: T.Buffer((4, 4), "float32"), B: T.Buffer((4, 4), "float32")):
    C = T.alloc_buffer((4, 4))
    for i, j in T.grid(4, 4):
        C[i, j] = A[i, j] * T.float32(2)
    for i in range(4):
        cse_v1: T.int32 = i * 2
        B[i, 0] = C[i, cse_v1 % 4]
"""


def renamed(text, **names):
    return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), text)


def changed_lines(before, after):
    diff = diff_texts("kernel", before, after, 100)
    return [line[0] + line[1:].strip() for line in diff.lines if line[0] in "+-"] if diff else []


@pytest.mark.parametrize(
    "names", [{"A": "x", "i": "ax0", "cse_v1": "cse_v7"}, {"A": "B", "B": "A"}, {"C": "临时"}]
)
def test_renamed_variables_are_no_difference(names):
    assert diff_texts("kernel", KERNEL, renamed(KERNEL, **names), 100) is None


def test_a_name_may_be_renamed_in_one_loop_and_not_in_another():
    head, tail = KERNEL.split("    for i in")
    assert changed_lines(KERNEL, head + renamed("    for i in" + tail, i="k")) == []


@pytest.mark.parametrize(
    ("old", "new"), [("= A[i, j]", "= A[j, i]"), ("= A[i, j]", "= B[i, j]"), ("(2)", "(3)")]
)
def test_a_real_change_shows_alone_and_in_the_new_names(old, new):
    names = {"A": "x", "C": "scratch", "i": "row"}
    line = "C[i, j] = A[i, j] * T.float32(2)"
    assert changed_lines(KERNEL, renamed(KERNEL.replace(old, new), **names)) == [
        "-" + renamed(line, **names),
        "+" + renamed(line.replace(old, new), **names),
    ]


def test_reordered_loops_show_at_the_loop():
    after = KERNEL.replace("for i, j in", "for j, i in")
    assert changed_lines(KERNEL, after) == [
        "-for i, j in T.grid(4, 4):",
        "+for j, i in T.grid(4, 4):",
    ]


def test_numbers_that_shift_after_an_inserted_line_are_no_difference():
    before = (
        "def @main(%x: T) {\n  %0 = exp(%x);\n  %1 = add(%0, meta[relay.Constant][0]);\n  tanh(%1)"
    )
    after = (
        "def @main(%x: T) {\n  %0 = cos(meta[relay.Constant][0]);\n  %1 = exp(%x);\n"
        "  %2 = add(%1, meta[relay.Constant][1]);\n  tanh(%2)"
    )
    assert changed_lines(before, after) == ["+%0 = cos(meta[relay.Constant][0]);"]


def test_operands_that_swap_are_seen_even_if_both_were_changed_too():
    before = "a = R.exp(x, 1)\nb = R.cos(x, 1)\nc = R.subtract(a, b)"
    after = "p = R.exp(x, 2)\nq = R.cos(x, 2)\nc = R.subtract(q, p)"
    assert changed_lines(before, after)[-2:] == ["-c = R.subtract(p, q)", "+c = R.subtract(q, p)"]


def test_a_constant_that_becomes_a_variable_is_a_difference():
    before, after = 'y = R.exp(metadata["c"][0])', "k = R.ones()\ny = R.exp(k)"
    assert "+y = R.exp(k)" in changed_lines(before, after)


def test_a_long_diff_is_cut_and_says_so():
    diff = diff_texts("kernel", "", "\n".join(f"f({n})" for n in range(30)), 10)
    assert (len(diff.lines), diff.added, diff.omitted) == (10, 30, 20)


def test_a_map_shows_the_batch_and_the_column_that_are_wrong():
    wrong = np.zeros((2, 1, 2, 4), bool)
    wrong[1, :, :, 3] = True
    found = error_map("output", wrong)
    assert found.axes == ((0, 25), (13,), (13, 13), (0, 0, 0, 50))
    assert (found.plane_axes, found.plane) == ((2, 3), ((0, 0, 0, 50), (0, 0, 0, 50)))


def test_one_wrong_element_in_a_million_still_shows():
    wrong = np.zeros((1000, 1000), bool)
    wrong[999, 0] = True
    plane = np.array(error_map("output", wrong).plane)
    assert (plane.shape, np.argwhere(plane).tolist()) == ((32, 32), [[31, 0]])

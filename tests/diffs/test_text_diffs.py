"""Diffs of printed IR, and maps of wrong elements."""

import re

import numpy as np
import pytest

from relaywatch.explain.diff.maps import error_map
from relaywatch.explain.diff.text import diff_texts, whole_diff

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


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("D = T.alloc_buffer((4,))", "C_1 = T.decl_buffer((4,), data=C.data)"),
        ("D = T.Buffer((4,), data=B.data)", "C_1 = T.Buffer((4,), data=C.data)"),
    ],
)
def test_a_store_into_another_buffers_memory_is_not_a_renaming(old, new):
    store = "    {}\n    for i in range(4):\n        {}[i, 0] = C[3 - i, 0]\n"
    lines = changed_lines(KERNEL + store.format(old, "D"), KERNEL + store.format(new, "C_1"))
    assert lines[-2:] == ["-D[i, 0] = C[3 - i, 0]", "+C_1[i, 0] = C[3 - i, 0]"]


def test_each_cut_is_marked_with_its_line_or_its_size():
    before = "# a comment\n\n" + "\n".join(f"f({n})" for n in range(20))
    lines = diff_texts("kernel", before, before.replace("f(9)", "g" * 1200), 100).lines
    assert (lines[0], lines[1], lines[-1]) == ("@@ line 9", " f(6)", "@@ 7 more lines, unchanged")
    assert lines[5].endswith("g … 200 more characters")


def test_a_whole_diff_has_every_line_of_the_new_text_up_to_a_size():
    after = "# a comment\n" + KERNEL.replace("(2)", f"({'3' * 2000})").rstrip()
    diff = whole_diff("kernel", KERNEL, after)
    assert [line[1:] for line in diff.lines if line[0] != "-"] == after.split("\n")
    assert (diff.added, diff.removed, diff.omitted) == (1, 1, 0)
    assert whole_diff("kernel", "", "\n".join(["1" * 400_000] * 3)).omitted == 1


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

"""The first wrong store of a kernel."""

import numpy as np
from schedule_kit import matmul, padded, tiled, without_border
from tvm import te

from relaywatch import compare
from relaywatch.ir.printing import kernel_text
from relaywatch.ir.tir.nodes import rewrite

A = np.arange(1, 9, dtype="float32")


def chain(first=lambda a, i: a[i] * 3, read=lambda i: i):
    a = te.placeholder((8,), name="a")
    tripled = te.compute((8,), lambda i: first(a, i), name="tripled")
    out = te.compute((8,), lambda i: tripled[read(i)] + 0.5, name="out")
    return te.create_prim_func([a, out])


def store_of(right, wrong, **options):
    return compare(right, wrong, effort="quick", **options).culprit.store


def test_a_wrong_inner_buffer_is_marked_and_not_the_store_that_reads_it():
    wrong = chain(lambda a, i: a[i] * te.if_then_else(i < 5, 3.0, 3.25))
    store = store_of(chain(), wrong, inputs=[A])
    assert (store.buffer, store.indices, store.expected, store.actual) == (
        "tripled",
        (5,),
        "18",
        "19.5",
    )
    assert kernel_text(wrong).split("\n")[store.line - 1].strip() == store.statement
    assert store.statement.startswith("tripled[")


def test_a_read_of_the_wrong_cell_does_not_accuse_the_store_that_wrote_it():
    store = store_of(chain(), chain(read=lambda i: te.min(i, 5)), inputs=[A])
    assert (store.buffer, store.indices, store.expected, store.actual) == (
        "out",
        (6,),
        "21.5",
        "18.5",
    )


def test_a_copy_and_a_new_order_of_loops_are_not_accused():
    schedule = tiled(matmul())
    function = schedule.mod["main"]
    subtracting = rewrite(
        function.body, ["Mul"], lambda node: node.a - node.b if "A_" in str(node) else node
    )
    store = store_of(matmul(), function.with_body(subtracting))
    assert (store.buffer, store.indices) == ("C", (0, 0))
    assert " - B[" in store.statement


def test_an_element_that_nothing_writes_is_named(capsys):
    store = store_of(padded(), without_border(padded()))
    assert (store.buffer, store.indices, store.statement) == ("out", (0,), None)
    assert "nothing writes out[0], which should be 0" in capsys.readouterr().err

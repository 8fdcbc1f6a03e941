"""Memory, control flow, calls and the limits of a run."""

import numpy as np
import pytest
import tvm
from interpreter_kit import OLD, run, run_compiled, script, snapshots, tir

from relaywatch.ir.tir.interpreter import Fault, NoOpinion, interpret


def kernel(*lines, dtype="int32"):
    header = f"def main(a: T.Buffer(4, '{dtype}'), out: T.Buffer(4, '{dtype}')):"
    return script("\n    ".join([header, *lines]))


def result(function, dtype="int32", **options):
    return run(function, np.arange(1, 5, dtype=dtype), np.zeros(4, dtype), **options)[-1].tolist()


@pytest.mark.parametrize(
    "store", ["out[a[3]] = 0", "out[-a[0]] = 0", "out[1:5] = a[T.Ramp(0, 1, 4)]"]
)
def test_a_write_outside_an_argument_is_a_fault_that_names_it(store):
    with pytest.raises(Fault, match="of out, whose allocation holds 4"):
        result(kernel(store))


def test_a_write_outside_scratch_is_a_fault():
    with pytest.raises(Fault, match="element 2 of scratch"):
        result(kernel("scratch = T.sblock_alloc_buffer(2, 'int32')", "scratch[a[1]] = 0"))


def test_a_failed_assert_is_a_fault_with_its_message():
    with pytest.raises(Fault, match="not negative"):
        result(kernel("assert a[0] < 0, 'not negative'", "out[0] = 1"))


def test_an_unbound_variable_is_a_fault():
    function = kernel("for i in range(4):", "    out[i] = a[i]")
    with pytest.raises(Fault, match="variable i is used without being bound"):
        result(function.with_body(tir.SeqStmt([function.body, function.body.body])))


def test_scratch_and_reads_outside_an_allocation_give_the_fill_byte():
    function = kernel(
        "scratch = T.sblock_alloc_buffer(2, 'int32')", "out[0] = scratch[1]", "out[1] = a[a[3]]"
    )
    assert result(function, poison_byte=0x11) == [0x11111111, 0x11111111, 0, 0]


@pytest.mark.parametrize("wide", [False, True])
def test_overlapping_arguments_see_each_others_writes(wide):
    function = kernel("for i in range(4):", "    out[i] = a[i] * T.float32(0.1)", dtype="float32")
    memory = np.ones(5, "float32")
    out = run(function, memory[:4], memory[1:], wide=wide)[-1]
    np.testing.assert_allclose(out, [0.1, 0.01, 0.001, 0.0001], rtol=1e-15 if wide else 1e-6)
    np.testing.assert_allclose(memory[1:], out, rtol=1e-6)


def test_an_alias_of_another_type_shares_the_bytes():
    function = kernel(
        "bits = T.decl_buffer(4, 'uint32', data=out.data)",
        "out[0] = a[0]",
        "bits[1] = bits[0] + T.uint32(1 << 23)",
        dtype="float32",
    )
    assert result(function, "float32") == [1, 2, 0, 0]
    with pytest.raises(NoOpinion, match="bits of a float"):
        result(function, "float32", wide=True)


def test_a_buffer_of_vectors_is_indexed_by_whole_vectors():
    function = kernel(
        "pairs = T.decl_buffer(2, 'int32x2', data=a.data)",
        "out[0:4] = T.Shuffle([pairs[1], pairs[0]], [1, 0, 2, 3])",
    )
    assert result(function) == [4, 3, 1, 2]


@pytest.mark.skipif(OLD, reason="TVM 0.16 has no predicated access")
def test_masked_lanes_are_not_written():
    mask = "T.Ramp(0, 1, 4) < T.Broadcast(2, 4)"
    index = "T.Ramp(2, 1, 4)"
    if hasattr(tir.op, "masked_store"):
        load = f"T.masked_load('int32x4', a, T.Ramp(0, 1, 4), {mask})"
        store = f"T.masked_store(out, {load}, {index}, {mask})"
    else:
        load = f"a.vload([T.Ramp(0, 1, 4)], predicate={mask})"
        store = f"out.vstore([{index}], {load}, predicate={mask})"
    assert result(kernel(store)) == [0, 0, 1, 2]


def test_a_view_with_an_offset_is_never_read_in_the_wrong_place():
    function = kernel(
        "tail = T.decl_buffer((1, 2), 'int32', data=a.data, elem_offset=2)", "out[0] = tail[0, 1]"
    )
    compiled, stages = snapshots(function)
    assert result(function) == [4, 0, 0, 0]
    assert run_compiled(compiled, np.arange(1, 5, dtype="int32"), np.zeros(4, "int32"))[-1][0] == 4
    for label, functions in stages:
        try:
            assert result(*functions.values()) == [4, 0, 0, 0], label
        except NoOpinion:
            assert OLD


def test_an_undefined_value_matters_only_when_it_is_used():
    bind = "huge: T.let[T.int32] = a[3] * 2147483647"
    assert result(kernel(bind, "out[0] = T.if_then_else(a[0] > 0, 7, huge)")) == [7, 0, 0, 0]
    with pytest.raises(NoOpinion, match="overflow"):
        result(kernel(bind, "out[0] = T.if_then_else(a[0] < 0, 7, huge)"))


def test_a_return_ends_the_kernel():
    leave = "T.ret(0)" if OLD else "return 0"
    function = kernel("for i in range(4):", "    if i == 2:", f"        {leave}", "    out[i] = 9")
    assert result(function) == [9, 9, 0, 0]


def test_a_kernel_can_call_another():
    callee = script("""
        def triple(data: T.handle("int32"), at: T.int32):
            cells = T.decl_buffer(3, "int32", data=data)
            cells[at] = cells[at] * 3
    """)
    caller = kernel("out[2] = a[1]")
    out = caller.buffer_map[caller.params[1]] if OLD else caller.params[1]
    operands = [tir.address_of(out[1]), tir.const(1, "int32")]
    name = tvm.ir.GlobalVar("triple")
    call = tir.Call("int32", name, operands) if OLD else tvm.ir.Call(name, operands, ret_ty="int32")
    caller = caller.with_body(tir.SeqStmt([caller.body, tir.Evaluate(call)]))
    arguments = [np.arange(1, 5, dtype="int32"), np.zeros(4, "int32")]
    interpret({"main": caller, "triple": callee}, "main", arguments, poison_byte=0)
    assert arguments[1].tolist() == [0, 0, 6, 0]


def test_the_store_limit_counts_lanes():
    function = kernel("out[0:4] = a[T.Ramp(0, 1, 4)]")
    assert result(function, max_stores=4) == [1, 2, 3, 4]
    with pytest.raises(NoOpinion, match="more than 3 stores"):
        result(function, max_stores=3)


def test_a_loop_that_never_ends_gets_no_opinion():
    with pytest.raises(NoOpinion, match="too long"):
        result(kernel("while a[0] > 0:", "    T.evaluate(0)"), max_stores=10)


@pytest.mark.parametrize("wrong", [np.zeros(5, "int32"), np.zeros(4, "float32"), 3])
def test_arguments_that_do_not_fit_the_signature_get_no_opinion(wrong):
    with pytest.raises(NoOpinion, match="argument a"):
        run(kernel("out[0] = a[0]"), wrong, np.zeros(4, "int32"))

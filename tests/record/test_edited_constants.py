"""A pass can overwrite a constant, and return the very functions that it was given."""

import numpy as np
import pytest
import tvm
from support.either_ir import IS_RELAY, adding, native_pass, ones, python_pass
from support.watching import blame, watched
from tvm.ir.transform import Sequential

from relaywatch.ir.compat.arrays import aligned_copy, to_tvm

LARGE = 1_100_000  # more than is read again after every pass


def overwriting(weight, name="Prune"):
    def overwrite(_):
        values = weight.numpy()
        values[-1] += 1000
        weight.copyfrom(values)

    return python_pass(name, overwrite)


def culprits(report):
    return [finding.pass_name for finding in report.findings]


@pytest.mark.parametrize("size", [4, 300, pytest.param(LARGE, marks=pytest.mark.slow)])
def test_the_pass_that_overwrites_one_element_is_blamed_and_not_those_around_it(size):
    weight = ones(size)
    passes = [python_pass("Before"), overwriting(weight), native_pass(), python_pass("After")]
    assert culprits(watched(Sequential(passes), adding(weight))) == ["Prune"]


def test_a_write_through_a_numpy_view_is_seen():
    array = aligned_copy(np.ones(300, "float32"))
    module = adding(to_tvm(array))
    assert blame(watched(python_pass("Fill", lambda _: array.fill(2)), module)) == ("drift", "Fill")


@pytest.mark.parametrize("is_on_a_copy", [False, True])
@pytest.mark.parametrize("editor", ["Inner", "Outer, first", "Outer, last"])
def test_of_a_pass_and_those_that_it_calls_the_one_that_wrote_is_blamed(editor, is_on_a_copy):
    weight = ones()
    inner = overwriting(weight, "Inner") if editor == "Inner" else python_pass("Inner")

    def outer(module):
        if editor == "Outer, first":
            weight.copyfrom(weight.numpy() * 2)
        if is_on_a_copy:
            module = tvm.IRModule({"main": module["main"].with_attr("note", 1)})
        module = python_pass("Innocent")(inner(native_pass()(module)))
        if editor == "Outer, last":
            weight.copyfrom(weight.numpy() * 2)
        return module

    report = watched(python_pass("Outer", outer), adding(weight))
    assert culprits(report) == [editor.partition(",")[0]]


@pytest.mark.parametrize("size", [4, LARGE])
def test_an_edit_between_passes_starts_a_new_module_and_blames_none(size):
    def compile_module(weight, module):
        python_pass("Before")(module)
        weight.copyfrom(weight.numpy() * 2)
        native_pass()(python_pass("After")(module))
        python_pass("Again")(module)

    report = watched(compile_module, weight := ones(size), adding(weight))
    modules = {step.pass_name: step.module for step in report.steps}
    assert (report.verdict, modules["Before"], modules["After"]) == ("clean", 0, 1)


@pytest.mark.slow
def test_a_python_pass_that_has_the_name_of_one_of_tvms_is_blamed():
    weight = ones()
    passes = Sequential([overwriting(weight, "FoldConstant"), native_pass()])
    assert culprits(watched(passes, adding(weight))) == ["FoldConstant"]
    weight = ones(LARGE)
    assert culprits(watched(overwriting(weight, "FuseOps"), adding(weight))) == ["FuseOps"]


def test_writing_the_same_values_back_changes_nothing():
    weight = ones()
    report = watched(python_pass("Same", lambda _: weight.copyfrom(weight.numpy())), adding(weight))
    assert (report.verdict, report.steps[-1].status) == ("clean", "unchanged")


@pytest.mark.skipif(not IS_RELAY, reason="only old TVMs have constants inside a PrimFunc")
def test_a_constant_inside_a_kernel_is_watched_too():
    tir, weight = tvm.tir, ones(4)
    source, result, table = (tir.decl_buffer((4,), "float32", name) for name in "abc")
    index = tir.Var("i", "int32")
    store = tir.BufferStore(result, source[index] + table[index], [index])
    loop = tir.For(index, 0, 4, tir.ForKind.SERIAL, store)
    body = tir.AllocateConst(table.data, "float32", [4], weight, loop)
    kernel = tir.PrimFunc([source, result], body).with_attr("global_symbol", "main")
    passes = Sequential([overwriting(weight), tir.transform.Simplify()])
    assert culprits(watched(passes, tvm.IRModule({"main": kernel}))) == ["Prune"]

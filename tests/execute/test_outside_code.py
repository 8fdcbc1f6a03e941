"""Kernels whose meaning depends on code that is not in their snapshot."""

from pathlib import Path

import pytest
import tvm
from support.watching import blame, statuses, watched
from tvm import te

from relaywatch.ir.compat.nodes import node_class
from relaywatch.ir.compat.targets import build_kernel
from relaywatch.ir.tir.kernel import load
from relaywatch.ir.tir.lowering.targets import host_target
from relaywatch.ir.tir.nodes import rewrite, tir
from relaywatch.ir.tir.source import save_kernel

SCALING = "define float @scaled(float %x) {{\n  %y = fmul float %x, {}\n  ret float %y\n}}\n"


def doubling():
    data = te.placeholder((4,), name="data")
    doubled = te.compute((4,), lambda i: data[i] * 2)
    return tvm.IRModule({"main": te.create_prim_func([data, doubled])})


def calling(function, imported=None):
    """A pass that replaces the doubling by a call of an external function."""

    def change(store):
        value = tir.call_pure_extern("float32", function, store.value.a)
        return tir.BufferStore(store.buffer, value, store.indices)

    def edit(module, _):
        body = rewrite(module["main"].body, ["BufferStore"], change)
        if imported is not None:
            path = node_class(tir, "StringImm")(imported)
            body = tir.AttrStmt(path, "pragma_import_llvm", path, body)
        return tvm.IRModule({"main": module["main"].with_body(body)})

    return tvm.transform.module_pass(edit, opt_level=0, name="Outline")


@pytest.mark.parametrize("cache", [True, False])
def test_an_edit_of_an_imported_file_is_seen_by_the_next_check(cache, monkeypatch):
    monkeypatch.setenv("RELAYWATCH_CACHE", "cache")
    path, found = Path("scaled.ll").absolute(), []
    for factor in (2.0, 3.0, 2.0):
        path.write_text(SCALING.format(factor))
        found.append(blame(watched(calling("scaled", str(path)), doubling(), cache=cache)))
    assert found == [("clean", None), ("drift", "Outline"), ("clean", None)]


def test_every_step_of_a_build_is_compiled_with_the_file_as_it_is_now():
    path = Path("scaled.ll").absolute()
    for factor in (2.0, 3.0):
        path.write_text(SCALING.format(factor))
        report = watched(
            lambda module: build_kernel(module, "main", host_target(3)),
            calling("scaled", str(path))(doubling()),
            reference=lambda data, factor=factor: data * factor,
        )
        assert (report.verdict, statuses(report)["codegen"]) == ("clean", "exact")


def test_a_relative_path_means_the_folder_that_the_check_runs_in(monkeypatch):
    verdicts = []
    for factor in (2.0, 3.0):
        Path("inner").mkdir()
        monkeypatch.chdir("inner")
        Path("scaled.ll").write_text(SCALING.format(factor))
        verdicts.append(watched(calling("scaled", "scaled.ll"), doubling()).verdict)
    assert verdicts == ["clean", "drift"]


@pytest.mark.parametrize(
    ("function", "imported", "calls_out"),
    [("erff", None, False), ("erff", "own_erf.bc", True), ("from_a_library", None, True)],
)
def test_only_the_c_librarys_own_functions_are_trusted_to_stay_the_same(
    function, imported, calls_out
):
    kernel, _ = save_kernel(calling(function, imported)(doubling())["main"], {})
    assert load(kernel).calls_out == calls_out


def test_a_pass_that_calls_a_function_that_is_not_linked_is_not_blamed():
    report = watched(calling("from_a_library"), doubling())
    assert (report.verdict, statuses(report)) == ("inconclusive", {"Outline": "skipped"})
    assert "from_a_library, which is not linked" in report.reason

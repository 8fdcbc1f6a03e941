"""`compare`, `intended`, and a step's modules and tensors."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tvm
import tvm_ffi
from schedule_kit import matmul, padded, tiled, without_border
from support import relax_faults as faults
from support.relax_networks import compile_llvm, function
from support.watching import TESTS, blame, watched
from tvm import relax
from tvm.relax import op
from typer.testing import CliRunner

import relaywatch
from relaywatch import UsageError, compare, open_run
from relaywatch.cli import make_app

X = np.linspace(-1, 1, 8, dtype="float32").reshape(2, 4)
QUANTISE = faults.on_tensor("a", lambda a: op.round(a * relax.const(4.0)), "Quantise")
BUG = faults.on_tensor("b", faults.scaled(1.5), "Bug")


def network(middle=op.sin, name="x", **options):
    def body(emit, x):
        return op.exp(emit(middle(emit(op.tanh(x), "a")), "b"))

    return function({name: (2, 4)}, body, **options)


def cli(*arguments):
    result = CliRunner().invoke(make_app(), list(map(str, arguments)), catch_exceptions=False)
    return result.exit_code, result.stdout


@pytest.fixture(scope="module")
def two_bugs(tmp_path_factory):
    out = tmp_path_factory.mktemp("two") / "run"
    passes = tvm.transform.Sequential([QUANTISE, BUG, relax.transform.FoldConstant()])
    return open_run(watched(passes, network(), inputs=[X], out=out).folder)


def test_modules_are_those_round_the_step(two_bugs):
    before, after = two_bugs.modules()
    assert tvm_ffi.structural_equal(before, network())
    assert tvm_ffi.structural_equal(after, QUANTISE(network()))
    assert tvm_ffi.structural_equal(two_bugs.modules("Bug").before, after)
    assert tvm_ffi.structural_equal(two_bugs.modules(0).after, before)
    with pytest.raises(LookupError, match="no step 99"):
        two_bugs.modules(99)


def test_tensors_are_the_first_wrong_one_another_or_an_output(two_bugs):
    b = np.sin(np.round(4 * np.tanh(X)))
    np.testing.assert_allclose(two_bugs.tensors("Bug"), [b, 1.5 * b], rtol=1e-5)
    np.testing.assert_allclose(two_bugs.tensors(2, output=0), np.exp([b, 1.5 * b]), rtol=1e-5)
    np.testing.assert_allclose(two_bugs.tensors(name="a"), [np.tanh(X)] * 2, rtol=1e-5)
    np.testing.assert_allclose(two_bugs.tensors("FoldConstant"), np.exp([1.5 * b] * 2), rtol=1e-5)
    with pytest.raises(LookupError, match=r"no tensor 'c'\. It has: output 0, a,"):
        two_bugs.tensors(name="c")


def test_tensors_of_a_kernel_and_of_inputs_that_a_search_found():
    expected, actual = watched(without_border, padded(), inputs=[X.ravel()]).tensors()
    np.testing.assert_array_equal(expected, np.pad(2 * X.ravel(), 1))
    np.testing.assert_array_equal(actual[1:-1], expected[1:-1])
    assert actual[0] != 0
    wide = function({"x": (2, 4)}, lambda _, x: op.abs(x))
    rare = compare(wide, function({"x": (2, 4)}, lambda _, x: op.clip(op.abs(x), 0.0, 50.0)))
    expected, actual = rare.tensors()
    assert (expected.max() > 50, actual.max(), rare.culprit.condition is None) == (True, 50, False)


def test_a_tensor_is_paired_with_its_match_through_fusion():
    fusion = [relax.transform.LegalizeOps(), relax.transform.AnnotateTIROpPattern()]
    passes = tvm.transform.Sequential([*fusion, relax.transform.FuseOps()])
    report = watched(passes, network(), inputs=[X])
    (node,) = (node for node in report.diff("FuseOps").graph.after if "sin" in node.op)
    pair = report.tensors("FuseOps", name=node.name)
    np.testing.assert_allclose(pair, [np.sin(np.tanh(X))] * 2, rtol=1e-5)


def test_a_released_run_gives_its_modules_and_tensors():
    report = open_run(shutil.copytree(TESTS / "saved_runs/format-1", "old"))
    if not tvm.__version__.startswith(report.environment["tvm"][:4]):
        pytest.skip("another TVM saved it")
    assert not tvm_ffi.structural_equal(*report.modules())
    assert not np.allclose(*report.tensors())


def test_a_pass_that_raised_has_its_module_and_traceback_but_no_tensors():
    def broken(module, _):
        raise KeyError("gone")

    with pytest.raises(KeyError):
        watched(tvm.transform.module_pass(broken, 0, "Broken"), network(), out="run")
    report = open_run("run")
    assert report.modules().after is None
    assert 'raise KeyError("gone")' in report.culprit.traceback
    assert "R.tanh" in cli("show", "run", "--ir", "Broken")[1]
    with pytest.raises(LookupError, match="did not return"):
        report.tensors()


def test_show_prints_a_steps_ir_and_writes_its_tensors(two_bugs):
    code, text = cli("show", two_bugs.folder, "--ir", 1)
    assert code == 0
    assert tvm_ffi.structural_equal(tvm.script.from_source(text), two_bugs.modules(1).after)
    assert "R.round" not in cli("show", two_bugs.folder, "--ir", "Quantise", "--before")[1]
    assert cli("show", two_bugs.folder, "--tensors", "Bug", "-o", "bug.npz")[0] == 0
    arrays = np.load("bug.npz")
    assert {"before/b", "after/b", "before/output 0", "after/output 0"} <= set(arrays)
    np.testing.assert_allclose(arrays["actual"], 1.5 * arrays["expected"], rtol=1e-6)


def test_a_folder_that_another_run_has_taken_is_refused():
    first = watched(BUG, network(), out="run")
    watched(QUANTISE, network(), out="run")
    with pytest.raises(UsageError, match="another run"):
        first.modules()


@tvm.transform.module_pass(opt_level=0, name="Bug")
def sin_to_cos(module, _):
    operand = relax.dpl.wildcard()
    pattern = relax.dpl.is_op("relax.sin")(operand)
    main = relax.dpl.rewrite_call(pattern, lambda _, found: op.cos(found[operand]), module["main"])
    return tvm.IRModule({"main": main})


def test_reduce_takes_a_later_finding():
    report = watched(lambda module: sin_to_cos(QUANTISE(module)), network(), out="run")
    with pytest.raises(UsageError, match=r"can be reduced: Quantise \(1\), Bug \(2\)"):
        report.reduce(step="input")
    assert cli("reduce", "run", "--step", 2, "--seconds", 0)[0] == 0
    assert Path("run/issue.md").read_text().startswith("# [Bug] `Bug` changes the result")


def test_an_intended_step_is_measured_and_hides_no_later_bug(capsys):
    report = watched(lambda m: BUG(QUANTISE(m)), network(), intended=["Quantise", "Quantize"])
    assert (blame(report), len(report.findings)) == (("drift", "Bug"), 1)
    step = report.steps[1]
    assert (step.status, step.is_intended, step.error > 0.01) == ("lossy", True, True)
    assert report.warnings[0].endswith("no such pass ran. Did you mean Quantise?")
    assert "Quantise (step 1) changes the result: relative L2" in capsys.readouterr().err


@pytest.mark.parametrize("mode", ["every", "bisect"])
def test_a_compile_after_an_intended_step_is_clean(mode):
    report = watched(lambda m: compile_llvm(QUANTISE(m)), network(), intended=QUANTISE, mode=mode)
    assert (report.verdict, report.steps[-1].total_error) == ("clean", 0)


def test_the_search_goes_on_after_an_intended_step():
    steps = [
        faults.on_tensor("a", faults.scaled(2), "Double"),
        faults.on_tensor("b", lambda b: op.clip(b, -99.0, 99.0), "Clip"),
    ]
    module = function({"x": (2, 4)}, lambda emit, x: op.abs(emit(-emit(op.abs(x), "a"), "b")))
    report = watched(tvm.transform.Sequential(steps), module, intended="Double", effort="standard")
    assert (*blame(report), report.culprit.condition is None) == ("drift", "Clip", False)


def test_an_intended_step_may_change_the_parameters_but_not_break_the_module():
    smaller = function({"x": (4,)}, lambda emit, x: op.exp(emit(op.tanh(x), "b")))
    prune = tvm.transform.module_pass(lambda *_: smaller, 0, "Prune")
    assert blame(watched(lambda m: BUG(prune(m)), network(), intended="Prune")) == ("drift", "Bug")
    assert watched(prune, network(), intended="Prune").verdict == "clean"
    failing = faults.on_tensor("b", lambda b: op.call_pure_packed("vm.builtin.copy", ty_args=b.ty))
    assert watched(failing, network(), intended=faults.PLANTED).verdict == "crash"


def test_compare_finds_the_first_wrong_tensor_whatever_the_names(capsys):
    other = function({"y": (2, 4)}, lambda e, y: op.exp(e(op.cos(e(op.tanh(y))), "b")), "other")
    report = compare(network(), other, effort="quick")
    assert (report.verdict, report.culprit.tensor.name) == ("drift", "b")
    assert report.diff().graph is not None
    assert "the second module gives other results than the first" in capsys.readouterr().err
    with pytest.raises(relaywatch.DriftError):
        compare(network(), other, effort="quick", on_drift="raise")


def test_compare_takes_functions_schedules_files_and_runs(capsys):
    assert compare(matmul()["main"], tiled(matmul()), effort="quick").verdict == "clean"
    assert "the two modules give the same results" in capsys.readouterr().err
    Path("a.json").write_text(tvm.ir.save_json(network()))
    Path("b.py").write_text(network(op.cos).script())
    code, text = cli("compare", "a.json", "b.py", "--json", "--effort", "quick")
    assert (code, json.loads(text)["culprit"]["tensor"]["name"]) == (1, "b")
    right = watched(compile_llvm, network(), out="right")
    watched(compile_llvm, network(op.cos), out="wrong")
    assert compare("right", "wrong", effort="quick").verdict == "drift"
    assert compare(right, "a.json", effort="quick").verdict == "clean"


@pytest.mark.parametrize(
    ("other", "message"),
    [(3, "Cannot compare a int"), ("gone", "does not exist"), (".", "not a run folder")],
)
def test_compare_refuses_what_is_no_module(other, message):
    with pytest.raises(UsageError, match=message):
        compare(network(), other)


def test_a_module_is_the_same_as_itself(capsys):
    module = matmul()
    assert compare(module, module, effort="quick").verdict == "clean"
    assert "the two modules are the same" in capsys.readouterr().err


def test_compare_is_inconclusive_for_other_parameters():
    assert compare(matmul(), matmul(4), effort="quick").reason_code == "signature changed"


def test_what_changed_points_at_neither_half_of_a_rewrite():
    types = {"x": (4, 4), "s": (4,), "w": (4, 4)}
    right = function(types, lambda emit, x, s, w: op.matmul(emit(x * s), w))
    wrong = function(types, lambda emit, x, s, w: op.matmul(x, emit(op.expand_dims(s, 0) * w)))
    cause = compare(right, wrong, effort="quick").culprit.tensor.cause
    assert cause.startswith("its inputs 0 and 1 changed together")

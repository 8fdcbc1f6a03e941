"""Real bugs and planted ones, shrunk to their exact minima."""

import ctypes
import os
import random
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import test_corpus
import tvm
from reduce_kit import run_alone, run_here, watch_pass
from support.relax_networks import Weights, compile_llvm, function, tiny, too_wide_to_vectorize
from support.watching import run_script, watched
from tvm import relax
from tvm.relax import op
from typer.testing import CliRunner

from relaywatch import UsageError, open_run
from relaywatch.cli import make_app
from relaywatch.data.cuts import Listing
from relaywatch.ir.protocol import Runner
from relaywatch.reduce.repro.script import ReproScript, write

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
IS_OLDER = test_corpus.VERSION == "0.26"


def negated(module):
    return function({"x": (2,)}, lambda emit, x: op.negative(op.tanh(x)))


def small():
    return function({"x": (2,)}, lambda emit, x: op.tanh(x))


@pytest.fixture(scope="module")
def layout_bug(tmp_path_factory):
    """The convolution and the `repeat` that it spoils are three operators apart."""

    def body(emit, x):
        x = emit(op.nn.conv2d(emit(op.tanh(x)), Weights().kernel(3, 3, 1, 1)))
        x = emit(op.nn.relu(emit(op.add(emit(op.sigmoid(x)), x))))
        return emit(op.cos(emit(op.repeat(x, 2)))), emit(op.exp(x))

    folder, layouts = tmp_path_factory.mktemp("layout"), {"relax.nn.conv2d": ["NHWC", "OHWI"]}
    module = function({"x": (2, 3, 2, 3)}, body)
    watch_pass(lambda: relax.transform.ConvertLayout(layouts), module, out=folder / "run")
    return folder / "run", CliRunner().invoke(make_app(), ["reduce", str(folder / "run")])


def test_a_layout_bug_shrinks_to_two_operators_and_says_what_it_needs(layout_bug):
    _, result = layout_bug
    assert result.exit_code == 0, result.output
    assert "8 → 2: nn.conv2d, repeat" in result.output
    assert "45 → 4, all made up" in result.output
    assert 'ConvertLayout({"relax.nn.conv2d": ["NHWC", "OHWI"]})' in result.output
    assert "is 2, not when it is 1" in result.output


def test_the_script_fails_without_relaywatch_and_passes_once_the_pass_is_harmless(layout_bug):
    script = layout_bug[0] / "repro.py"
    done = run_alone(script)
    assert (done.returncode, len(script.read_text().splitlines()) < 60) == (1, True)
    assert "expected:" in done.stdout and "actual:" in done.stdout
    Path("fixed.py").write_text(script.read_text().replace('"NHWC", "OHWI"', '"NCHW", "OIHW"'))
    assert run_here("fixed.py") == 0


def test_the_issue_follows_tvms_template(layout_bug):
    text = (layout_bug[0] / "issue.md").read_text()
    assert text.startswith("# [Bug] `ConvertLayout` changes the result of `relax.repeat`\n")
    assert [line[4:] for line in text.splitlines() if line.startswith("### ")] == [
        "Expected behavior",
        "Actual behavior",
        "Environment",
        "Steps to reproduce",
        "Triage",
    ]
    wanted = (tvm.__version__, "TVM commit", "Target", "CPU", "elements differ", "No real weights")
    assert [words for words in wanted if words not in text] == []
    assert (layout_bug[0] / "repro.py").read_text() in text
    assert (layout_bug[0] / "issue.png").read_bytes().startswith(b"\x89PNG")


def test_a_new_run_clears_the_old_reduction_and_a_users_file_is_never_touched(layout_bug):
    shutil.copytree(layout_bug[0], "run")
    report = watched(tvm.transform.module_pass(lambda m, _: negated(m), 0, "N"), small(), out="run")
    assert not [path for path in Path("run").iterdir() if path.stem in ("repro", "issue")]
    Path("run/repro.py").write_text("mine")
    with pytest.raises(UsageError, match="not written by RelayWatch"):
        report.reduce()
    assert watched(relax.transform.FoldConstant(), tiny(), out="run").verdict == "clean"
    assert Path("run/repro.py").read_text() == "mine"
    with pytest.raises(UsageError, match="nothing to reduce"):
        open_run("run").reduce()


def test_a_damaged_run_is_refused(layout_bug):
    shutil.copytree(layout_bug[0], "run")
    for snapshot in Path("run/snapshots").iterdir():
        snapshot.write_bytes(b"cut")
    with pytest.raises(UsageError, match="Cannot read the snapshots"):
        open_run("run").reduce()
    with pytest.raises(UsageError, match="seconds"):
        open_run("run").reduce(seconds=-1)


def test_a_code_generator_bug_replays_the_passes_that_pack_its_kernel():
    report = test_corpus.watch_case(test_corpus.CASES["codegen_assumes_uint32_never_wraps"])
    reduction = report.reduce()
    assert (reduction.reproduces, reduction.kernel) == (True, "main")
    assert reduction.shapes == ((1,), (1,), (1,))
    assert reduction.passes[0] == "tirx.transform.MakePackedAPI()"
    assert "@T.prim_func" in reduction.script.read_text()


def test_a_crash_in_code_generation_gets_a_script_that_fails_in_the_same_way():
    """LLVM's vectorizer makes invalid IR of this kernel (apache/tvm#20015)."""
    module = function({"x": (1, 4, 6, 3)}, lambda emit, x: op.nn.avg_pool2d(x, (2, 2), (1, 1)))
    reduction = watch_pass(lambda: compile_llvm, module).reduce(seconds=0)
    assert (reduction.reproduces, reduction.kernel) == (True, "avg_pool2d")
    done = run_alone(reduction.script)
    assert (done.returncode, "LLVM module verification failed" in done.stdout) == (1, True)
    assert reduction.issue.read_text().startswith("# [Bug] Code generation fails for `avg_pool2d`")


def test_a_script_reports_a_step_that_ends_the_process_as_llvms_fatal_errors_do():
    listing = Listing(("import os",), "Module = None", ())
    script = ReproScript("It dies.", listing, (), Runner("os._exit(1)"), may_die=True)
    Path("repro.py").write_text(write(script).text)
    done = run_alone("repro.py")
    assert (done.returncode, "actual: exit code 1" in done.stdout) == (1, True)


def test_a_failure_that_does_not_recur_is_not_written_up_as_a_bug():
    marker = str(Path("raise").absolute())

    def once(module, _):
        if os.path.exists(marker):  # noqa: PTH110
            raise ValueError("only in the run")
        return module

    Path(marker).touch()
    report = watch_pass(lambda: tvm.transform.module_pass(once, opt_level=0), small())
    Path(marker).unlink()
    reduction = report.reduce()
    text = reduction.issue.read_text()
    assert (reduction.reproduces, reduction.script) == (False, None)
    assert text.startswith("# Not reproduced") and "only in the run" in text
    assert [words for words in ("[Bug]", "type: bug", "`once` crashes") if words in text] == []


@tvm.transform.module_pass(opt_level=0, name="DiesOnSine")
def dies_on_sine(module, _):
    if "R.sin" in module.script():
        ctypes.string_at(0)
    return module


def test_a_segfault_shrinks_and_its_script_survives_it():
    run_script(
        """
        from test_relax_reductions import *
        body = lambda emit, x: op.exp(emit(op.sin(emit(op.tanh(x)))))
        watch_pass(lambda: dies_on_sine, function({"x": (2, 3)}, body))
        """.replace("from test", f"import sys; sys.path.append({str(HERE)!r}); from test")
    )
    reduction = open_run("run").reduce()
    assert (reduction.reproduces, reduction.ops) == (True, ("relax.sin",))
    assert reduction.shapes == ((1, 1),)
    assert "actual: exit code -11" in reduction.issue.read_text()


def loops_for_ever(function, *_):
    loop = tvm.tirx.While(tvm.tirx.call_extern("int32", "getpid") > 0, tvm.tirx.Evaluate(0))
    return function.with_body(tvm.tirx.SeqStmt([function.body, loop]))


@pytest.mark.parametrize("kind", ["hung", "build hung"])
def test_the_script_for_a_hang_ends_by_itself(kind):
    if kind == "hung":
        module = relax.transform.LegalizeOps()(small())
        make_pass = partial(tvm.tirx.transform.prim_func_pass, loops_for_ever, 0, "Loop")
    else:
        module, make_pass = too_wide_to_vectorize(), tvm.tirx.transform.VectorizeLoop
    report = watch_pass(make_pass, module, timeout=4.5)
    assert report.culprit.kind == kind
    reduction = report.reduce(seconds=0)
    assert reduction.reproduces
    assert "FAIL: a hang" in reduction.issue.read_text()
    assert "actual: still going after 3 s" in reduction.issue.read_text()


def test_an_error_in_the_vms_code_generator_shrinks_to_its_operator():
    def body(emit, x):
        return op.exp(emit(op.ewise_fma(x, emit(op.tanh(x)), x)))  # which has no lowering

    reduction = watch_pass(lambda: compile_llvm, function({"x": (4,)}, body)).reduce()
    assert (reduction.reproduces, reduction.ops) == (True, ("relax.ewise_fma",))


def test_a_flaky_pass_is_reported_as_flaky():
    counter = Path("count").absolute()
    counter.write_text("")
    path = str(counter)

    def every_other_time(module, _):
        with open(path, "a") as file:  # noqa: PTH123
            file.write(".")
            if file.tell() % 2:
                raise ValueError("an odd call")
        return module

    make = lambda: tvm.transform.module_pass(every_other_time, opt_level=0)  # noqa: E731
    reduction = watch_pass(make, small()).reduce()
    assert reduction.flaky.startswith("it failed in ")
    assert "It is flaky" in reduction.issue.read_text()
    assert str(counter.parent) not in reduction.issue.read_text()


def test_a_pass_that_cannot_be_made_again_ships_its_modules():
    unspellable = random.Random()

    def lost(module, _):
        return unspellable and negated(module)

    report = watch_pass(lambda: tvm.transform.module_pass(lost, opt_level=0), small())
    reduction = report.reduce()
    assert reduction.passes == ()
    assert "could not be made again" in reduction.notes[0]
    before, after = (Path(f"run/repro-{side}.json").read_text() for side in ("before", "after"))
    assert ["negative" in str(tvm.ir.load_json(text)) for text in (before, after)] == [False, True]


def test_with_no_time_the_whole_case_is_written_and_said_to_hold_real_values():
    def body(emit, x):
        return op.nn.relu(emit(op.tanh(x)))

    inputs = [np.array([np.nan, 0.3], "float32")]
    report = watch_pass(
        relax.transform.LegalizeOps,
        function({"x": (2,)}, body),
        inputs=inputs,
        reference=lambda x: np.maximum(np.tanh(x), 0),
    )
    reduction = report.reduce(seconds=0)
    assert (reduction.pass_name, reduction.reproduces) == ("input", True)
    assert (reduction.stopped_early, reduction.operators) == (True, (2, 2))
    assert "Real weights or inputs" in reduction.issue.read_text()


def test_a_script_made_on_0_26_passes_on_the_release_that_fixed_its_bug():
    """The file is what reducing the corpus case `adjust_matmul_identity_permute` wrote."""
    assert run_here(HERE / "made_on_0_26.txt") == IS_OLDER


if IS_OLDER:

    def test_that_script_is_still_what_0_26_writes():
        case = test_corpus.CASES["adjust_matmul_identity_permute"]
        script = test_corpus.watch_case(case).reduce().script
        assert script.read_text() == (HERE / "made_on_0_26.txt").read_text()


@pytest.mark.skipif(IS_OLDER, reason="these cases are written for TVM 0.27")
@pytest.mark.parametrize(
    ("case", "condition"),
    [
        ("relu6_becomes_relu", "only where x is above 6"),
        ("two_flags_confused", "only when p is true and q is false"),
        ("main_loop_of_32_tile_never_entered", "only when n ≥ 32"),
    ],
)
def test_a_fault_that_the_search_found_is_reduced_from_its_witness(case, condition):
    reduction = test_corpus.watch_case(test_corpus.CASES[case]).reduce(seconds=30)
    assert reduction.reproduces
    assert condition in reduction.issue.read_text(encoding="utf-8")

"""TVMScript files, and Relax's own pipelines."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from model_kit import check, quick_check, refusal
from tvm import relax, tirx

CORPUS = Path(__file__).parents[1] / "corpus"


def print_corpus_module(name):
    Path("model.py").write_text(runpy.run_path(str(CORPUS / name))["module"]().script())


def test_a_real_layout_bug_shows_only_with_the_layout_option():
    print_corpus_module("relax/layout_repeat_flattens_nhwc.py")
    assert quick_check("model.py").blame == ("clean", None)
    assert quick_check("model.py", "--layout", "nhwc").blame == ("drift", "ConvertLayout")


def print_symbolic_module():
    x = relax.Var("x", relax.TensorType((tirx.Var("n", "int64"), 4), "float32"))
    builder = relax.BlockBuilder()
    with builder.function("main", [x], {"tir_var_upper_bound": {"n": 8}}):
        builder.emit_func_output(builder.emit(relax.op.tanh(x)))
    Path("model.py").write_text(builder.finalize().script())


def test_a_batch_beyond_the_modules_own_bound_is_refused():
    print_symbolic_module()
    assert "n is at most 8" in refusal("model.py", "--batch", "9")


@pytest.mark.parametrize(("options", "batch"), [([], 2), (["--batch", "7"], 7)])
def test_a_symbolic_batch_is_sized_by_the_option(options, batch):
    print_symbolic_module()
    result = quick_check("model.py", "--pipeline", "default", *options)
    assert result.blame == ("clean", None)
    assert "FuseOps" not in [step["pass"] for step in result.report["steps"]]
    assert np.load(min(Path("run/inputs").iterdir()))["x"].shape == (batch, 4)


def test_a_file_of_loop_level_functions_is_checked_too():
    print_corpus_module("tir/clean_select_guards_out_of_range_read.py")
    result = check("model.py", "--target", "llvm -opt-level=2")
    assert result.blame == ("clean", None)
    assert result.statuses["codegen"] == "exact"

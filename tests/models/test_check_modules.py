"""`relaywatch check` on TVM's own formats, which also exercises the options that all share."""

import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import tvm
from model_kit import FAULTS, IS_RELAY, check, cli, quick_check, refusal
from support.watching import run_cli

from relaywatch.ir.building import parse_target

RELAX = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((2, 4, 3), "float32")):
        with R.dataflow():
            y = R.nn.softmax(R.add(x, x))
            R.output(y)
        return y
"""
RELAY = """#[version = "0.0.5"]
def @main(%x: Tensor[(2, 4, 3), float32]) { nn.softmax(add(%x, %x)) }
"""
WRONG_AXIS = f"{FAULTS}:SoftmaxOverQueries"


@pytest.fixture
def model():
    path = Path("model.relay" if IS_RELAY else "model.py")
    path.write_text(RELAY if IS_RELAY else RELAX)
    return path


def test_a_module_saved_as_json_is_compiled_down_to_machine_code():
    parse = import_module("tvm.relay").fromtext if IS_RELAY else tvm.script.from_source
    module = parse(RELAY if IS_RELAY else RELAX)
    Path("model.json").write_text(tvm.ir.save_json(module))
    result = check("model.json")
    assert (result.code, result.blame) == (0, ("clean", None))
    assert result.statuses["codegen"] in ("exact", "rounding")
    assert Path("run/report.json").exists()


def test_a_faulty_pass_of_the_users_is_named_in_the_summary(model):
    result = cli("check", model, "--passes", f"FoldConstant,{WRONG_AXIS}", "--mode", "bisect")
    assert result.code == 1
    assert "drift: SoftmaxOverQueries" in result.out


def test_a_disabled_pass_does_not_run(model):
    disabled = "SoftmaxOverQueries,FoldConstant"
    result = quick_check(model, "--passes", WRONG_AXIS, "--disable-pass", disabled)
    assert result.blame == ("clean", None)
    assert "SoftmaxOverQueries" not in result.statuses


def test_a_pass_that_raises_is_a_crash_and_not_a_traceback(model):
    result = check(model, "--passes", f"{FAULTS}:Raise")
    assert (result.code, result.blame) == (1, ("crash", "Raise"))
    assert "this pass gives up" in result.err and "Traceback" not in result.err


def test_a_segfault_in_a_pass_still_gives_the_report_and_exit_code_1(model):
    result = run_cli("check", model, "--passes", f"{FAULTS}:Segfault", "--json", "--jobs", "1")
    assert result.returncode == 1
    assert "crash: Segfault" in result.stderr and '"verdict": "crash"' in result.stdout


def test_given_outputs_are_the_reference_for_given_inputs(model):
    x = np.random.default_rng(0).standard_normal((2, 4, 3))
    np.save("x.npy", x)
    np.save("right.npy", (np.exp(2 * x) / np.exp(2 * x).sum(-1, keepdims=True)).astype("float32"))
    np.save("wrong.npy", x.astype("float32"))
    assert quick_check(model, "--inputs", "x.npy", "--reference", "right.npy").code == 0
    wrong = quick_check(model, "--inputs", "x=x.npy", "--reference", "wrong.npy")
    assert wrong.blame == ("drift", "input")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--passes", "FoldConstnt"], "Did you mean 'FoldConstant'?"),
        (["--passes", "FuseOps(open('x', 'w'))"], "not Python literals"),
        (["--passes", "ConvertLayout"], "cannot make ConvertLayout"),
        (["--passes", "missing.py:Pass"], "missing.py is not a file"),
        (["--passes", f"{FAULTS}:Rase"], "Did you mean 'Raise'?"),
        (["--disable-pass", "FuseOp"], "Did you mean 'FuseOps'?"),
        (["--pipeline", "fast"], "Bad --pipeline 'fast'"),
        (["--layout", "HWCN"], "Give NCHW or NHWC"),
        (["--target", "lvm"], "no target kind 'lvm'"),
        (["--target", "llvm -mcup=skylake"], "mcup"),
        (["--opt-level", "9"], "Give 0 to 4"),
        (["--batch", "0"], "at least 1"),
        (["--batch", "3"], "the batch size is fixed"),
        (["--mode", "all"], "'every' or 'bisect'"),
        (["--inputs", "absent.npy"], "cannot read absent.npy"),
    ],
)
def test_a_bad_option_is_refused_by_name(model, options, message):
    assert message in refusal(model, *options)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.onnx", None, "does not exist"),
        ("m.h5", b"", "is empty"),
        ("m.h5", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("m.onnx", b"<!DOCTYPE html><html>", "a web page"),
        ("m.keras", b"PK\x03\x04 cut off", "not a Keras model, or is truncated"),
        ("m.tflite", b"something else", "not a TFLite model"),
        ("m.pt", b"\x80\x04K\x01.", "with torch.export.save or as ONNX"),
        ("m.json", b'{"class_name": "Sequential"}', "not a module that this TVM can read"),
        ("m.py", b"x = 1", "defines no IRModule"),
        ("m.py", b"def (", "SyntaxError"),
        ("m.txt", b"open('ran', 'w')", "Cannot tell what kind of model"),
        ("\x1b[2J[red].bin", b"weights", "\\x1b[2J[red].bin"),
    ],
)
def test_a_mistaken_file_is_refused_with_the_cause(name, content, message):
    if content is not None:
        Path(name).write_bytes(content)
    assert message in refusal(name)
    assert not Path("ran").exists()


def test_a_folder_of_models_points_to_one():
    Path("exports/1").mkdir(parents=True)
    Path("exports/1/saved_model.pb").touch()
    assert "Did you mean exports/1?" in refusal("exports")


@pytest.mark.parametrize(
    "text",
    [
        "llvm -mtriple=x86_64-linux-gnu -mcpu=skylake -mattr=+avx2,+fma -num-cores 4",
        '{"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": "skylake", '
        '"mattr": ["+avx2", "+fma"], "num-cores": 4}',
    ],
)
def test_old_and_new_target_strings_mean_the_same(text):
    attrs = parse_target(text).attrs
    found = str(attrs["mcpu"]), list(attrs["mattr"]), int(attrs["num-cores"])
    assert found == ("skylake", ["+avx2", "+fma"], 4)


def test_a_missing_extra_names_the_command_that_installs_it(monkeypatch):
    Path("m.onnx").write_bytes(b"\x08\x08")
    monkeypatch.setitem(sys.modules, "onnx", None)  # how Python itself marks a module as absent
    assert "pip install 'relaywatch[onnx]'" in refusal("m.onnx")


def test_help_answers_without_importing_tvm():
    command = [sys.executable, "-X", "importtime", "-m", "relaywatch", "check", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "--disable-pass" in result.stdout and "typer" in imported
    assert not imported & {"tvm", "tensorflow", "onnx"}

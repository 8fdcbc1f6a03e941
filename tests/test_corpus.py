"""Real compiler bugs with known culprits, and correct compiles that look like bugs."""

import ast
import importlib.util
import json
import sys
from pathlib import Path

import pytest
import tvm
from support.watching import blame, run_script

from relaywatch import RelayWatch

VERSION = ".".join(tvm.__version__.split(".")[:2])
KILLS_ITS_PROCESS = "crash_layout_after_batch_norm_fold"
SLOW = (
    "clean_cuda_matmul_softmax",
    "clean_cuda_tensor_cores",
    "invalid_integer_division_by_zero",
    "shared_kernel_wrong_on_earlier_call",
)
UNDEFINED = ("original_gather_nd_negative_index",)  # so that no pass can be judged


def expectation(path):
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "") == "EXPECT":
            return ast.literal_eval(node.value)
    raise LookupError(f"{path} has no EXPECT")


CASES = {
    path.stem: path
    for path in sorted((Path(__file__).parent / "corpus").glob("*/*.py"))
    if VERSION in expectation(path)["tvm"]
}

# What the report says beyond the culprit: its operator or kernel, and words from its finding.
DETAILS = {
    "layout_repeat_flattens_nhwc": ("relax.repeat", "went NCHW → NHWC"),
    "layout_layer_norm_affine_order": ("relax.nn.layer_norm", "went NCHW → NHWC"),
    "optimize_layout_non_inverse_pair": ("relax.nn.relu", "axes in the order [0, 3, 2, 1]"),
    "blocked_grouped_conv_lowering": ("conv2d_NCHWc_OIHWo", "takes the place of nn.conv2d"),
    "fuse_ops_delays_read_past_inplace": ("tir_sin", "is now the result of multiply_inplace"),
    "inplace_overwrites_weight": ("add", "leaves state behind"),
    "original_gather_nd_negative_index": ("te_gather_nd", "element -1 of lv[5, 4]"),
    "shared_kernel_wrong_on_earlier_call": ("relu6", "gv = relu6(x)"),
    "mixed_precision_overflow": ("relax.astype", "infinite"),
    "crash_reorder_take_ill_formed": (None, "ill-formed"),
    "crash_layout_negative_permute_axis": (None, "Invalid layout"),
    "cse_hoists_division_above_zero_check": ("main", "SIGFPE"),
    "relax_call_tir_negated_float_comparison": ("cap", "only at [1]"),
    "schedule_reverse_compute_at_skips_border": ("main", "never written"),
    "fold_scale_axis_zero_gamma": ("divide", "first to hold a NaN or an infinity"),
    "fake_quantization_uint8_pad": ("nn.pad", "only the border"),
    "layout_transform_batched_index": ("layout_transform", "which AlterOpLayout created"),
}


def watch_case(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    case = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(case)
    watch = RelayWatch(
        inputs=case.inputs() if hasattr(case, "inputs") else None,
        reference=case.reference if case.EXPECT.get("needs") == "reference" else None,
        out="run",
        jobs=1,
        **getattr(case, "OPTIONS", {}),
    )
    module, config = case.module(), getattr(case, "CONFIG", {})
    try:
        with tvm.transform.PassContext(opt_level=3, config=config, instruments=[watch]):
            case.compile(module)
    except Exception:
        if case.EXPECT["verdict"] != "crash":
            raise
    return watch.report


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW))
        for name in CASES
        if name != KILLS_ITS_PROCESS
    ],
)
def test_each_case_gets_its_verdict_and_its_culprit_and_no_other(name, capsys):
    report, expected = watch_case(CASES[name]), expectation(CASES[name])
    passes = expected["pass"] if isinstance(expected["pass"], list) else [expected["pass"]]
    assert blame(report) in [(expected["verdict"], name) for name in passes]
    assert len(report.findings) == (expected["pass"] is not None)
    if expected["verdict"] in ("clean", "drift") and name not in UNDEFINED:
        allowed = (None, "already broken") if "race" in expected.get("names", ()) else (None,)
        assert {step.pass_name for step in report.steps if step.skip_code not in allowed} <= {
            "codegen"
        }
    assert all(word in repr(report.culprit) for word in expected.get("names", ()))
    if name in DETAILS:
        place, words = DETAILS[name]
        assert place in (report.culprit.op, report.culprit.kernel)
        assert words in capsys.readouterr().err
    if name == "layout_transform_batched_index":
        outputs = report.steps[report.culprit.step].outputs
        assert [output.status for output in outputs] == ["exact", "drift"]


if KILLS_ITS_PROCESS in CASES:

    def test_a_pass_that_segfaults_the_users_process_still_gets_its_report():
        path = str(CASES[KILLS_ITS_PROCESS])
        done = run_script(f"import test_corpus as t; t.watch_case(t.Path({path!r}))")
        report = json.loads(Path("run/report.json").read_text())
        assert done.returncode < 0
        assert (report["verdict"], report["culprit"]["pass"]) == ("crash", "ConvertLayout")
        folding = next(s for s in report["steps"] if s["pass"] == "FoldBatchnormToConv2D")
        assert folding["status"] in ("exact", "rounding", "skipped")
        assert "crash: ConvertLayout" in done.stderr

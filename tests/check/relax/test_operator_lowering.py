"""TVM's lowering of each operator is compared with its definition.

The wrong lowerings are TVM's own: `log_add_exp` overflows near 100, and `group_norm` ignores
`center` and `scale`.
"""

import runpy

import numpy as np
import pytest
import tvm
from support.relax_networks import compile_llvm, function
from support.watching import blame, statuses, watched
from tvm import relax, te, tirx, topi
from tvm.relax import op, transform

from relaywatch import open_run

LARGE = {"x": np.linspace(95, 105, 8, dtype="float32").reshape(2, 4)}


def overflowing(after=lambda y: y, rows=2):
    return function({"x": (rows, 4)}, lambda emit, x: after(emit(op.log_add_exp(x, op.abs(x)))))


def without_affine(emit, x):
    gamma, beta = (relax.const(np.linspace(start, 2, 4, dtype="float32")) for start in (0.5, -1))
    return emit(op.nn.group_norm(x, gamma, beta, 2, 1, [2, 3], center=False, scale=False))


def normalised():
    def body(emit, x):
        return op.sin(op.add(without_affine(emit, op.tanh(x)), x))

    return function({"x": (2, 4, 3, 5)}, body)


def test_the_pass_that_lowers_it_is_blamed_with_the_operator_and_its_attributes(capsys):
    passes = [transform.ToNonDataflow(), transform.LegalizeOps(), transform.AnnotateTIROpPattern()]
    report = watched(tvm.transform.Sequential(passes), normalised(), out="run")
    assert blame(report) == ("drift", "LegalizeOps") and len(report.findings) == 1
    assert report.culprit.op == "relax.nn.group_norm"
    assert "num_groups=2" in report.culprit.operator and "center=False" in report.culprit.reason
    (covered,) = report.coverage.functions
    assert covered.operators_wrong == ("nn.group_norm",)
    assert covered.operators_compared == ("add", "nn.group_norm", "sin", "tanh")
    assert "TVM lowers nn.group_norm wrongly; 3 other operators agree" in capsys.readouterr().err
    assert open_run("run").coverage == report.coverage


def test_a_block_that_never_lowers_it_gets_a_warning_and_no_blame():
    report = watched(transform.ToNonDataflow(), normalised())
    assert blame(report) == ("clean", None)
    assert report.warning_codes == ("wrong lowering",) and "group_norm" in report.warnings[0]


def test_a_right_reference_leaves_the_blame_on_the_lowering():
    def reference(x):
        return np.logaddexp(x, abs(x))

    report = watched(transform.LegalizeOps(), overflowing(), inputs=LARGE, reference=reference)
    assert [finding.pass_name for finding in report.findings] == ["LegalizeOps"]


def test_a_pass_that_lowers_it_rightly_in_its_own_way_is_clean():
    def stable(a, b):
        return te.compute(
            a.shape, lambda *i: te.max(a(*i), b(*i)) + te.log(1 + te.exp(-te.abs(a(*i) - b(*i))))
        )

    rules = {"relax.log_add_exp": lambda builder, call: builder.call_te(stable, *call.args)}
    report = watched(transform.LegalizeOps(rules), overflowing(), inputs=LARGE)
    assert blame(report) == ("clean", None) and not report.warnings


def test_a_right_pass_that_adds_the_operator_is_not_blamed_for_its_lowering():
    def by_hand(emit, x):
        return op.add(x, op.log(op.add(relax.const(1.0), op.exp(op.subtract(op.abs(x), x)))))

    @tvm.transform.module_pass(opt_level=0, name="UseLogAddExp")
    def use_the_operator(module, context):
        return overflowing()

    passes = tvm.transform.Sequential([use_the_operator, transform.LegalizeOps()])
    report = watched(passes, function({"x": (2, 4)}, by_hand), inputs=LARGE)
    assert [finding.pass_name for finding in report.findings] == ["LegalizeOps"]
    assert report.culprit.op == "relax.log_add_exp"


@pytest.mark.parametrize("mode", ["every", "bisect"])
def test_it_is_blamed_even_if_the_error_does_not_reach_the_outputs(mode):
    passes = [transform.ToNonDataflow(), transform.LegalizeOps(), transform.CallTIRRewrite()]
    module = overflowing(op.sign)
    report = watched(tvm.transform.Sequential(passes), module, inputs=LARGE, mode=mode)
    assert blame(report) == ("drift", "LegalizeOps")
    assert report.culprit.kind == "not finite" and report.culprit.op == "relax.log_add_exp"


def test_an_operator_that_is_removed_blames_nothing():
    def body(emit, x):
        emit(op.log_add_exp(x, x))
        return op.sqrt(x)

    passes = tvm.transform.Sequential([transform.DeadCodeElimination(), transform.LegalizeOps()])
    report = watched(passes, function({"x": (2, 4)}, body), inputs=LARGE)
    assert blame(report) == ("clean", None) and not report.warnings


def test_it_is_found_at_a_symbolic_size_and_behind_a_pass_that_changes_its_attributes():
    def body(emit, x):
        x = emit(op.nn.conv2d(x, relax.const(np.eye(4, dtype="float32").reshape(4, 4, 1, 1))))
        return without_affine(emit, x)

    module = function({"x": (tirx.Var("n", "int64"), 4, 3, 5)}, body)
    layout = transform.ConvertLayout({"relax.nn.conv2d": ["NHWC", "OHWI"]})
    report = watched(tvm.transform.Sequential([layout, transform.LegalizeOps()]), module)
    assert [finding.pass_name for finding in report.findings] == ["LegalizeOps"]


def test_folding_a_constant_lowers_the_operator_too():
    large = relax.const(LARGE["x"])
    module = function({"x": (2, 4)}, lambda emit, x: op.add(x, op.log_add_exp(large, large)))
    report = watched(transform.FoldConstant(), module)
    assert blame(report) == ("drift", "FoldConstant") and "log_add_exp" in report.culprit.reason


def test_a_lowering_that_reads_out_of_bounds_is_blamed_only_if_the_indices_are_valid():
    specs = {"x": (4, 5), "rows": ((3,), "int64")}
    module = function(specs, lambda emit, x, rows: op.index_tensor(x, [rows]))
    report = watched(transform.LegalizeOps(), module, inputs={"rows": np.array([0, -1, 2])})
    assert blame(report) == ("drift", "LegalizeOps") and report.culprit.op == "relax.index_tensor"
    report = watched(transform.LegalizeOps(), module, inputs={"rows": np.array([0, 4, 2])})
    assert blame(report) == ("inconclusive", None)


def test_a_lowering_that_writes_out_of_bounds_is_blamed():
    def body(emit, gradient, x):
        return op.grad.take_backward(gradient, x, relax.const(np.array([2, 0])), axis=-1)

    report = watched(transform.LegalizeOps(), function({"gradient": (4, 2), "x": (4, 3)}, body))
    assert report.culprit.pass_name == "LegalizeOps" and report.culprit.kind == "out of bounds"


def test_a_lowering_that_widens_its_result_is_compared_and_blames_nothing():
    def body(emit, x):
        means = emit(op.nn.avg_pool2d(op.abs(x), 2))  # TVM computes it in int64
        return means, op.astype(means, "int8")

    passes = tvm.transform.Sequential([transform.ToNonDataflow(), transform.LegalizeOps()])
    report = watched(passes, function({"x": ((1, 2, 4, 4), "int32")}, body))
    assert statuses(report) == {"ToNonDataflow": "exact", "LegalizeOps": "exact"}
    assert "nn.avg_pool2d" in report.coverage.functions[0].operators_compared


def test_open_results_blame_no_pass():
    def body(emit, x):
        return op.nn.relu(x), op.max(x, 1), op.argmax(x, 1), op.argmax(op.sign(x), 1)

    x = np.array([[np.nan, 1, 2, 3], [1, np.nan, -2, 3], [1, 2, 3, np.nan], [1, 2, 2, 1]], "f4")
    report = watched(transform.LegalizeOps(), function({"x": (4, 4)}, body), inputs=[x])
    assert blame(report) == ("clean", None)
    assert not report.coverage.functions[0].operators_wrong


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_lowering_that_only_rounds_badly_is_not_wrong(dtype):
    def body(emit, x, far, low):
        ones = relax.const(np.ones(3000, dtype))
        normal = op.nn.layer_norm(far, ones, ones, [1])
        return op.sum(x, 1), op.mean(x, 1), normal, op.nn.gelu(low), op.nn.softmax(x)

    x = np.random.default_rng(0).uniform(0, 1, (2, 3000))
    inputs = [values.astype(dtype) for values in (x, x + 30, np.array([-9.0, -10.0]))]
    module = function({f"p{i}": (a.shape, dtype) for i, a in enumerate(inputs)}, body)
    report = watched(transform.LegalizeOps(), module, inputs=inputs)
    assert blame(report) == ("clean", None)
    assert len(report.coverage.functions[0].operators_compared) == 5


@pytest.mark.parametrize(
    "unlowerable",
    [
        lambda x: op.nn.rms_norm(x, relax.const(np.ones(4, "float32")), [1]),  # its rule raises
        lambda x: op.nn.conv2d_transpose(  # its rule leaves it as it is
            x, relax.const(np.ones((5, 2, 1, 1), "float32")), data_layout="NHWC"
        ),
    ],
)
def test_the_passes_before_an_operator_that_tvm_cannot_lower_are_checked(unlowerable):
    def network(scale):
        def body(emit, x):
            return op.tanh(unlowerable(emit(op.add(x, relax.const(scale)))))

        return function({"x": (2, 4, 3, 5)}, body)

    @tvm.transform.module_pass(opt_level=0, name="Wrong")
    def wrong(module, context):
        return network(0.501)

    report = watched(tvm.transform.Sequential([transform.ToNonDataflow(), wrong]), network(0.5))
    assert statuses(report) == {"ToNonDataflow": "exact", "Wrong": "drift"}


def test_a_wrong_rule_of_the_users_own_is_still_an_ordinary_drift():
    rules = {"relax.tanh": lambda builder, call: builder.call_te(topi.sigmoid, *call.args)}
    module = function({"x": (2, 4)}, lambda emit, x: op.tanh(x))
    report = watched(transform.LegalizeOps(rules), module)
    assert blame(report) == ("drift", "LegalizeOps")
    assert not report.coverage.functions[0].operators_wrong


def test_reduce_writes_the_operator_alone_with_the_definitions_result():
    reduction = watched(compile_llvm, normalised(), out="run", jobs=1).reduce()
    assert reduction.reproduces and reduction.ops == ("relax.nn.group_norm",)
    assert runpy.run_path(str(reduction.script))["main"]() == 1
    title, _, _, _, expected, *_ = reduction.issue.read_text().splitlines()
    assert title == "# [Bug] `LegalizeOps` lowers `relax.nn.group_norm` wrongly"
    assert "center=False" in expected and "docstring" in expected

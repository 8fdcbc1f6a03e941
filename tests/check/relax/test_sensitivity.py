"""Small faults in deep networks, and the tensor where they begin."""

import numpy as np
import pytest
import tvm
from support import relax_faults as faults
from support.relax_networks import Weights, deep, function
from support.watching import blame, statuses, watched
from tvm import relax
from tvm.ir.transform import Sequential
from tvm.relax import op, transform

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("corrupt", "where"),
    [
        (faults.scaled(1.0001), None),
        (faults.reversed_batch, None),
        (faults.swapped_last_axes, None),
        (faults.offset_at(np.s_[..., -1, :]), "only the last row"),
        (faults.offset_at(np.s_[..., -1]), "only the last column"),
        (faults.offset_at(1), "only batch index 1"),
    ],
)
def test_a_fault_in_one_of_twenty_layers_is_caught_and_placed(corrupt, where):
    report = watched(faults.on_tensor("layer7", corrupt), deep())
    assert blame(report) == ("drift", faults.PLANTED)
    tensor = report.culprit.tensor
    assert (tensor.name, tensor.figures.where) == ("corrupted", where)


def test_one_wrong_element_in_a_million_is_caught_though_pooling_dilutes_it():
    fault = faults.on_tensor("layer3", faults.offset_at((1, 1, 300, 7), 0.5))
    report = watched(fault, deep(6, shape=(2, 2, 512, 512), size=1))
    assert blame(report) == ("drift", faults.PLANTED)
    assert report.culprit.tensor.figures.where == "only at [1, 1, 300, 7]"


def test_a_small_scale_error_is_caught_though_the_network_all_but_forgets_it():
    report = watched(faults.on_tensor("layer7", faults.scaled(1.0001)), deep(residual=False))
    assert (report.verdict, report.culprit.tensor.name) == ("drift", "corrupted")
    assert report.steps[1].error < 1e-5


def test_moving_a_scale_near_one_across_operators_is_no_drift():
    weights = Weights()
    first, second = weights.kernel(32, 32), weights.kernel(32, 32)

    def layers(early, late):
        def body(emit, x):
            x = op.nn.relu(op.matmul(op.multiply(x, weights.constant(early)), first))
            return op.tanh(op.multiply(op.matmul(x, second), weights.constant(late)))

        return function({"x": (8, 32)}, body)

    move = tvm.transform.module_pass(lambda m, _: layers(1, 0.9995), 0, "Move")
    assert statuses(watched(move, layers(0.9995, 1))) == {"Move": "rounding"}


def test_a_kernel_scaled_by_a_ten_thousandth_is_caught_and_named_as_in_the_model():
    fault = faults.in_kernel("relu", "BufferStore", faults.store_scaled(1.0001))
    report = watched(Sequential([transform.LegalizeOps(), fault]), deep(residual=False))
    assert blame(report) == ("drift", faults.PLANTED)
    assert (report.culprit.tensor.name, report.culprit.reaches_outputs) == ("layer0", True)


def together(*passes):
    """One step that does the work of several, as a real pass with a bug in it would."""

    def run(module, _):
        with tvm.transform.PassContext(opt_level=3):
            return Sequential(passes)(module)

    return tvm.transform.module_pass(run, 0, "Together")


NHWC = transform.ConvertLayout({"relax.nn.conv2d": ["NHWC", "OHWI"]})
BLOCKED = transform.ConvertLayout({"relax.nn.conv2d": ["NCHW4c", "OIHW4o"]})


@pytest.mark.parametrize("layout", [NHWC, BLOCKED])
def test_a_correct_layout_change_is_no_drift(layout):
    report = watched(layout, deep(3, (2, 8, 5, 6)))
    assert statuses(report)["ConvertLayout"] in ("exact", "rounding")


def three_activations():
    weights = Weights()

    def body(emit, x):
        for activation in (op.tanh, op.sigmoid, op.nn.relu):
            x = activation(op.nn.conv2d(x, weights.kernel(4, 4, 1, 1)))
        return x

    return function({"x": (2, 4, 5, 6)}, body)


def test_the_first_wrong_tensor_is_found_across_a_layout_change():
    fault = faults.in_kernel("sigmoid", "BufferStore", faults.store_scaled(1.5))
    report = watched(together(NHWC, transform.LegalizeOps(), fault), three_activations())
    assert report.culprit.op == "sigmoid"
    assert report.culprit.tensor.figures.relative_l2 == pytest.approx(0.5, rel=1e-3)


def test_the_first_wrong_kernel_is_found_across_fusion():
    fault = faults.in_kernel("sigmoid", "BufferStore", faults.store_scaled(1.5))
    report = watched(together(relax.get_pipeline("zero"), fault), three_activations())
    assert "sigmoid" in report.culprit.kernel


def test_the_figures_are_those_that_numpy_gives():
    x = np.linspace(0.1, 2, 24, dtype="float32").reshape(2, 3, 4)
    module = function({"x": x.shape}, lambda emit, x: op.abs(x))
    report = watched(faults.on_tensor("gv", faults.offset_at(1, 0.25)), module, inputs=[x])
    (figures,) = report.steps[1].outputs
    wrong = x + np.array([0, 0.25], "float32")[:, None, None]
    norm = np.linalg.norm
    assert figures.max_abs_error == pytest.approx(0.25)
    assert figures.relative_l2 == pytest.approx(norm(wrong - x) / norm(x))
    assert figures.cosine == pytest.approx((wrong * x).sum() / norm(wrong) / norm(x))
    assert (figures.wrong_share, figures.where) == (0.5, "only batch index 1")


def test_another_shape_is_drift():
    module = function({"x": (2, 4)}, lambda emit, x: op.abs(x))
    other = function({"x": (2, 4)}, lambda emit, x: op.flatten(op.abs(x)))
    report = watched(tvm.transform.module_pass(lambda m, _: other, 0, "Flatten"), module)
    assert report.steps[1].outputs[0].note == "was float32[2, 4], is now float32[8]"

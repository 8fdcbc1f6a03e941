"""MXNet checkpoints against MXNet."""

from pathlib import Path

import numpy as np
import pytest
from model_kit import FAULTS, assert_matches_its_framework, framework, quick_check, refusal
from support.watching import blame, watched
from tvm import relay

from relaywatch.frameworks.mxnet_runner import MxnetRunner, prepare_import

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore::DeprecationWarning")]


@pytest.fixture
def mx():
    prepare_import()
    mxnet = framework("mxnet")
    mxnet.random.seed(0)
    return mxnet


def classifier(mx):
    """Writes net-symbol.json and net-0003.params, for images of 3×6×6 and with a label."""
    net = mx.sym.Convolution(mx.sym.var("data") * 0.5, kernel=(3, 3), num_filter=4)
    net = mx.sym.relu(mx.sym.BatchNorm(net, fix_gamma=False))
    net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(net, num_hidden=5), name="softmax")
    shapes, _, state_shapes = net.infer_shape(data=(1, 3, 6, 6))
    weights = dict(zip(net.list_arguments(), shapes, strict=True))
    del weights["data"], weights["softmax_label"]
    states = zip(net.list_auxiliary_states(), state_shapes, strict=True)
    mx.model.save_checkpoint(
        "net",
        3,
        net,
        {name: mx.nd.random.normal(0, 0.3, shape) for name, shape in weights.items()},
        {name: mx.nd.random.uniform(0.5, 1.5, shape) for name, shape in states},
    )


def test_a_checkpoint_agrees_with_mxnet_and_its_label_is_no_input(mx):
    classifier(mx)
    result = quick_check("net-symbol.json", "--shape", "6x6x3")
    assert_matches_its_framework(result)
    assert "data: float32[2, 3, 6, 6]" in result.err and "softmax_label" not in result.err
    assert "agrees with MXNet" in result.err


def test_an_exported_block_is_given_by_its_parameters_and_a_fault_is_blamed_on_its_pass(mx):
    block = mx.gluon.nn.Conv2D(4, 3, activation="relu")
    block.initialize(mx.init.Normal(1))
    block.hybridize()
    x = mx.nd.random.normal(shape=(2, 3, 5, 5))
    expected = block(x).asnumpy()
    block.export("conv")
    np.testing.assert_allclose(
        MxnetRunner.of_block(block, ["x"])({"x": x.asnumpy()})[0], expected, rtol=1e-5
    )
    result = quick_check(
        "conv-0000.params", "--shape", "3x5x5", "--passes", f"{FAULTS}:MixBatchOnce"
    )
    assert result.blame == ("drift", "MixBatchOnce")
    assert result.statuses["input"] in ("exact", "rounding")


def test_an_attribute_that_the_importer_ignores_is_laid_on_the_importer(mx):
    net = mx.sym.softmax(mx.sym.var("data"), temperature=2.0)
    mx.model.save_checkpoint("soft", 0, net, {}, {})
    assert "Give --shape" in refusal("soft-symbol.json")
    result = quick_check("soft-symbol.json", "--shape", "2x5")
    assert result.blame == ("drift", "input")
    assert "MXNet importer" in result.report["culprit"]["reason"]


def test_files_and_shapes_that_do_not_fit_are_refused(mx):
    classifier(mx)
    assert "does not take data: float32[2, 3, 224, 224]" in refusal("net-0003.params")
    saved = Path("net-0003.params").read_bytes()
    Path("net-0004.params").write_bytes(saved[:200])
    assert "truncated" in refusal("net-0004.params")
    mx.nd.save("net-0005.params", {"arg:other_weight": mx.nd.ones(2)})
    assert "has no value for convolution" in refusal("net-0005.params")
    Path("net-symbol.json").write_text(Path("net-symbol.json").read_text()[:200])
    assert "truncated" in refusal("net-0003.params")


def test_a_block_that_a_script_imports_is_the_reference(mx):
    block = mx.gluon.nn.Dense(3, activation="tanh", in_units=4)
    block.initialize(mx.init.Normal(1))
    infer_types = relay.transform.InferType()
    report = watched(lambda: infer_types(relay.frontend.from_mxnet(block, {"data": (2, 4)})[0]))
    assert blame(report) == ("clean", None)
    assert report.coverage.functions[0].compared_with == ("MXNet",)

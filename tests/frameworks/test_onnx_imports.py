"""An ONNX model is the reference of the module that either IR's importer makes of it."""

from importlib import import_module
from importlib.util import find_spec

import pytest
from support.watching import blame, watched

pytestmark = pytest.mark.frameworks
IS_RELAY = find_spec("tvm.relay") is not None
# Relay ignores the half-pixel mode of regions, and Relax the antialiasing of a resize.
WRONG = "RoiAlign" if IS_RELAY else "Resize"
NODES = {
    "RoiAlign": "RoiAlign<output_height = 3, output_width = 3, sampling_ratio = 2>(a, box, image)",
    "Resize": 'Resize<mode = "linear", antialias = 1>(a, , , sizes)',
    "MaxPool": "MaxPool<kernel_shape = [4, 4], strides = [4, 4]>(a)",
}


def model_with(op):
    model = import_module("onnx").parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 18]>
        net (float[1, 2, 12, 12] x) => (float[1, 2, 3, 3] y)
        <float[2, 1, 1] w = {{0.5, -2}}, float[1, 4] box = {{1, 2, 9, 8}}, int64[1] image = {{0}},
         int64[4] sizes = {{1, 2, 3, 3}}>
        {{
            scaled = Mul(x, w)
            a = Tanh(scaled)
            b = {NODES[op]}
            y = Sigmoid(b)
        }}
    """)
    model.graph.node[2].name = "the third\n'''node"
    return model


def lowered(model, **options):
    def import_and_lower():
        if IS_RELAY:
            relay = import_module("tvm.relay")
            module, _ = relay.frontend.from_onnx(model, freeze_params=False)
            return relay.transform.FuseOps()(relay.transform.InferType()(module))
        module = import_module("tvm.relax.frontend.onnx").from_onnx(model)
        return import_module("tvm.relax").transform.LegalizeOps()(module)

    return watched(import_and_lower, **options)


def test_a_right_import_agrees_with_onnx_runtime_on_the_models_own_weights():
    report = lowered(model_with("MaxPool"))
    assert blame(report) == ("clean", None)
    assert report.coverage.functions[0].compared_with == ("ONNX Runtime",)


def test_the_first_wrong_node_is_named_and_reduced_to_an_onnx_script():
    report = lowered(model_with(WRONG), out="run")
    assert blame(report) == ("drift", "input") and report.culprit.op == WRONG
    assert report.culprit.tensor.name == "the third\n'''node"
    reduction = report.reduce()
    assert reduction.reproduces and reduction.operators == (4, 1)
    assert f'helper.make_node("{WRONG}"' in reduction.script.read_text()


def test_a_model_that_onnx_runtime_refuses_gets_a_warning_and_the_check_goes_on():
    model = model_with("MaxPool")
    model.opset_import[0].version = 99
    report = lowered(model)
    assert blame(report) == ("clean", None) and report.warning_codes == ("reference not used",)
    assert "cannot load the model" in report.warnings[0]

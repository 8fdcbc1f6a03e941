"""A TFLite or Keras model is the reference of the module that is imported from it."""

from importlib import import_module
from importlib.util import find_spec

import pytest
from support.watching import blame, watched

pytestmark = pytest.mark.frameworks
IS_RELAY = find_spec("tvm.relay") is not None


def compared_with(import_model):
    ir = import_module("tvm.relay" if IS_RELAY else "tvm.relax")
    a_pass = ir.transform.InferType() if IS_RELAY else ir.transform.LegalizeOps()
    report = watched(lambda: a_pass(import_model()))
    assert blame(report) == ("clean", None), report.culprit
    return report.coverage.functions[0].compared_with


def test_a_tflite_model_is_run_in_its_interpreter():
    tf = import_module("tensorflow")
    layer = tf.function(lambda x: tf.nn.relu(x @ tf.reshape(tf.range(-6.0, 6.0), (4, 3))))
    functions = [layer.get_concrete_function(tf.TensorSpec((2, 4)))]
    content = tf.lite.TFLiteConverter.from_concrete_functions(functions, layer).convert()
    model = import_module("tflite").Model.GetRootAsModel(content, 0)

    def import_model():
        if IS_RELAY:
            return import_module("tvm.relay").frontend.from_tflite(model)[0]
        return import_module("tvm.relax.frontend.tflite").from_tflite(model)

    assert compared_with(import_model) == ("the TFLite interpreter",)


@pytest.mark.skipif(not IS_RELAY, reason="only Relay imports Keras models")
@pytest.mark.parametrize(
    ("layout", "shape"), [("NCHW", (2, 3, 5, 6)), ("NHWC", (2, 5, 6, 3)), ("NCHW", (2, 3, 3, 3))]
)
def test_a_keras_model_is_compared_in_the_layout_that_the_importer_was_given(layout, shape):
    keras, relay = import_module("tensorflow").keras, import_module("tvm.relay")
    image = keras.Input(shape[1:] if layout == "NHWC" else (*shape[2:], shape[1]), name="image")
    model = keras.Model(image, keras.layers.Conv2D(2, 2, activation="tanh")(image))
    assert compared_with(lambda: relay.frontend.from_keras(model, {"image": shape}, layout)[0]) == (
        "Keras",
    )

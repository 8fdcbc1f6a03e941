"""Keras files, SavedModels and TFLite files against TensorFlow."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from model_kit import (
    FAULTS,
    IS_RELAY,
    assert_matches_its_framework,
    check,
    framework,
    quick_check,
    refusal,
)

from relaywatch.models.formats import open_model
from relaywatch.models.model import Permissions

pytestmark = pytest.mark.frameworks
CUSTOM_LAYER = """
import keras

class Doubler(keras.layers.Layer):
    def call(self, x):
        return 2 * x
"""


@pytest.fixture
def tf():
    framework("tflite")
    return framework("tensorflow")


@pytest.fixture
def keras(tf):
    return framework("keras")


def small_network(keras):
    """Its second output is an image, whose layout must be put right too."""
    keras.utils.set_random_seed(0)
    layers, image = keras.layers, keras.Input((6, 8, 3), name="image")
    features = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(4, 3)(image)))
    scores = layers.Dense(5)(layers.GlobalAveragePooling2D()(features))
    return keras.Model(image, [scores, features])


def save_function(tf, function, **shapes):
    specs = [tf.TensorSpec(shape, name=name) for name, shape in shapes.items()]
    root = tf.Module()
    root.serve = tf.function(function, input_signature=specs, autograph=False)
    tf.saved_model.save(root, "saved", signatures=root.serve)
    return Path("saved")


def save_tflite(tf, *, is_quantised=False):
    kernel = np.random.default_rng(0).standard_normal((3, 3, 3, 4), np.float32)
    path = save_function(tf, lambda x: tf.nn.conv2d(x, kernel, 1, "SAME"), x=(None, 6, 8, 3))
    converter = tf.lite.TFLiteConverter.from_saved_model(str(path))
    if is_quantised:
        samples = np.random.default_rng(0).standard_normal((9, 1, 1, 6, 8, 3), np.float32)
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: map(list, samples)
    Path("model.tflite").write_bytes(converter.convert())
    return Path("model.tflite")


def test_a_keras_file_is_clean_in_the_other_layout_on_nchw_inputs(keras):
    small_network(keras).save("model.keras")
    np.save("nchw.npy", np.random.default_rng(0).standard_normal((2, 3, 6, 8)))
    layout = "NHWC" if IS_RELAY else "NCHW"
    result = check("model.keras", "--layout", layout, "--inputs", "nchw.npy")
    assert_matches_its_framework(result)
    assert "ConvertLayout" in result.statuses


def test_a_fault_in_an_h5_model_is_laid_on_its_pass_and_not_on_the_importer(keras):
    small_network(keras).save("model.h5")
    result = quick_check("model.h5", "--passes", f"{FAULTS}:MixBatchOnce")
    assert (result.code, result.blame) == (1, ("drift", "MixBatchOnce"))
    assert result.statuses["input"] in ("exact", "rounding")


@pytest.mark.parametrize("name", ["old.h5", "old.keras"])
def test_a_file_from_keras_2_is_read_whatever_it_is_called(keras, name):
    small_network(keras if keras.__version__.startswith("2") else framework("tf_keras")).save(name)
    Path(name).rename("model (1).download")
    assert_matches_its_framework(quick_check("model (1).download"))


def test_an_untrained_network_gets_the_warning_about_dead_outputs(keras):
    keras.utils.set_random_seed(0)
    faint = keras.initializers.RandomNormal(stddev=1e-4)
    layers = [keras.layers.Dense(4, kernel_initializer=faint) for _ in range(2)]
    keras.Sequential([keras.Input((4,)), *layers, keras.layers.Softmax()]).save("model.keras")
    assert any("barely respond" in text for text in quick_check("model.keras").report["warnings"])


def test_named_inputs_and_outputs_keep_their_places(tf):
    def serve(z, a, unused):
        return {"second": z - 2 * a, "first": tf.tanh(z), "third": a * z}

    path = save_function(tf, serve, z=(None, 4), a=(None, 4), unused=(None, 2))
    assert_matches_its_framework(quick_check(path))


def test_a_converters_mistake_is_told_from_an_importers(tf):
    """The converter turns this into a softmax, which does not overflow as the original does."""

    def serve(x):
        powers = tf.exp(x)
        return powers / tf.reduce_sum(powers, -1, keepdims=True)

    np.save("x.npy", [[100.0, 1, 2], [1, 2, 3]])
    result = quick_check(save_function(tf, serve, x=(2, 3)), "--inputs", "x.npy")
    assert result.blame == ("drift", "input")
    assert "Suspect the TFLite converter" in result.report["culprit"]["reason"]


def test_an_importers_mistake_is_told_from_a_converters(tf):
    """TVM's ReLU drops a NaN, which TensorFlow and the converted file both keep."""
    np.save("x.npy", [[np.nan, 1], [-1, 2]])
    result = quick_check(save_function(tf, lambda x: tf.nn.relu(x), x=(2, 2)), "--inputs", "x.npy")
    assert result.blame == ("drift", "input")
    assert "file agrees with TensorFlow" in result.report["culprit"]["reason"]


def test_a_tflite_file_with_a_free_batch_is_checked_at_batch_2(tf):
    result = quick_check(save_tflite(tf))
    assert_matches_its_framework(result)
    assert "float32[2, 6, 8, 3]" in result.err


def test_a_quantised_file_is_not_blamed_for_rounding_differently(tf):
    result = quick_check(save_tflite(tf, is_quantised=True))
    assert result.blame == ("clean", None)
    assert "input" in result.statuses


def test_a_lambda_layer_runs_only_with_permission(keras):
    layer = keras.layers.Lambda(lambda x: (open("ran", "w").close(), x * 2)[1], name="mine")  # noqa: PTH123
    model = keras.Sequential([keras.Input((4,)), layer])
    for name in ("model.h5", "model.keras"):
        model.save(name)
        Path("ran").unlink(missing_ok=True)
        message = refusal(name)
        assert "'mine'" in message and "--allow-code" in message
        assert not Path("ran").exists()
    assert_matches_its_framework(quick_check("model.keras", "--allow-code"))


def test_a_saved_model_that_writes_files_is_not_loaded(tf):
    def serve(x):
        tf.io.write_file("written", "text")
        return x + 1

    assert "WriteFile" in refusal(save_function(tf, serve, x=(2,)))
    assert not Path("written").exists()


@pytest.mark.parametrize("name", ["model.h5", "model.keras"])
def test_a_custom_layer_is_named_and_can_be_supplied(keras, name):
    Path("mine.py").write_text(CUSTOM_LAYER)
    names = {"__name__": "mine"}
    exec(CUSTOM_LAYER, names)
    keras.Sequential([keras.Input((4,)), names["Doubler"]()]).save(name)
    message = refusal(name)
    assert "'Doubler'" in message and "--custom-objects" in message
    assert_matches_its_framework(quick_check(name, "--custom-objects", "mine.py"))


def test_an_operator_that_cannot_be_converted_is_named(tf):
    assert "MatrixInverse" in refusal(save_function(tf, lambda x: tf.linalg.inv(x), x=(3, 3)))


def test_truncated_and_mistaken_files_are_refused(tf, keras):
    network = small_network(keras)
    network.save("model.h5")
    network.save("model.keras")
    network.save_weights("only.weights.h5")
    for path in map(Path, ("model.h5", "model.keras", save_tflite(tf), "saved/saved_model.pb")):
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
        message = refusal(path)
        assert "truncated" in message or "damaged" in message
    assert "but no model" in refusal("only.weights.h5")


def test_an_image_that_the_model_makes_itself_is_compared_in_the_right_layout(keras):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(27), keras.layers.Reshape((3, 3, 3)), keras.layers.Conv2D(3, 1)]
    keras.Sequential([keras.Input((5,)), *layers]).save("model.keras")
    assert_matches_its_framework(quick_check("model.keras"))


@pytest.mark.parametrize("name", ["model.keras", "saved"])
def test_the_reference_is_computed_on_the_cpu_whatever_device_tensorflow_prefers(tf, keras, name):
    """The preferred device does not exist, so anything that is left to it raises."""
    weights = np.arange(12, dtype="float32").reshape(4, 3)
    model = keras.Sequential([keras.Input((4,), name="x"), keras.layers.Dense(3, use_bias=False)])
    model.set_weights([weights])
    model.save("model.keras")
    root = tf.Module()
    root.weights = tf.Variable(weights)
    spec = tf.TensorSpec((None, 4), name="x")
    root.serve = tf.function(lambda x: x @ root.weights, input_signature=[spec], autograph=False)
    tf.saved_model.save(root, "saved", signatures=root.serve)

    @contextmanager
    def preferring_a_gpu():
        was_soft = tf.config.get_soft_device_placement()
        tf.config.set_soft_device_placement(False)
        try:
            with tf.device("/GPU:99"):
                yield
        finally:
            tf.config.set_soft_device_placement(was_soft)

    with preferring_a_gpu():
        loaded = open_model(Path(name), Permissions())
    [wanted], x = loaded.inputs, np.ones((2, 4), "float32")
    imported = loaded.to_tvm({wanted.name: x.shape}, with_reference=True)
    with preferring_a_gpu():
        [output] = imported.reference({wanted.name: x})
    np.testing.assert_array_equal(output, x @ weights)

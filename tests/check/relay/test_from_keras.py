"""A Keras `.h5` network through Relay's importer, at batch 2."""

import numpy as np
import pytest
from support.relay_networks import HOST, scaling_stores
from support.watching import blame, statuses, watched
from tvm import relay

pytestmark = pytest.mark.frameworks


@pytest.fixture
def model():
    from tensorflow import keras

    keras.utils.set_random_seed(0)
    layers, image = keras.layers, keras.Input((8, 8, 3), name="image")
    x = layers.ReLU()(layers.BatchNormalization(momentum=0)(layers.Conv2D(8, 3)(image)))
    x = layers.Flatten()(layers.MaxPool2D()(x))
    network = keras.Model(image, [layers.Dense(4, "softmax")(x), layers.Dense(2)(x)])
    network(np.random.default_rng(0).standard_normal((8, 8, 8, 3)), training=True)
    network.save("model.h5")
    return keras.models.load_model("model.h5", compile=False)


def test_the_network_is_clean_against_keras_and_a_planted_fault_is_not(model):
    module, params = relay.frontend.from_keras(model, {"image": (2, 3, 8, 8)})

    def check(config, mode):
        return watched(
            lambda: relay.build(module, HOST, params=params),
            reference=lambda image, *weights: model(image.transpose(0, 2, 3, 1)),
            config=config,
            mode=mode,
        )

    report = check(None, "every")
    assert (report.verdict, report.warnings) == ("clean", ())
    assert set(statuses(report).values()) <= {"exact", "rounding"}
    assert "input" in statuses(report)
    assert blame(check(scaling_stores("max_pool"), "bisect")) == ("drift", "Planted")

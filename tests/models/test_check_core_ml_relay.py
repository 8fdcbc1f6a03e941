"""Core ML files. Core ML does not run on Linux, so NumPy gives the expected outputs."""

from pathlib import Path

import numpy as np
import pytest
from model_kit import assert_matches_its_framework, framework, quick_check, refusal

pytestmark = pytest.mark.frameworks
WEIGHT = np.random.default_rng(0).standard_normal((3, 8), np.float32)


def classifier():
    """A classifier of 2×2×2 arrays, whose declared outputs are a label and a dictionary."""
    models = framework("coremltools").models
    builder = models.neural_network.NeuralNetworkBuilder(
        [("x", models.datatypes.Array(2, 2, 2))],
        [("chances", models.datatypes.Dictionary(models.datatypes.String()))],
        mode="classifier",
    )
    builder.add_flatten("flatten", 0, "x", "flat")
    builder.add_inner_product("dense", WEIGHT, None, 8, 3, False, "flat", "scores")
    builder.add_activation("relu", "RELU", "scores", "kept")
    builder.set_class_labels(["a", "b", "c"], prediction_blob="kept")
    return builder.spec


def test_a_classifier_is_checked_and_the_lack_of_a_reference_is_stated():
    Path("net.mlmodel").write_bytes(classifier().SerializeToString())
    result = quick_check("net.mlmodel")
    assert result.blame == ("clean", None)
    assert "x: float32[2, 2, 2, 2]" in result.err
    assert "Core ML does not run on Linux, so the importer is not checked" in result.err

    x = np.random.default_rng(1).standard_normal((2, 2, 2, 2), np.float32)
    np.save("x.npy", x)
    np.save("y.npy", np.maximum(x.reshape(2, 8) @ WEIGHT.T, 0))
    result = quick_check("net.mlmodel", "--inputs", "x.npy", "--reference", "y.npy")
    assert_matches_its_framework(result)
    assert "not checked" not in result.err


def test_a_truncated_file_and_an_ml_program_are_refused():
    spec = classifier()
    Path("cut.mlmodel").write_bytes(spec.SerializeToString()[:120])
    assert "truncated" in refusal("cut.mlmodel")
    spec.mlProgram.version = 1
    folder = Path("net.mlpackage/Data/com.apple.CoreML")
    folder.mkdir(parents=True)
    (folder / "model.mlmodel").write_bytes(spec.SerializeToString())
    assert 'convert_to="neuralnetwork"' in refusal("net.mlpackage")

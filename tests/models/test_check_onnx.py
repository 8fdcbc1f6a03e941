"""ONNX files against ONNX Runtime."""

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

pytestmark = pytest.mark.frameworks


def save(nodes, inputs, weights=None, *, rank, **options):
    """Each node is (operator, inputs, output, attributes). The last one's output is the model's."""
    onnx = framework("onnx")
    framework("onnxruntime")
    helper = onnx.helper
    graph = helper.make_graph(
        [helper.make_node(op, reads.split(), [name], **rest) for op, reads, name, rest in nodes],
        "model",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(t)), dims)
            for name, (t, dims) in inputs.items()
        ],
        [helper.make_tensor_value_info(nodes[-1][2], onnx.TensorProto.FLOAT, [None] * rank)],
        [onnx.numpy_helper.from_array(array, name) for name, array in (weights or {}).items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    Path("files").mkdir(exist_ok=True)
    onnx.save(model, "files/model.onnx", **options)
    return Path("files/model.onnx")


def weight(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def convolution(**options):
    nodes = [("Conv", "in.1 w", "y", {"pads": [1, 1, 1, 1]}), ("Relu", "y", "z", {})]
    inputs = {"in.1": ("float32", ["batch", 3, 6, 8])}
    return save(nodes, inputs, {"w": weight(16, 3, 3, 3)}, rank=4, **options)


def test_a_model_with_external_data_is_clean_in_nhwc_on_nhwc_inputs():
    path = convolution(save_as_external_data=True, location="weights.data")
    np.save("nhwc.npy", weight(3, 6, 8, 3))
    result = check(path, "--layout", "NHWC", "--inputs", "nhwc.npy")
    assert_matches_its_framework(result)
    assert "ConvertLayout" in result.statuses
    assert "in.1: float32[3, 3, 6, 8], given" in result.err


def test_the_default_batch_shows_a_fault_that_batch_1_hides():
    options = convolution(), "--passes", f"{FAULTS}:MixBatchOnce"
    assert quick_check(*options).blame == ("drift", "MixBatchOnce")
    single = quick_check(*options, "--batch", "1")
    assert single.blame == ("clean", None)
    assert any("batch size is 1" in warning for warning in single.report["warnings"])


def test_a_text_model_gets_valid_tokens_and_a_mask():
    nodes = [
        ("Gather", "table ids", "vectors", {}),
        ("Cast", "attention_mask", "kept", {"to": 1}),
        ("Unsqueeze", "kept last", "column", {}),
        ("Mul", "vectors column", "y", {}),
    ]
    inputs = dict.fromkeys(("ids", "attention_mask"), ("int64", ["batch", "length"]))
    path = save(nodes, inputs, {"table": weight(5, 4), "last": np.array([2])}, rank=3)
    effort = "quick" if IS_RELAY else "standard"  # there the search finds a real importer bug
    assert_matches_its_framework(quick_check(path, "--shape", "ids=[2, 8]", "--effort", effort))
    used = np.load(min(Path("run/inputs").iterdir()))
    assert used["ids"].shape == (2, 8) and set(used["attention_mask"].flat) == {0, 1}


def test_a_difference_from_the_start_is_laid_on_the_importer_and_on_no_pass():
    """TVM's ReLU turns a NaN into 0, and ONNX Runtime's keeps it."""
    path = save([("Relu", "x", "y", {})], {"x": ("float32", [2, 2])}, rank=2)
    np.save("x.npy", [[np.nan, 1], [-1, 2]])
    result = quick_check(path, "--inputs", "x.npy")
    assert (result.code, result.blame) == (1, ("drift", "input"))
    assert "suspect how TVM's ONNX importer converts Relu" in result.report["culprit"]["reason"]
    assert "input" not in quick_check(path, "--inputs", "x.npy", "--no-reference").statuses


def test_inputs_that_the_framework_rejects_are_bad_usage():
    nodes = [("Gather", "table ids", "y", {})]
    path = save(nodes, {"ids": ("int64", [2])}, {"table": weight(5, 4)}, rank=2)
    np.save("ids.npy", [0, 5])
    assert "ONNX Runtime cannot run the model on these inputs" in refusal(
        path, "--inputs", "ids.npy"
    )


def test_an_unsupported_operator_is_named():
    path = save([("Frobnicate", "x", "y", {})], {"x": ("float32", [2])}, rank=1)
    assert "Frobnicate" in refusal(path)


def test_missing_external_data_is_named():
    path = convolution(save_as_external_data=True, location="weights.data")
    Path("files/weights.data").unlink()
    message = refusal(path)
    assert "external data" in message and "weights.data" in message


def test_a_truncated_file_is_refused():
    path = convolution()
    path.write_bytes(path.read_bytes()[:900])
    assert "truncated" in refusal(path)

"""Real bugs of TVM's importers, found from the model's file alone."""

from pathlib import Path

import numpy as np
import pytest
from model_kit import IS_RELAY, framework, quick_check

pytestmark = pytest.mark.frameworks


@pytest.mark.skipif(not IS_RELAY, reason="the bug is in Relay's importer")
def test_roi_align_ignores_its_half_pixel_mode():
    """Reported as apache/tvm#19501. The batch indices must be generated in range."""
    onnx = framework("onnx")
    framework("onnxruntime")
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 16]>
        crop (float[1, 2, 12, 12] x, float[3, 4] boxes, int64[3] image) => (float[3, 2, 3, 3] y) {
            y = RoiAlign<
                coordinate_transformation_mode = "half_pixel",
                output_height = 3, output_width = 3, sampling_ratio = 2
            >(x, boxes, image)
        }
    """)
    onnx.save(model, "roi.onnx")
    result = quick_check("roi.onnx")
    assert result.blame == ("drift", "input")
    assert result.report["culprit"]["kind"] == "wrong values"


@pytest.mark.skipif(not IS_RELAY, reason="the bug is in this Relay build's importer")
def test_gather_takes_the_first_row_for_a_negative_index():
    onnx = framework("onnx")
    framework("onnxruntime")
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 16]>
        lookup (float[5, 4] table, int64[8] ids) => (float[8, 4] y) {
            y = Gather(table, ids)
        }
    """)
    onnx.save(model, "lookup.onnx")
    result = quick_check("lookup.onnx")
    assert result.blame == ("drift", "input")
    assert result.report["culprit"]["condition"] == "only where ids is from -4 to -1"


@pytest.mark.skipif(IS_RELAY, reason="the bug is in Relax's importer")
def test_an_int8_average_pool_truncates():
    """Reported as apache/tvm#20298. About 40% of the outputs are one step off, towards zero."""
    tf, random = framework("tensorflow"), np.random.default_rng(0)
    pool = tf.function(lambda x: tf.nn.avg_pool2d(x, 3, 3, "VALID"))
    function = pool.get_concrete_function(tf.TensorSpec((1, 12, 12, 4)))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], pool)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: [
        [random.uniform(-1, 1, (1, 12, 12, 4)).astype("f4")]
    ]
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    Path("pool.tflite").write_bytes(converter.convert())
    result = quick_check("pool.tflite")
    assert result.blame == ("drift", "input")
    assert "biased towards zero" in result.err

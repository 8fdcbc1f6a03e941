"""The script that most Relay users have: import from Keras, and build."""

import json
from pathlib import Path

import pytest
from model_kit import framework
from support.watching import run_cli

SCRIPT = """
import keras, tvm
from tvm import relay
from relaywatch.ir.tir.lowering.targets import host_target

layers = [keras.layers.Conv2D(2, 3, padding="same"), keras.layers.Flatten(), keras.layers.Dense(3)]
model = keras.Sequential([keras.Input((4, 4, 3), name="image"), *layers])
module, weights = relay.frontend.from_keras(model, {"image": (2, 3, 4, 4)})
relay.frontend.common.infer_type(module["main"].body.args[0])  # as other importers do
with tvm.transform.PassContext(opt_level=3):
    relay.build(module, host_target(3), params=weights)
"""


@pytest.mark.frameworks
def test_the_scraps_that_an_importer_infers_types_on_are_not_checked_as_modules():
    framework("keras")
    Path("script.py").write_text(SCRIPT)
    result = run_cli("run", "--out", "run", "--mode", "bisect", "--jobs", "1", "script.py")
    assert result.returncode == 0, result.stderr
    steps = json.loads(Path("run/report.json").read_text())["steps"]
    assert {step["module"] for step in steps} == {0} and steps[-1]["pass"] == "codegen"

"""Models and made-up results for the tests of sweeps."""

import shutil
from pathlib import Path

import numpy as np
from models.model_kit import IS_RELAY, framework

from relaywatch.sweep.plan.axes import parse_settings
from relaywatch.sweep.results.runs import Cause, RunVerdict, Sweep, SweepRun

MODEL = "soft.onnx" if IS_RELAY else "soft.py"
SCRIPT = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((BATCH, 4), "float32")):
        return R.nn.softmax(x)
"""
GRID = parse_settings(batch=["1,2,8"], opt_level=["0,2,3"])


def write_zoo(folder, batch="n"):
    """With the faulty passes beside it. `relay.build` needs an importer to fix a free batch."""
    (folder / "zoo").mkdir(exist_ok=True)
    for name in ("sweep_faults.py", "sweep_rewrites.py"):
        shutil.copy(Path(__file__).with_name(name), folder)
    if IS_RELAY:
        write_onnx(folder / "zoo" / MODEL, batch)
    else:
        (folder / "zoo" / MODEL).write_text(SCRIPT.replace("BATCH", repr(batch)))


def write_onnx(path, batch="n"):
    """Its weight is in `weights.bin`."""
    onnx = framework("onnx")
    make = onnx.helper
    x, y = (make.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [batch, 4]) for name in "xy")
    weight = onnx.numpy_helper.from_array(np.arange(4, dtype="float32"), "w")
    nodes = [make.make_node("Add", ["x", "w"], ["s"]), make.make_node("Softmax", ["s"], ["y"])]
    graph = make.make_graph(nodes, "soft", [x], [y], [weight])
    model = make.make_model(graph, opset_imports=[make.make_opsetid("", 13)], ir_version=8)
    onnx.save(
        model, str(path), save_as_external_data=True, location="weights.bin", size_threshold=0
    )


def made_up(settings=GRID, **models):
    """Each model is a function from a setting to an Outcome, a culprit's name, or False."""

    def run(model, setting, result):
        if isinstance(result, RunVerdict) or not result:
            return SweepRun(model, setting, result or RunVerdict.CLEAN, "because", link="log.txt")
        causes = tuple(Cause(name, "add") for name in result.split("+"))
        return SweepRun(model, setting, RunVerdict.DRIFT, "it drifts", causes, "report.html")

    return Sweep(tuple(run(name, s, rule(s)) for name, rule in models.items() for s in settings))

"""Real models through `relaywatch check`: as they are, in float16 or another layout, or faulty.

    python tests/benchmarks/models.py [--side 64] [--tokens 16] [--mode bisect] [WORD ...]

Only the cases whose name has every WORD are run. The `keras` cases need the `tensorflow` extra, the
`onnx` ones the `onnx` extra, and the `torch` ones that, the `torch` extra and `safetensors`.
`huggingface_hub` downloads trained weights. The exit code is 1 if any case ends unexpectedly.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

FAULTS = Path(__file__).parents[1] / "models" / "planted_faults.py"
DEAD_OUTPUTS = "barely respond"


@dataclass(frozen=True)
class Case:
    name: str
    model: str
    options: tuple[str, ...] = ()
    fault: str | None = None


def cases(tokens):
    for model in ("keras resnet50", "keras mobilenet_v2"):
        yield Case(f"{model} plain", model)
        for layout in ("NHWC", "NCHW"):
            yield Case(f"{model} {layout}", model, ("--layout", layout))
        yield Case(f"{model} fault", model, fault="MixBatchOnce")
    yield Case("keras untrained mobilenet_v2", "keras untrained")
    shape = ("--shape", f"2x{tokens}")
    yield Case("onnx minilm float32", "onnx minilm float32", shape)
    with_f16c = ("--target", "llvm -mcpu=haswell")  # without it, LLVM takes minutes over a kernel
    yield Case("onnx minilm float16", "onnx minilm float16", (*shape, *with_f16c))
    yield Case("onnx minilm fault", "onnx minilm float32", shape, fault="SoftmaxOverQueries")
    exported, mixed = ("--allow-code",), ("--passes", "DecomposeOpsForInference,ToMixedPrecision")
    yield Case("torch resnet18 float32", "torch resnet18 float32", exported)
    yield Case("torch resnet18 mixed", "torch resnet18 float32", (*exported, *mixed))
    for name in ("resnet18", "resnet50", "mobilenet_v2"):
        yield Case(f"torch {name} float16", f"torch {name} float16")


def save_in_float16(source, path):
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(convert_float_to_float16(onnx.load(source)))
    model.topological_sort()
    onnx.save(model.model, path)


def save_keras_model(name, side, path):
    import keras
    import numpy as np

    keras.utils.set_random_seed(0)
    build = keras.applications.ResNet50 if name == "resnet50" else keras.applications.MobileNetV2
    model = build(weights=None, input_shape=(side, side, 3))
    if name != "untrained":
        # One training-mode batch gives live statistics; without them the outputs are constant.
        for layer in model.layers:
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.momentum = 0.0
        images = np.random.default_rng(0).standard_normal((32, side, side, 3), np.float32)
        model(images, training=True)
    model.save(path)


def minilm_file():
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def model_file(model, side, folder):
    framework, name, *dtype = model.split()
    if model == "onnx minilm float32":
        return minilm_file()
    suffix = ".h5" if name == "resnet50" else ".keras"
    if framework != "keras":  # TVM's PyTorch importer fails on convolutions in float16
        suffix = ".onnx" if dtype == ["float16"] else ".pt2"
    path = folder / f"{'-'.join([name, *dtype])}-{side}{suffix}"
    if path.exists():
        return path
    if framework == "torch":
        from torch_networks import save_network

        save_network(name, *dtype, side, path)
    elif framework == "onnx":
        save_in_float16(minilm_file(), path)
    else:
        save_keras_model(name, side, path)
    return path


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run_case(case, path, out, mode):
    """Whether it ended as it should, and a row of the table."""
    command = [sys.executable, "-m", "relaywatch", "check", str(path), *case.options]
    command += ["--json", "--jobs", "1", "--mode", mode, "--out", str(out)]
    if case.fault:
        command += ["--passes", f"{FAULTS}:{case.fault}"]
    started, used = time.monotonic(), cpu_seconds()
    result = subprocess.run(command, capture_output=True, text=True)
    seconds = f"{time.monotonic() - started:.0f} | {cpu_seconds() - used:.0f}"
    if not result.stdout:
        return False, f"exit code {result.returncode}: {result.stderr.strip()}"
    report = json.loads(result.stdout)
    counts = Counter(step["status"] for step in report["steps"] if step["status"] != "unchanged")
    culprit = report["culprit"] and report["culprit"]["pass"]
    is_dead = any(DEAD_OUTPUTS in warning for warning in report["warnings"])
    expected = ("drift" if case.fault else "clean", case.fault, "untrained" in case.model)
    is_right = (report["verdict"], culprit, is_dead) == expected
    verdict = report["verdict"] + (f": {culprit}" if culprit else "") + (", warned" * is_dead)
    steps = ", ".join(f"{count} {status}" for status, count in counts.most_common())
    return is_right, f"{verdict} | {report['steps'][0]['error'] or 0:.0e} | {steps} | {seconds}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*")
    parser.add_argument("--side", type=int, default=64, help="of the images")
    parser.add_argument("--tokens", type=int, default=16, help="in each sequence")
    parser.add_argument("--mode", choices=["every", "bisect"], default="every")
    parser.add_argument("--keep", type=Path, help="a folder for the models and the runs")
    arguments = parser.parse_args()
    chosen = [c for c in cases(arguments.tokens) if set(arguments.words) <= set(c.name.split())]
    if not chosen:
        parser.error("no case has all those words")
    print("| Case | Verdict | Against the framework | Steps | Seconds | CPU seconds |")
    print("| --- " * 6 + "|", flush=True)
    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for case in chosen:
            path = model_file(case.model, arguments.side, folder)
            is_right, row = run_case(
                case, path, folder / case.name.replace(" ", "-"), arguments.mode
            )
            print(f"| {case.name} | {row} |{'' if is_right else ' UNEXPECTED'}", flush=True)
            failures += not is_right
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())

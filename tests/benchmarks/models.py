"""Real models through `relaywatch check`: as they are, in float16 or another layout, or faulty.

    python tests/benchmarks/models.py [--side 64] [--tokens 16] [--mode bisect] [WORD ...]

Only the cases whose name has every WORD are run. The `keras` cases need the `tensorflow` extra, the
`onnx` ones the `onnx` extra, and the `torch` ones the `torch` extra and `safetensors`. Trained
weights are downloaded with `huggingface_hub`. The exit code is 1 if any case ends unexpectedly.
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
    yield Case("onnx minilm plain", "onnx model", shape)
    yield Case("onnx minilm float16", "onnx model_fp16", shape)
    yield Case("onnx minilm fault", "onnx model", shape, fault="SoftmaxOverQueries")
    for name in ("resnet18", "resnet50", "mobilenet_v2"):
        for dtype in ("float32", "float16"):
            yield Case(model := f"torch {name} {dtype}", model, ("--allow-code",))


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


def model_file(model, side, folder):
    framework, name, *dtype = model.split()
    if framework == "onnx":
        from huggingface_hub import hf_hub_download

        return hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")
    suffix = ".pt2" if framework == "torch" else ".h5" if name == "resnet50" else ".keras"
    path = folder / f"{'-'.join([name, *dtype])}-{side}{suffix}"
    if not path.exists() and framework == "torch":
        from torch_networks import save_exported

        save_exported(name, *dtype, side, path)
    elif not path.exists():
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

"""What a watch costs, as ratios to a plain compile with its first inference.

    python tests/benchmarks/speed.py [--keep DIR] [--ways plain,every,...] [MODEL ...]

On TVM 0.26 and later the models are resnet50, mobilenet_v2 and minilm, which need the `tensorflow`
and `onnx` extras and `huggingface_hub`. On a Relay build the model is resnet18. `scaling` adds
generated networks with ten times the layers, and with ten times the weights.

Every measurement has a fresh process, and starts once TVM and the model are loaded.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import psutil

IS_RELAY = find_spec("tvm.relay") is not None
MODELS = ["resnet18"] if IS_RELAY else ["resnet50", "mobilenet_v2", "minilm"]
SCALING = {"base": (10, 512), "layers": (100, 512), "weights": (10, 1620)}
WAYS = ["plain", "hand", "every", "warm", "quick", "bisect"]
OPTIONS = {"quick": {"effort": "quick"}, "bisect": {"mode": "bisect"}}
SIDE, BATCH, TOKENS = 112, 2, 32
SAMPLE_SECONDS = 0.25


def prepare(name, folder):
    import models
    import tvm

    if name == "resnet18":
        from tvm import relay
        from tvm.relay import testing

        module, weights = testing.resnet.get_workload(BATCH, image_shape=(3, SIDE, SIDE))
        module["main"] = relay.build_module.bind_params_by_name(module["main"], weights)
    elif name in SCALING:
        module = perceptron(*SCALING[name])
    else:
        from relaywatch.models.formats import open_model
        from relaywatch.models.model import Permissions

        file = models.model_file(
            "onnx minilm float32" if name == "minilm" else f"keras {name}", SIDE, folder
        )
        model = open_model(Path(file), Permissions(False, None), None)
        shape = (BATCH, TOKENS) if name == "minilm" else (BATCH, SIDE, SIDE, 3)
        shapes = {item.name: shape for item in model.inputs}
        module = model.to_tvm(shapes, with_reference=False).module
    (folder / f"{name}.json").write_text(tvm.ir.save_json(module))


def perceptron(layers, width):
    """No two layers have the same shape, so none can use another's kernel."""
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from support.relax_networks import Weights, function, op

    def body(emit, x):
        for layer in range(layers):
            x = emit(op.nn.relu(weights.dense(emit, x, width + layer)))
        return x

    weights = Weights()
    return function({"x": (BATCH, width)}, body)


class Subject:
    def __init__(self, path):
        import numpy as np
        import tvm

        from relaywatch.ir import building, importers

        self.tvm, self.building = tvm, building
        self.module = importers.from_json(path.read_text())
        self.target = building.parse_target(None)
        kinds = [p.type_annotation if IS_RELAY else p.ty for p in self.module["main"].params]
        self.inputs = [np.ones([int(d) for d in k.shape], str(k.dtype)) for k in kinds]

    def compile(self, *instruments, module=None, level=3):
        tvm, original = self.tvm, module is None
        module = self.module if original else module
        with tvm.transform.PassContext(opt_level=level, instruments=list(instruments)):
            if IS_RELAY:
                return tvm.relay.build(module, self.target)
            with self.target:
                module = tvm.relax.get_pipeline("zero")(module) if original else module
            return tvm.compile(module, self.target)

    def infer(self, built):
        tvm = self.tvm
        if IS_RELAY:
            from tvm.contrib.graph_executor import GraphModule

            GraphModule(built["default"](tvm.cpu())).run(data=self.inputs[0])
        else:
            machine = tvm.relax.VirtualMachine(built, tvm.cpu())
            machine["main"](*map(tvm.runtime.tensor, self.inputs))

    def plain(self):
        started = time.perf_counter()
        built = self.compile()
        seconds = time.perf_counter() - started
        self.infer(built)
        return {"compile": seconds}

    def hand(self):
        """Stock TVM on the original and on each changed graph-level snapshot that it will take."""
        snapshots, depth = [self.module], []

        @self.tvm.ir.instrument.pass_instrument
        class Collect:
            def run_before_pass(self, module, info):
                depth.append(str(info.name))

            def run_after_pass(self, module, info):
                depth.pop()
                names = {variable.name_hint for variable in module.functions}
                if "FoldConstant" in depth or "main" not in names:
                    return
                main, last = module["main"], snapshots[-1]["main"]
                is_graph = "tir" not in type(main).__module__
                if is_graph and not (main.same_as(last) or is_equal(main, last)):
                    snapshots.append(type(module)(dict(module.functions.items())))

        from relaywatch.ir.compat.nodes import structural_equal as is_equal

        self.compile(Collect())
        done = 0
        for snapshot in snapshots:
            with suppress(Exception):
                self.infer(self.compile(module=snapshot, level=0))
                done += 1
        return {"note": f"{done} of {len(snapshots)} snapshots"}

    def watched(self, out, **options):
        from relaywatch import RelayWatch
        from relaywatch.execute.pool.idle import IDLE_WORKERS
        from relaywatch.watch.session import Session

        spent = [0.0]

        def timed(hook):
            def wrapper(*arguments):
                started = time.perf_counter()
                hook(*arguments)
                spent[0] += time.perf_counter() - started

            return wrapper

        Session._record = timed(Session._record)
        watch = RelayWatch(out=out, **options)
        self.compile(watch)
        IDLE_WORKERS.retire_all()
        report = watch.report
        ran = sum(step.status not in ("unchanged", "skipped") for step in report.steps)
        files = [path for path in out.rglob("*") if path.is_file()]
        weights = sum(path.stat().st_size for path in files if path.parent.name == "weights")
        rest = sum(path.stat().st_size for path in files) - weights
        sizes = f"{weights / 1e6:.0f} MB of distinct constants and {rest / 1e6:.0f} MB more"
        searched = sum(function.searched for function in report.coverage.functions)
        note = f"{report.verdict}, {ran} steps run, {searched} searched calls; {sizes}"
        return {"hooks": spent[0], "note": note}


def cpu_seconds():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def measure_here(name, way, folder):
    subject = Subject(folder / f"{name}.json")
    print(flush=True)  # memory is sampled from here on
    started, used = time.perf_counter(), cpu_seconds()
    if way in ("plain", "hand"):
        result = getattr(subject, way)()
    else:
        result = subject.watched(folder / "run", **OPTIONS.get(way, {}))
    result |= {"wall": time.perf_counter() - started, "cpu": cpu_seconds() - used}
    print(json.dumps(result), flush=True)
    os._exit(0)


def memory_of(process):
    """Pages that processes share count once."""
    total = 0
    with suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            with suppress(psutil.Error):
                total += member.memory_full_info().pss
    return total


def peak_memory(child):
    """Waits for it to end."""
    peak = 0
    while child.poll() is None:
        peak = max(peak, memory_of(child))
        time.sleep(SAMPLE_SECONDS)
    return peak


def measure(name, way, folder):
    cache = folder / "cache"
    if way != "warm":
        shutil.rmtree(cache, ignore_errors=True)
    shutil.rmtree(folder / "run", ignore_errors=True)
    environment = {**os.environ, "RELAYWATCH_CACHE": str(cache), "TOPHUB_LOCATION": "NONE"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, __file__, name, "--keep", str(folder), "--inside", way]
    with (folder / f"{name}-{way}.log").open("w") as log:
        child = psutil.Popen(command, stdout=subprocess.PIPE, stderr=log, env=environment)
        child.stdout.readline()
        peak = peak_memory(child)
    return {**json.loads(child.stdout.read().splitlines()[-1]), "memory": peak}


def report(name, ways, folder):
    if not (folder / f"{name}.json").exists():
        command = [sys.executable, __file__, name, "--keep", str(folder), "--inside", "prepare"]
        subprocess.run(command, check=True, capture_output=True)
    plain = None
    for way in ways:
        found = measure(name, way, folder)
        plain = plain or found
        cells = [f"{found[k]:.1f} ({found[k] / plain[k]:.1f}×)" for k in ("wall", "cpu")]
        is_timed = "hooks" in found and "compile" in plain
        hooks = f"{found['hooks'] / plain['compile']:.0%}" if is_timed else ""
        row = [name, way, *cells, f"{found['memory'] / 1e9:.2f}", hooks, found.get("note", "")]
        print("| " + " | ".join(row) + " |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--ways", default=",".join(WAYS), help="warm must follow every")
    parser.add_argument("--keep", type=Path, help="a folder for the models and the last run")
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside == "prepare":
        return prepare(options.models[0], options.keep)
    if options.inside:
        return measure_here(options.models[0], options.inside, options.keep)
    print("| Model | Way | Wall, s | CPU, s | Peak, GB | Hooks | Notes |\n" + "| --- " * 7 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        for name in options.models:
            for each in SCALING if name == "scaling" else [name]:
                report(
                    each,
                    ["plain", "every"] if name == "scaling" else options.ways.split(","),
                    folder,
                )
    return None


if __name__ == "__main__":
    main()

"""What diffs cost: `python tests/benchmarks/diffs.py [matching] [resnet] [--out DIR]`."""

import argparse
import gc
import sys
import tempfile
import time
from collections import defaultdict
from functools import wraps
from pathlib import Path

TESTS = Path(__file__).parents[1]
sys.path[:0] = [str(TESTS), str(TESTS / "diffs")]


def matching():
    from diff_kit import diff_of, residual_network

    changes = {"renaming": {"prefix": "u"}, "layout": {"nhwc": True}, "fusion": {"fused": True}}
    print("Matching, classing and summing up two graphs; the best of three, wall / CPU seconds")
    print(f"{'nodes':>8}" + "".join(f"{name:>16}" for name in changes))
    for nodes in (1250, 2500, 5000, 10000, 20000):
        before, cells = residual_network(nodes // 4), []
        for options in changes.values():
            after, times = residual_network(nodes // 4, **options), []
            for _ in range(3):
                gc.disable()  # as a check does while it makes a diff
                start = time.perf_counter(), time.process_time()
                diff_of(before, after)
                times.append((time.perf_counter() - start[0], time.process_time() - start[1]))
                gc.enable()
            cells.append("{:.2f} / {:.2f}".format(*map(min, zip(*times, strict=True))))
        print(f"{nodes:8}" + "".join(f"{cell:>16}" for cell in cells))


def resnet50(image=112):
    from support.relax_networks import Weights, function
    from tvm.relax import op

    weights = Weights()

    def body(emit, x):
        x = emit(op.nn.max_pool2d(op.nn.relu(weights.conv_norm(emit, x, 64, 7, 2)), 3, 2, 1))
        for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
            for block in range(blocks):
                stride = 2 if width > 64 and not block else 1
                y = emit(op.nn.relu(weights.conv_norm(emit, x, width, 1)))
                y = emit(op.nn.relu(weights.conv_norm(emit, y, width, 3, stride)))
                y = weights.conv_norm(emit, y, 4 * width, 1)
                shortcut = x if block else weights.conv_norm(emit, x, 4 * width, 1, stride)
                x = emit(op.nn.relu(op.add(y, shortcut)))
        return weights.dense(emit, emit(op.mean(x, axis=[2, 3])), 1000)

    return function({"image": (1, 3, image, image)}, body)


def cpu_seconds():
    """Of this process, its workers and Graphviz."""
    import psutil

    own = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in (own, *own.children(recursive=True)))


def timed(owner, name, totals):
    work = getattr(owner, name)

    @wraps(work)
    def timing(*arguments):
        if name == "diff" and arguments[-1].after is None:
            return work(*arguments)  # asking the clock would cost more than an unchanged step does
        cpu, wall = cpu_seconds(), time.perf_counter()
        try:
            return work(*arguments)
        finally:
            totals[name][0] += time.perf_counter() - wall
            totals[name][1] += cpu_seconds() - cpu

    setattr(owner, name, timing)


def resnet(out):
    import tvm
    from support.watching import watched
    from tvm import relax

    from relaywatch.explain.diff.build import DiffBuilder
    from relaywatch.watch import publish

    def compile_model(module):
        module = relax.transform.ConvertLayout({"relax.nn.conv2d": ["NHWC", "OHWI"]})(module)
        module = relax.transform.DecomposeOpsForInference()(module)
        tvm.compile(relax.get_pipeline("zero")(module), "llvm")

    totals = defaultdict(lambda: [0.0, 0.0])
    timed(DiffBuilder, "diff", totals)
    timed(publish, "_write_pictures", totals)
    start = time.perf_counter()
    report = watched(compile_model, resnet50(), out=out)
    print(f"\nResNet-50: {report.verdict}, {len(report.diffs)} diffs")
    print(f"  the whole watched compile  {time.perf_counter() - start:6.1f} s wall")
    totals["both"] = [sum(column) for column in zip(*totals.values(), strict=True)]
    labels = ("making the diffs", "saving them, and the page", "added in all")
    for label, (wall, cpu) in zip(labels, totals.values(), strict=True):
        print(f"  {label:26} {wall:6.2f} s wall, {cpu:.2f} s CPU")
    saved = sum(file.stat().st_size for file in (out / "diffs").iterdir())
    print(f"  report.html {(out / 'report.html').stat().st_size / 1e6:.2f} MB")
    print(f"  diffs/ {saved / 1e6:.2f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["matching", "resnet"])
    parser.add_argument("--out", type=Path, help="keep ResNet-50's run folder here")
    options = parser.parse_args()
    if "matching" in options.parts:
        matching()
    if "resnet" in options.parts:
        with tempfile.TemporaryDirectory() as scratch:
            resnet(options.out or Path(scratch) / "run")

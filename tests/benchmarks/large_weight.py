"""The peak memory of a watched compile, over all its processes, for a model with one 1 GB weight.

python tests/benchmarks/large_weight.py [--side 16384]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
from speed import memory_of, peak_memory

CASES = {
    "A constant": (True, False),
    "A constant, with a wrong pass": (True, True),
    "A parameter whose value is generated": (False, False),
}


def watch_here(is_constant, is_wrong, side):
    import numpy as np
    import tvm
    from tvm.relax import const, op

    sys.path.insert(0, str(Path(__file__).parents[1]))
    from support import relax_faults as faults
    from support.relax_networks import function

    from relaywatch import RelayWatch

    def body(emit, x, weight=None):
        if weight is None:
            weight = const(np.random.default_rng(0).standard_normal((side, side), "float32"))
        return op.nn.relu(emit(op.matmul(weight, x)))

    module = function({"x": (side, 1)} | ({} if is_constant else {"w": (side, side)}), body)
    print(memory_of(psutil.Process()), flush=True)
    watch = RelayWatch(out="run")
    with tvm.transform.PassContext(opt_level=3, instruments=[watch]):
        tvm.compile(faults.on_tensor(0, faults.scaled(2))(module) if is_wrong else module, "llvm")
    print(watch.report.verdict)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--side", type=int, default=16384, help="of the square float32 weight")
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        return watch_here(*CASES[options.inside], options.side)
    print("| The weight | Verdict | Before the watch | Peak |\n" + "| --- " * 4 + "|")
    for name in CASES:
        with tempfile.TemporaryDirectory() as folder:
            child = psutil.Popen(
                [sys.executable, Path(__file__).resolve(), *sys.argv[1:], "--inside", name],
                cwd=folder,
                env={**os.environ, "RELAYWATCH_CACHE": f"{folder}/cache"},
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
            before, peak = int(child.stdout.readline()), peak_memory(child)
            verdict = child.stdout.read().decode().strip()
        print(f"| {name} | `{verdict}` | {before / 1e9:.1f} GB | {peak / 1e9:.1f} GB |", flush=True)
    return None


if __name__ == "__main__":
    main()

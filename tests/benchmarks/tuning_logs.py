"""The time and memory of reading a long AutoTVM log: python tests/benchmarks/tuning_logs.py"""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path

from relaywatch.tuning.logs.log import Log, best_of

WORKLOADS = 50


def line(number):
    channels = 8 * (1 + number % WORKLOADS)
    tensors = [["TENSOR", shape, "float32"] for shape in ([1, 64, 56, 56], [channels, 64, 3, 3])]
    arguments = [*tensors, [1, 1], [1, 1, 1, 1], [1, 1], "NCHW", "NCHW", "float32"]
    knobs = [[name, "sp", [-1, 1 << number % 4]] for name in ("tile_ic", "tile_oc", "tile_ow")]
    record = {
        "input": ["llvm -keys=cpu -mcpu=skylake", "conv2d_NCHWc.x86", arguments, {}],
        "config": {"index": number, "code_hash": None, "entity": knobs},
        "result": [[1e-3 + number * 7919 % 1000 * 1e-6], 0, 1.5, 1.7e9 + number],
        "version": 0.2,
    }
    return json.dumps(record) + "\n"


def main(count):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "long.log"
        with path.open("w") as file:
            file.writelines(map(line, range(count)))
        started = time.process_time()
        best = best_of(Log.open(path).records())
        seconds = time.process_time() - started
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        size = path.stat().st_size / 1e6
    print(f"{count:,} lines, {size:.0f} MB: {len(best)} best, {seconds:.0f} s CPU, {peak:.0f} MB")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)

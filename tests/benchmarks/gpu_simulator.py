"""Measures the GPU simulator: planted faults, fault-free compiles, and the time of one matmul.

    tests/devices/cuda/with_stand_in python tests/benchmarks/gpu_simulator.py [--faults 50]

Whether a fault changes a result is decided without RelayWatch: the stock CUDA build runs on the
stand-in driver with and without it, with the threads in both orders. Faults are drawn until enough
of them do.
"""

import argparse
import contextlib
import io
import multiprocessing
import os
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import count, cycle, islice
from pathlib import Path

import numpy as np
import tvm

sys.path.insert(0, str(Path(__file__).parents[1]))

from support import relax_gpu_kernels as kernels
from support.relax_faults import PLANTED, planted_after
from support.watching import blame, watched

from relaywatch.execute.pool import idle
from relaywatch.ir.tir.interpreter import interpret

idle.IDLE_SECONDS = 600


def arguments_for(module):
    random = np.random.default_rng(0)
    shapes = ([int(size) for size in each.ty.shape] for each in module["main"].params)
    return [random.standard_normal(shape).astype("float32") for shape in shapes]


def on_stand_in(library, module, is_reversed):
    """The kernel's result, or None if it faults. That spoils the process, so it runs in a fork."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    if (child := os.fork()) == 0:
        os.environ.update({"STAND_IN_REVERSED": "1"} if is_reversed else {})
        result = None
        with contextlib.suppress(Exception):
            tensors = [tvm.runtime.tensor(each, tvm.cuda()) for each in arguments_for(module)]
            library["main"](*tensors)
            result = tensors[-1].numpy()
        sender.send(result)
        os._exit(0)
    result = receiver.recv()
    os.waitpid(child, 0)
    return result


def changes_the_result(module, target, place, fault):
    right = on_stand_in(tvm.compile(module, target).jit(), module, False)
    try:
        with planted_after(place, fault):
            library = tvm.compile(module, target).jit()
    except Exception:  # a fault that stops the compile needs no simulator
        return False
    results = (on_stand_in(library, module, is_reversed) for is_reversed in (False, True))
    return any(each is None or not np.allclose(each, right, 1e-3, 1e-5) for each in results)


def quietly(*arguments, **options):
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
        return watched(tvm.compile, *arguments, device="sim", out=folder, jobs=1, **options)


def faulty_run(number):
    kind, target = list(kernels.FAULTS)[number % len(kernels.FAULTS)], kernels.target_for("cuda")
    for seed in count(1000 * number):
        rule = list(kernels.KERNELS)[np.random.default_rng(seed).integers(len(kernels.KERNELS))]
        module, (place, fault) = (
            kernels.seeded(rule, target, seed),
            kernels.seeded_fault(kind, seed),
        )
        if changes_the_result(module, target, place, fault):
            break
    with planted_after(place, fault):
        report = quietly(module, target)
    is_right = blame(report)[1] == PLANTED and len(report.findings) == 1
    found = report.culprit.kind.value if is_right else f"MISSED {blame(report)} {report.reason}"
    return kind, f"{rule} {seed}, after {place}", found


def clean_run(case):
    seed, (kind, rule, dtype) = case
    target = kernels.target_for(kind)
    os.environ["TVM_COMPILE_FORCE_FALLBACK"] = "1"  # the stand-in cannot compile float16
    report = quietly(kernels.seeded(rule, target, seed, dtype), target, effort="standard")
    why = report.culprit.reason if report.culprit else report.reason
    found = "clean" if report.verdict == "clean" else f"NOT CLEAN {blame(report)} {why}"
    return kind, f"{rule} {seed} {dtype}", found


def tally(results):
    counts = Counter()
    for group, name, found in results:
        print(f"{group}: {name}: {found}", flush=True)
        counts[group, found] += 1
    print(
        *(f"{number:4} {group}: {found}" for (group, found), number in sorted(counts.items())),
        sep="\n",
    )


def time_matmul():
    target, stages = kernels.target_for("cuda"), {}

    @tvm.instrument.pass_instrument
    class Keep:
        def run_after_pass(self, module, info):
            stages[info.name] = {name.name_hint: each for name, each in module.functions.items()}

    module = kernels.scheduled("Matmul", kernels.product(256, 256, 256), target)
    with tvm.transform.PassContext(instruments=[Keep()]):
        tvm.compile(module, target)
    for name, synced in (("tirx.BindTarget", ()), ("tirx.MakePackedAPI", ("shared",))):
        started, settings = time.perf_counter(), {"poison_byte": 255, "max_stores": 1 << 19}
        interpret(stages[name], "main", arguments_for(module), synced=frozenset(synced), **settings)
        print(f"256×256×256 matmul after {name}: {time.perf_counter() - started:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--clean", type=int, default=50)
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    if "CUDA_STAND_IN" not in os.environ:  # every fault would seem to change the result
        parser.error("it needs the stand-in driver: run it under tests/devices/cuda/with_stand_in")
    time_matmul()
    cases = [
        (kind, rule, dtype)
        for dtype in ("float32", "float16")
        for rule in kernels.KERNELS
        for kind in kernels.TARGETS
    ]
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        tally(pool.map(faulty_run, range(options.faults)))
        tally(pool.map(clean_run, enumerate(islice(cycle(cases), options.clean))))


if __name__ == "__main__":
    main()

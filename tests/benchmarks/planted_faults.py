"""Plants seeded faults at random places in real pipelines, and counts how often the pass is named.

    python tests/benchmarks/planted_faults.py [--faults 200] [--clean 200] [--jobs 2]

Whether a fault changes a result is decided without RelayWatch: by running the stock build with and
without it. Faults are drawn until enough of them do.
"""

import argparse
import contextlib
import io
import multiprocessing
import os
import pickle
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path

import numpy as np
import tvm
from tvm import relax
from tvm.relax import transform

sys.path.insert(0, str(Path(__file__).parents[1]))

from support import relax_faults as faults
from support import relax_networks as networks

from relaywatch import RelayWatch
from relaywatch.execute.pool import idle

idle.IDLE_SECONDS = 600  # keep each worker, and the kernels that it has built, between runs

NETWORKS = [networks.convnet, networks.perceptron, networks.attention, networks.two_heads]
FUSION = ["LegalizeOps", "AnnotateTIROpPattern", "FoldConstant", "FuseOps", "FuseTIR"]
OPTIONAL = {
    "ConvertLayout": lambda: transform.ConvertLayout({"relax.nn.conv2d": ["NHWC", "OHWI"]}),
    "CombineParallelMatmul": transform.CombineParallelMatmul,
    "EliminateCommonSubexpr": transform.EliminateCommonSubexpr,
    "CanonicalizeBindings": transform.CanonicalizeBindings,
    "FoldConstant": transform.FoldConstant,
}
# Passes of `tvm.compile` that a loop-level fault may follow.
LOOP_PLACES = [
    *(
        "LegalizeOps",
        "StaticPlanBlockMemory",
        "s_tir.LowerInitBlock",
        "s_tir.ConvertBlocksToOpaque",
    ),
    *("s_tir.CompactBufferAllocation", "s_tir.LowerOpaqueBlock", "tirx.FlattenBuffer"),
    *("tirx.NarrowDataType", "tirx.VectorizeLoop", "tirx.StorageRewrite", "tirx.UnrollLoop"),
    *("tirx.CommonSubexprElim", "tirx.MakePackedAPI"),
]
GRAPH_FAULTS = {
    "small scale error": lambda random: faults.scaled(random.choice([1.0001, 1.001, 0.999])),
    "swapped axes": lambda random: faults.swapped_last_axes,
    "off by one": lambda random: faults.shifted_by_one,
    "dropped term": lambda random: faults.FIRST_OPERAND_ONLY,
}
LOOP_FAULTS = {
    "small scale error": lambda r: ("BufferStore", faults.store_scaled(r.choice([1.0001, 1.001]))),
    "swapped axes": lambda r: ("BufferStore", faults.indices_swapped),
    "off by one": lambda r: ("For", faults.extent_changed(int(r.choice([-1, 1])))),
    "dropped term": lambda r: ("Add", faults.term_dropped),
}
LEAST_CHANGE = 1e-6  # of an output's largest element; a moved multiply-add changes it by less


class Scenario:
    """A network, a pipeline, a target and inputs, all drawn from one seed."""

    def __init__(self, seed, dtypes):
        self.random = random = np.random.default_rng(seed)
        dtype = random.choice(dtypes)
        network = random.choice(NETWORKS)
        self.module = network(seed, "float32" if dtype == "mixed" else str(dtype))
        names = [name for name in OPTIONAL if random.random() < 0.4]
        self.passes = [transform.DecomposeOpsForInference(), *(OPTIONAL[n]() for n in names)]
        if dtype == "mixed":
            self.passes.append(transform.ToMixedPrecision())
        self.operator_level = len(self.passes)
        if random.random() < 0.8:
            self.passes += [getattr(transform, name)() for name in FUSION]
        native = {"mcpu": tvm.target.codegen.llvm_get_system_cpu()} if random.random() < 0.5 else {}
        self.target = tvm.target.Target({"kind": "llvm", **native})
        (kind,) = (parameter.ty for parameter in self.module["main"].params)
        self.input = random.standard_normal([int(d) for d in kind.shape]).astype(str(kind.dtype))
        self.label = f"{network.__name__} {dtype} {names} {native}"

    def compile(self, place=None, fault=None):
        passes = list(self.passes)
        if isinstance(place, int):
            passes.insert(place, fault)
        module = tvm.transform.Sequential(passes)(self.module)
        with faults.planted_after(place, fault):
            return tvm.compile(module, self.target)

    def watch(self, place=None, fault=None):
        with tempfile.TemporaryDirectory() as out, contextlib.redirect_stderr(io.StringIO()):
            watch = RelayWatch(inputs=[self.input], out=out, jobs=1)
            context = tvm.transform.PassContext(opt_level=3, instruments=[watch])
            with contextlib.suppress(RuntimeError, ValueError, TypeError), context:
                self.compile(place, fault)
        return watch.report

    def results(self, place=None, fault=None):
        """Of the stock build, in a child process, since it may corrupt memory. None if it dies."""
        read, write = os.pipe()
        if (child := os.fork()) == 0:
            with contextlib.suppress(BaseException), os.fdopen(write, "wb") as pipe:
                with tvm.transform.PassContext(opt_level=3):
                    built = self.compile(place, fault)
                result = relax.VirtualMachine(built.mod, tvm.cpu())["main"](
                    tvm.runtime.tensor(self.input)
                )
                tensors = [result] if hasattr(result, "numpy") else list(result)
                pickle.dump([tensor.numpy().astype("float64") for tensor in tensors], pipe)
            os._exit(0)
        os.close(write)
        with os.fdopen(read, "rb") as pipe:
            content = pipe.read()
        os.waitpid(child, 0)
        return pickle.loads(content) if content else None

    def draw_fault(self):
        random = self.random
        kind, pick = random.choice(list(GRAPH_FAULTS)), random.random()
        if random.random() < 0.5:
            place = int(random.integers(0, self.operator_level + 1))
            with tvm.transform.PassContext(opt_level=3):
                main = tvm.transform.Sequential(self.passes[:place])(self.module)["main"]
            suitable = [
                index
                for index, binding in enumerate(
                    b for block in main.body.blocks for b in block.bindings
                )
                if _suits(binding, kind)
            ]
            target = suitable[int(pick * len(suitable))] if suitable else -1
            return "graph", kind, place, faults.on_tensor(target, GRAPH_FAULTS[kind](random))
        node, change = LOOP_FAULTS[kind](random)
        place, kernel = (
            str(random.choice(LOOP_PLACES[: 6 if kind == "swapped axes" else None])),
            random.random(),
        )
        fault = faults.in_kernel(
            lambda names: names[int(kernel * len(names))],
            node,
            change,
            which=lambda n: int(pick * n),
        )
        return "loop", kind, place, fault


def _suits(binding, kind):
    ty, value = binding.var.ty, binding.value
    if not isinstance(ty, relax.TensorType) or "float" not in str(ty.dtype) or ty.ndim < 2:
        return False
    is_sum = isinstance(value, relax.Call) and getattr(value.op, "name", "") == "relax.add"
    return kind != "dropped term" or (
        is_sum and faults.shape_of(value.args[0]) == faults.shape_of(binding.var)
    )


@dataclass
class Result:
    seed: int
    group: str
    changes_result: bool
    verdict: str
    blamed: list
    label: str


def faulty_run(seed):
    scenario = Scenario(seed, ["float32"])
    level, kind, place, fault = scenario.draw_fault()
    right, got = scenario.results(), scenario.results(place, fault)
    changes = got is None or not all(
        np.abs(a - b).max() <= LEAST_CHANGE * np.abs(b).max()
        for a, b in zip(got, right, strict=True)
    )
    report = scenario.watch(place, fault)
    blamed = [finding.pass_name for finding in report.findings]
    label = f"{scenario.label}, after {place}"
    return Result(seed, f"{level}: {kind}", changes, str(report.verdict), blamed, label)


def clean_run(seed):
    scenario = Scenario(seed, ["float32", "float32", "float16", "float64", "mixed"])
    with contextlib.suppress(RuntimeError, ValueError, TypeError):
        with tvm.transform.PassContext(opt_level=3):
            tvm.transform.Sequential(scenario.passes)(scenario.module)
        report = scenario.watch()
        blamed = [finding.pass_name for finding in report.findings]
        return Result(seed, "no fault", False, str(report.verdict), blamed, scenario.label)
    return None  # TVM itself rejects this pipeline


def collect(pool, run, first_seed, wanted, counts):
    """Results in the order of their seeds, until `wanted` of them count."""
    results, seeds = [], count(first_seed)
    while (missing := wanted - sum(map(counts, results))) > 0:
        for result in filter(None, pool.map(run, islice(seeds, missing))):
            results.append(result)
            expected = [faults.PLANTED] if result.changes_result else []
            if (
                result.blamed not in (expected, [faults.PLANTED])
                or result.verdict == "inconclusive"
            ):
                print("unexpected:", result, flush=True)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--clean", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        faulty = collect(pool, faulty_run, options.seed, options.faults, lambda r: r.changes_result)
        clean = collect(pool, clean_run, options.seed + 10**6, options.clean, lambda r: True)
    effective = [result for result in faulty if result.changes_result]
    named = [result for result in effective if result.blamed[:1] == [faults.PLANTED]]
    totals, hits = (Counter(result.group for result in group) for group in (effective, named))
    for group in sorted(totals):
        print(f"{group:28}{hits[group]:4} of {totals[group]}")
    others = sum(any(name != faults.PLANTED for name in result.blamed) for result in faulty)
    alarms = sum(result.verdict != "clean" for result in clean)
    print(f"TVM {tvm.__version__}: {len(faulty)} faults drawn, {len(effective)} change a result")
    print(f"right pass named: {len(named)} of {len(effective)}; any other pass blamed: {others}")
    print(f"fault-free runs that did not end clean: {alarms} of {len(clean)}")
    return 0 if len(named) >= 0.99 * len(effective) and not alarms else 1


if __name__ == "__main__":
    sys.exit(main())

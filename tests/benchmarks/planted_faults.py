"""Plants seeded faults at random places in real pipelines, and counts how often the pass is named.

    python tests/benchmarks/planted_faults.py [--faults 200] [--rare 100] [--clean 200] [--large 12]

Whether a fault changes a result is decided without RelayWatch: by running the stock build with and
without it. Faults are drawn until enough of them do. A rare fault must change the result on a
witness, and on none of four ordinary inputs. RelayWatch is not given that witness. A large
network is slow enough for every saving in docs/speed.md, and is watched with two workers.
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
from functools import partial
from itertools import count, islice
from pathlib import Path

import numpy as np
import tvm
from tvm import relax
from tvm.relax import transform

sys.path.insert(0, str(Path(__file__).parents[1]))

from support import relax_faults as faults
from support import relax_networks as networks
from support.rare_faults import KINDS
from support.rare_programs import Program, differ, run_plainly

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
ROUNDING, CLEAR_CHANGE = 1e-5, 1e-2  # for a rare fault: on ordinary inputs, and on its witness
EFFORTS = ("standard", "thorough")


class Scenario:
    """A module, with a pipeline and a target that are drawn for it."""

    def __init__(self, random, module, label, inexact=()):
        self.random, self.module = random, module
        names = [name for name in OPTIONAL if random.random() < 0.4]
        self.passes = [transform.DecomposeOpsForInference(), *(OPTIONAL[n]() for n in names)]
        self.passes += [getattr(transform, name)() for name in inexact]
        self.operator_level = len(self.passes)
        if random.random() < 0.8:
            self.passes += [getattr(transform, name)() for name in FUSION]
        native = {"mcpu": tvm.target.codegen.llvm_get_system_cpu()} if random.random() < 0.5 else {}
        self.target = tvm.target.Target({"kind": "llvm", **native})
        self.label = f"{label} {[*names, *inexact]} {native}"

    def compile(self, place=None, fault=None, module=None):
        passes = list(self.passes)
        if isinstance(place, int):
            passes.insert(place, fault)
        module = tvm.transform.Sequential(passes)(self.module if module is None else module)
        with faults.planted_after(place, fault):
            return tvm.compile(module, self.target)

    def watch(self, place=None, fault=None, jobs=1, **options):
        with tempfile.TemporaryDirectory() as out, contextlib.redirect_stderr(io.StringIO()):
            watch = RelayWatch(out=out, jobs=jobs, **options)
            context = tvm.transform.PassContext(opt_level=3, instruments=[watch])
            with contextlib.suppress(RuntimeError, ValueError, TypeError), context:
                self.compile(place, fault)
        return watch.report

    def build(self, *arguments):
        with tvm.transform.PassContext(opt_level=3):
            return self.compile(*arguments)

    def draw_rare_fault(self, program):
        """A pass that gives what the pipeline has made of the wrong module by that place."""
        if program.layer.is_kernel and self.random.random() < 0.7:
            place = str(self.random.choice(LOOP_PLACES[2:]))
        else:
            place = int(self.random.integers(0, self.operator_level + 1))
        seen = []
        keep = tvm.transform.module_pass(lambda m, _: seen.append(m.clone()) or m, 0, "Keep")
        self.build(place, keep, program.module(is_wrong=True))
        return place, tvm.transform.module_pass(lambda m, _: seen[0].clone(), 0, faults.PLANTED)


def large(seed, dtype):
    return networks.resnet((64, 128, 256), 1, 96, seed, dtype)


class NetworkScenario(Scenario):
    """One of the networks, and an input, all drawn from one seed."""

    def __init__(self, seed, dtypes, choices=NETWORKS):
        random = np.random.default_rng(seed)
        dtype, network = random.choice(dtypes), random.choice(choices)
        module = network(seed, "float32" if dtype == "mixed" else str(dtype))
        inexact = ["ToMixedPrecision"] * (dtype == "mixed")
        super().__init__(random, module, f"{network.__name__} {dtype}", inexact)
        (kind,) = (parameter.ty for parameter in module["main"].params)
        self.input = random.standard_normal([int(d) for d in kind.shape]).astype(str(kind.dtype))

    def results(self, place=None, fault=None):
        """Of the stock build, in a child process, since it may corrupt memory. None if it dies."""
        read, write = os.pipe()
        if (child := os.fork()) == 0:
            with contextlib.suppress(BaseException), os.fdopen(write, "wb") as pipe:
                built = self.build(place, fault)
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


def faulty_run(seed, is_large=False):
    scenario = NetworkScenario(seed, ["float32"], [large] if is_large else NETWORKS)
    level, kind, place, fault = scenario.draw_fault()
    right, got = scenario.results(), scenario.results(place, fault)
    changes = got is None or not all(
        np.abs(a - b).max() <= LEAST_CHANGE * np.abs(b).max()
        for a, b in zip(got, right, strict=True)
    )
    options = {"jobs": 2, "mode": ("every", "bisect")[seed % 3 == 0]} if is_large else {}
    report = scenario.watch(place, fault, inputs=[scenario.input], **options)
    blamed = [finding.pass_name for finding in report.findings]
    label = f"{scenario.label}, after {place}"
    return Result(seed, f"{level}: {kind}", changes, str(report.verdict), blamed, label)


def rare_run(seed):
    random = np.random.default_rng(seed)
    program = Program(list(KINDS)[seed % len(KINDS)], random)
    scenario = Scenario(random, program.module(), program.label)
    try:
        place, fault = scenario.draw_rare_fault(program)
        builds = scenario.build(), scenario.build(place, fault)
    except (RuntimeError, ValueError, TypeError):
        return None  # TVM itself rejects this pipeline

    def shows(inputs, least):
        return differ(*(run_plainly(built, inputs) for built in builds), least)

    is_common = any(shows(program.ordinary_inputs(random, call), ROUNDING) for call in range(4))
    if is_common or not shows(program.witness(), CLEAR_CHANGE):
        return None
    report = scenario.watch(place, fault)
    blamed = [finding.pass_name for finding in report.findings]
    label = f"{scenario.label}, after {place}"
    return Result(seed, program.group, True, str(report.verdict), blamed, label)


def clean_run(seed):
    """Half are networks, and half the rare faults' programs. Each is watched at each effort."""
    if seed % 2:
        random = np.random.default_rng(seed)
        program = Program(list(KINDS)[seed // 2 % len(KINDS)], random)
        inexact = [n for n in ("ToMixedPrecision", "FastMathTransform") if random.random() < 0.25]
        scenario = Scenario(random, program.module(), program.label, inexact)
    else:
        scenario = NetworkScenario(seed, ["float32", "float32", "float16", "float64", "mixed"])
    try:
        scenario.build()
    except (RuntimeError, ValueError, TypeError):
        return None
    reports = [scenario.watch(effort=effort) for effort in EFFORTS]
    verdicts = {e: str(r.verdict) for e, r in zip(EFFORTS, reports, strict=True)}
    verdict = " ".join(effort for effort in EFFORTS if verdicts[effort] != "clean") or "clean"
    blamed = [finding.pass_name for report in reports for finding in report.findings]
    return Result(seed, "no fault", False, verdict, blamed, f"{scenario.label} {verdicts}")


def large_clean_run(seed):
    scenario = NetworkScenario(seed, ["float32"], [large])
    report = scenario.watch(jobs=2)
    blamed = [finding.pass_name for finding in report.findings]
    return Result(seed, "no fault", False, str(report.verdict), blamed, scenario.label)


def collect(pool, run, first_seed, wanted, counts=lambda result: True):
    """Results in the order of their seeds, until `wanted` of them count."""
    results, seeds = [], count(first_seed)
    while (missing := wanted - sum(map(counts, results))) > 0:
        for result in filter(None, pool.map(run, islice(seeds, missing))):
            results.append(result)
            is_named = result.blamed == [faults.PLANTED]
            if not is_named and (result.changes_result or result.verdict != "clean"):
                print("unexpected:", result, flush=True)
    return results


def summarise(title, results):
    """Prints the counts, and returns the share of the faults whose pass was named."""
    effective = [result for result in results if result.changes_result]
    named = [result for result in effective if result.blamed[:1] == [faults.PLANTED]]
    totals, hits = (Counter(result.group for result in group) for group in (effective, named))
    others = sum(any(name != faults.PLANTED for name in result.blamed) for result in results)
    print(f"{title}: {len(named)} of {len(effective)} named; any other pass blamed: {others}")
    for group in sorted(totals):
        print(f"  {group:28}{hits[group]:4} of {totals[group]}", flush=True)
    return len(named) / len(effective) if effective else 1.0


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--rare", type=int, default=100)
    parser.add_argument("--clean", type=int, default=200)
    parser.add_argument("--large", type=int, default=12)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    print(f"TVM {tvm.__version__}")
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        rare = summarise("rare faults", collect(pool, rare_run, options.seed, options.rare))
        clean = collect(pool, clean_run, options.seed + 10**6, options.clean)
        alarms = {effort: sum(effort in each.verdict for each in clean) for effort in EFFORTS}
        print(f"of {len(clean)} fault-free runs, these did not end clean: {alarms}", flush=True)
        faulty = collect(pool, faulty_run, options.seed, options.faults, lambda r: r.changes_result)
        common = summarise(f"faults that ordinary inputs show, of {len(faulty)} drawn", faulty)
        run = partial(faulty_run, is_large=True)
        faulty = collect(pool, run, options.seed, options.large, lambda r: r.changes_result)
        in_large = summarise(f"faults in a large network, of {len(faulty)} drawn", faulty)
        clean = collect(pool, large_clean_run, options.seed + 10**6, options.large // 4)
        alarms["large"] = sum(each.verdict != "clean" for each in clean)
        print(f"of {len(clean)} fault-free large runs, {alarms['large']} did not end clean")
    return 0 if min(common, in_large) >= 0.99 and rare >= 0.95 and not any(alarms.values()) else 1


if __name__ == "__main__":
    sys.exit(main())

"""What is too large, too slow or never built is refused or reported, and harms nothing."""

import json
from pathlib import Path

import numpy as np
import pytest
import tvm
from support.relax_networks import function, too_wide_to_vectorize
from support.watching import blame, run_script, watched
from tvm import te
from tvm.relax import op, transform
from tvm.script import tirx as T

from relaywatch.data.tensors import HUGE_BYTES

UNDER_A_CAP = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))

import tvm
from support.relax_networks import function
from support.watching import watched
from tvm import relax, te

def narrowed(elements, scratch):
    a = te.placeholder((tvm.tirx.const(elements, "int64"),))
    inner = te.compute((tvm.tirx.const(scratch, "int64"),), lambda i: a[0] + 1)
    out = te.compute(a.shape, lambda i: inner[0])
    module = tvm.IRModule({"main": te.create_prim_func([a, out])})
    return tvm.s_tir.transform.ConvertBlocksToOpaque(), module

wide = function({"x": (1, 4)}, lambda emit, x: relax.op.sum(relax.op.tile(x, [1 << 30, 1])))
watched(*narrowed(1 << 32, 4), out="arguments")
watched(*narrowed(1 << 28, 4), out="under the cap")
watched(*narrowed(4, 1 << 32), out="scratch")
watched(relax.transform.LegalizeOps(), wide, out="inner tensors")
watched(*narrowed(4, 4), out="small")
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])  # ru_maxrss is inherited
"""


@pytest.mark.slow
def test_what_cannot_fit_is_refused_with_its_size_before_anything_is_allocated():
    done = run_script(UNDER_A_CAP)
    assert done.returncode == 0, done.stderr
    sizes = {
        "arguments": "34.4 GB of arguments",
        "under the cap": "2.1 GB of arguments",
        "scratch": "17.2 GB of scratch",
        "inner tensors": "17.2 GB of inner tensors",
    }
    for name, size in sizes.items():
        report = json.loads(Path(name, "report.json").read_text())
        assert (report["verdict"], report["reason_code"]) == ("inconclusive", "too large")
        assert size in report["reason"] and "smaller shapes" in report["reason"]
    assert json.loads(Path("small/report.json").read_text())["verdict"] == "clean"
    assert int(done.stdout) < 1 << 20  # in kB, and less than the smallest of those tensors


def test_a_pass_that_needs_more_memory_than_there_is_is_not_blamed():
    def body(copies):
        return lambda emit, x: op.max(op.broadcast_to(x, [copies, 4]), axis=0)

    huge = function({"x": (1, 4)}, body(1 << 50))
    inflate = tvm.transform.module_pass(lambda module, _: huge, opt_level=0, name="Inflate")
    report = watched(inflate, function({"x": (1, 4)}, body(2)))
    assert (report.verdict, report.reason_code) == ("inconclusive", "too large")


def long_sum():
    a, k = te.placeholder((1000,)), [te.reduce_axis((0, 1000)) for _ in range(4)]
    out = te.compute((1000,), lambda i: te.sum(a[k[0]] * a[k[1]] * a[k[2]] * a[k[3]], axis=k))
    return tvm.s_tir.transform.LowerInitBlock(), tvm.IRModule(
        {"main": te.create_prim_func([a, out])}
    )


def many_matmuls():
    def body(emit, x):
        for _ in range(20):
            x = emit(op.matmul(x, x))
        return x

    return transform.LegalizeOps(), function({"x": (1024, 1024)}, body)


@pytest.mark.parametrize(("case", "timeout"), [(long_sum, None), (many_matmuls, 10)])
def test_an_original_that_would_run_too_long_is_refused_with_an_estimate(case, timeout):
    report = watched(*case(), timeout=timeout)
    assert (report.verdict, report.reason_code) == ("inconclusive", "too slow")
    assert "would take at least" in report.reason and "`timeout`" in report.reason


@pytest.mark.slow
def test_a_build_that_hangs_is_a_finding_and_the_wait_is_reported_when_piped(capsys):
    report = watched(tvm.tirx.transform.VectorizeLoop(), too_wide_to_vectorize(), timeout=5)
    assert blame(report) == ("crash", "tirx.VectorizeLoop")
    assert (report.culprit.kind, report.culprit.kernel) == ("build hung", "main")
    assert "still building kernel main of tirx.VectorizeLoop (step 1)" in capsys.readouterr().err


@pytest.mark.slow
def test_a_pass_that_writes_to_a_weight_too_large_to_copy_is_blamed_and_spoils_no_other_run():
    size = HUGE_BYTES // 4

    def with_kernel(overwrites):
        @T.prim_func(s_tir=True)
        def main(w: T.Buffer((size,), "int32"), out: T.Buffer((2,), "int32")):
            for i in range(2):
                out[i] = w[i] + w[size - 1]
            if overwrites:
                w[0] = -1

        return tvm.IRModule({"main": main})

    def to(module, name):
        return tvm.transform.module_pass(lambda *_: module, opt_level=0, name=name)

    passes = [to(with_kernel(True), "Overwrite"), to(with_kernel(False), "Restore")]
    inputs = [np.arange(size, dtype="int32")]
    report = watched(
        tvm.transform.Sequential(passes), with_kernel(False), inputs=inputs, cache=False
    )
    assert [finding.pass_name for finding in report.findings] == ["Overwrite"]
    assert report.culprit.tensor.figures.wrong_elements == 1

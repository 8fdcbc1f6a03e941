"""A one-layer Llama with TVM's paged cache, in float16. The benchmark has the whole model."""

import pytest
import tvm
from replay_kit import PLANTED, replayed
from support import relax_language_model as llama
from support.watching import blame, statuses, watched

from relaywatch.ir.tir.builds import BuildOptions
from relaywatch.ir.tir.kernel import load
from relaywatch.ir.tir.source import save_kernel

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(tvm.__version__.startswith("0.26"), reason="its cache has other arguments"),
]


@pytest.fixture(scope="module")
def model():
    module, shapes = llama.exported(llama.Config())
    return module, llama.random_weights(shapes)


def compile_and_generate(module, weights, fault=None):
    llama.generate(tvm.relax.VirtualMachine(llama.compiled(module, fault), tvm.cpu()), weights)


def test_a_right_compile_is_clean_with_the_caches_own_kernels_run(model):
    report = watched(compile_and_generate, *model)
    assert (report.verdict, report.warnings) == ("clean", ())
    assert set(statuses(report).values()) <= {"exact", "rounding"}
    assert replayed(report)["decode"] == (4, 4)
    own = {llama.ATTENTION_KERNEL, "fused_rope", "tir_kv_cache_transpose_append"}
    assert own <= set(report.coverage.kernels_run)
    assert "copy_single_page_cpu" in report.coverage.kernels_not_run  # it takes pages by number


def test_a_fault_in_decode_alone_is_blamed_with_its_call(model):
    module, weights = model
    report = watched(llama.wrong_decode(), module, driver=lambda vm: llama.generate(vm, weights))
    assert blame(report) == PLANTED
    assert report.culprit.call == "decode, call 5, after prefill of 5 tokens"


def test_a_fault_in_an_attention_kernel_is_blamed(model):
    report = watched(compile_and_generate, *model, llama.wrong_attention())
    assert (*blame(report), report.culprit.kernel) == (*PLANTED, llama.ATTENTION_KERNEL)
    assert (report.culprit.function, len(report.findings)) == ("decode", 1)


def test_tvms_stray_read_in_a_second_prefill_blames_no_pass(model):
    module, weights = model
    passes = tvm.s_tir.transform.PlanAndUpdateBufferAllocationLocation()
    report = watched(passes, module, driver=lambda vm: llama.generate(vm, weights, chunks=2))
    assert (*blame(report), report.reason_code) == ("inconclusive", None, "undefined original")
    assert "prefill, call 5, after prefill of 5 tokens" in report.reason
    assert "of scale_O[1]" in report.reason
    assert replayed(report)["prefill"] == (1, 2)


def test_each_kernel_of_the_cache_can_be_built_with_checks(model):
    functions = [f for f in model[0].functions.values() if isinstance(f, tvm.tirx.PrimFunc)]
    checked = [load(save_kernel(function, {})[0]).checked for function in functions]
    assert len([each[0].minimal_build(BuildOptions()) for each in checked if each]) >= 10

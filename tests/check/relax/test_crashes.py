"""A crash gets a culprit too."""

import json
from pathlib import Path

import pytest
import tvm
from support import relax_faults as faults
from support.relax_networks import compile_llvm, tiny
from support.watching import blame, run_script, statuses, watched
from tvm.ir.transform import PassContext, Sequential, module_pass
from tvm.relax import transform
from tvm.script import tirx as T

from relaywatch import DriftError, RelayWatch
from relaywatch.ir.tir.nodes import tir

pytestmark = pytest.mark.slow


def raising(error):
    def run(module, _):
        raise error

    return module_pass(run, 0, "Raising")


def test_a_pass_that_raises_is_blamed_and_the_user_gets_the_original_exception():
    watch, error, module = RelayWatch(on_drift="raise"), ValueError("no luck"), tiny()
    with pytest.raises(ValueError) as caught, PassContext(instruments=[watch]):
        Sequential([transform.LegalizeOps(), raising(error)])(module)
    assert str(caught.value).startswith("no luck")
    assert statuses(watch.report) == {"LegalizeOps": "exact", "Raising": "crash"}
    assert "ValueError: no luck" in watch.report.culprit.reason


def test_an_exception_caught_inside_the_block_is_blamed_and_watching_goes_on():
    def try_both(module):
        with pytest.raises(ValueError):
            raising(ValueError())(module)
        transform.LegalizeOps()(module)

    assert statuses(watched(try_both, tiny())) == {"Raising": "crash", "LegalizeOps": "exact"}


def test_an_exception_that_an_outer_pass_deals_with_is_no_crash():
    def with_fallback(module, _):
        try:
            return raising(ValueError())(module)
        except ValueError:
            return transform.LegalizeOps()(module)

    report = watched(module_pass(with_fallback, 0, "Careful"), tiny())
    assert (report.verdict, statuses(report)) == ("clean", {"LegalizeOps": "exact"})


def test_an_exception_from_outside_any_pass_blames_none_and_is_pointed_out():
    watch, module = RelayWatch(), tiny()
    with pytest.raises(KeyError), PassContext(instruments=[watch]):
        transform.LegalizeOps()(module)
        raise KeyError("mine")
    assert watch.report.culprit is None
    assert watch.report.verdict == "inconclusive" and "did not finish" in watch.report.reason


def far_store(store):
    return tir.BufferStore(
        store.buffer, store.value, [store.indices[0] + 2**40, *store.indices[1:]]
    )


def test_a_snapshot_that_segfaults_is_blamed_once():
    fault = faults.in_kernel("tanh", "BufferStore", far_store)
    report = watched(
        Sequential([transform.LegalizeOps(), fault, transform.ToNonDataflow()]), tiny()
    )
    assert statuses(report) == {
        "LegalizeOps": "exact",
        faults.PLANTED: "crash",
        "ToNonDataflow": "skipped",
    }
    assert report.culprit.kernel == "tir_tanh"
    assert "SIGSEGV" in report.culprit.reason


def test_a_snapshot_that_hangs_is_blamed():
    fault = faults.in_kernel("tanh", "BufferStore", lambda s: tir.While(s.indices[0] < 5, s))
    report = watched(Sequential([transform.LegalizeOps(), fault]), tiny(), timeout=3)
    assert blame(report) == ("crash", faults.PLANTED)
    assert "hangs" in report.culprit.reason


def test_a_kernel_that_uses_an_undefined_variable_is_ill_formed():
    def stray(store):
        return tir.BufferStore(store.buffer, tir.Var("stray", "float32"), store.indices)

    fault = faults.in_kernel("tanh", "BufferStore", stray)
    report = watched(Sequential([transform.LegalizeOps(), fault]), tiny())
    assert blame(report) == ("crash", faults.PLANTED)
    assert "stray" in report.culprit.reason


def test_a_pass_that_breaks_a_kernels_argument_checks_is_blamed_and_not_codegen():
    def never(check):
        return tir.AssertStmt(tir.Not(check.condition), check.error_kind, check.message_parts)

    with faults.planted_after("tirx.MakePackedAPI", faults.in_kernel("tanh", "AssertStmt", never)):
        assert blame(watched(compile_llvm, tiny())) == ("crash", faults.PLANTED)


def test_code_generation_that_raises_is_blamed_though_no_snapshot_can_be_compiled():
    @T.prim_func(s_tir=True)
    def main(a: T.Buffer((4,), "float32"), out: T.Buffer((4,), "float32")):
        for i in range(4):
            out[i] = T.call_intrin("float32", "tirx.tvm_warp_activemask")

    watch = RelayWatch()
    with pytest.raises(RuntimeError), PassContext(instruments=[watch]):
        compile_llvm(main)
    assert blame(watch.report) == ("crash", "codegen")


def test_a_pass_that_removes_a_called_kernel_is_blamed():
    def remove(module, _):
        return tvm.IRModule({module.get_global_var("main"): module["main"]})

    report = watched(
        Sequential([transform.LegalizeOps(), module_pass(remove, 0, "Remove")]), tiny()
    )
    assert blame(report) == ("crash", "Remove")


def test_a_segfault_in_a_pass_gets_a_report_that_includes_an_earlier_drift():
    done = run_script("""
        import ctypes
        from support import relax_faults as faults, relax_networks as networks
        from support.watching import watched
        from tvm.ir.transform import Sequential, module_pass

        fatal = module_pass(lambda module, _: ctypes.string_at(0), 0, "Fatal")
        passes = Sequential([faults.on_tensor("gv", faults.scaled(2)), fatal])
        watched(passes, networks.tiny(), out="run")
    """)
    findings = json.loads(Path("run/report.json").read_text())["findings"]
    assert done.returncode == -11
    assert [(f["pass"], f["status"]) for f in findings] == [
        ("Planted", "drift"),
        ("Fatal", "crash"),
    ]


def test_on_drift_raise_raises_and_still_lets_later_instruments_exit():
    calls = []

    @tvm.instrument.pass_instrument
    class Other:
        def run_after_pass(self, module, info):
            calls.append(info.name)

        def exit_pass_ctx(self):
            calls.append("exit")

    watch, module = RelayWatch(on_drift="raise"), tiny()
    with (
        pytest.raises(DriftError, match="Planted") as caught,
        PassContext(instruments=[watch, Other()]),
    ):
        faults.on_tensor("gv", faults.scaled(2))(module)
    assert caught.value.report is watch.report
    assert calls == ["Planted", "exit"]
    assert len(PassContext.current().instruments) == 0
    assert compile_llvm(module) is not None

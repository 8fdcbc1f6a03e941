"""The calls that a block makes on what it has built are replayed on every snapshot."""

import gc
import shutil
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
import tvm
from replay_kit import (
    PLANTED,
    doubling,
    filled,
    machine,
    memory,
    replayed,
    store_and_recall,
    wrong_above,
    wrong_store,
)
from support import relax_faults as faults
from support.relax_networks import function
from support.watching import blame, run_script, statuses, watched
from tvm import relax, te
from tvm.relax import op, transform

from relaywatch import open_run
from relaywatch.data.calls import MOST_CALLS_WITH_STATE

APPEND = tvm.get_global_func("vm.builtin.attention_kv_cache_append")  # before any watch exists


def directly(built, x):
    relax.VirtualMachine(built, tvm.cpu())["main"](x)


def statefully(built, x):
    vm = relax.VirtualMachine(built, tvm.cpu())
    vm.set_input("main", x)
    vm.invoke_stateful("main")


def saved(built, x):
    vm = relax.VirtualMachine(built, tvm.cpu())
    vm.save_function("main", "again", x)
    vm["again"]()


def from_a_copied_library(built, x):
    built.export_library("built.so")
    directly(tvm.runtime.load_module(str(shutil.copy("built.so", Path("copy.so").absolute()))), x)


def on_a_thread(built, x):
    (thread := threading.Thread(target=directly, args=(built, x))).start()
    thread.join()


@pytest.mark.parametrize("call", [directly, statefully, saved, from_a_copied_library, on_a_thread])
def test_a_fault_that_only_a_real_call_shows_is_blamed(call):
    report = watched(lambda: call(tvm.compile(wrong_above()(doubling()), "llvm"), filled(5000)))
    assert (*blame(report), report.culprit.call) == (*PLANTED, "main, call 1")


def test_recording_changes_no_result_keeps_nothing_alive_and_pickles_nothing():
    def block():
        vm, x = machine(doubling()), filled(3)
        results.extend([vm["main"](x).numpy(), weakref.ref(vm)])
        x.copyfrom(np.full((2, 4), np.nan, "float32"))  # the call is kept as it was made

    results = []
    report = watched(block, out="run")
    gc.collect()
    assert ((results[0] == 6).all(), results[1]()) == (True, None)
    assert (report.verdict, report.warnings, replayed(report)) == ("clean", (), {"main": (1, 1)})
    assert replayed(open_run("run")) == {"main": (1, 1)}
    files = [path for path in Path("run").rglob("*") if path.is_file()]
    assert not any(path.read_bytes().startswith((b"\x80\x04", b"\x80\x05")) for path in files)


def test_a_call_of_a_built_primfunc_is_replayed_and_its_output_argument_compared():
    x = te.placeholder((2, 4))
    kernel = te.create_prim_func([x, te.compute(x.shape, lambda i, j: x[i, j] + 1)])

    def capped(store):
        return tvm.tirx.BufferStore(store.buffer, te.min(store.value, 1000.0), store.indices)

    def block():
        module = faults.in_kernel("main", "BufferStore", capped)(tvm.IRModule({"main": kernel}))
        tvm.compile(module, "llvm")(filled(5000), filled(0))

    report = watched(block)
    assert (*blame(report), report.culprit.call) == (*PLANTED, "main, call 1")


def test_each_of_two_modules_gets_its_own_calls():
    def block():
        right, wrong = machine(doubling()), machine(wrong_above()(doubling()))
        right["main"](filled(5000))
        wrong["main"](filled(1))

    assert watched(block).verdict == "clean"


def test_a_long_loop_is_sampled_and_a_late_larger_call_is_kept(capsys):
    length = tvm.tirx.Var("length", "int64")
    module = function({"x": (length,)}, lambda emit, x: op.add(x, x))

    def block():
        main = machine(wrong_above()(module))["main"]
        for step in range(1000):
            main(filled(step / 1000, (3,)) if step != 900 else filled(5000, (200,)))

    report = watched(block)
    assert (*blame(report), report.culprit.call) == (*PLANTED, "main, call 901, with length = 200")
    assert replayed(report) == {"main": (37, 1000)}
    assert "37 of the script's 1,000 calls" in capsys.readouterr().err


def test_calls_follow_bound_and_lifted_weights_back_to_the_original():
    def body(emit, x, w, b):
        return op.add(emit(op.multiply(x, emit(op.abs(w)))), b)

    module = function(dict.fromkeys("xwb", (2, 4)), body, attrs={"num_input": 1})
    bind = transform.BindParams("main", {"b": filled(1)})

    def block():
        vm = machine(transform.LiftTransformParams()(bind(wrong_above(1)(module))))
        vm["main"](filled(1), *vm["main_transform_params"]([filled(-5000)]))

    report = watched(block, inputs={"w": np.ones((2, 4), "float32")})
    assert (*blame(report), report.culprit.call) == (*PLANTED, "main, call 2")


def test_a_call_that_raises_in_the_script_is_left_out_with_a_warning():
    def block():
        main = machine(doubling())["main"]
        with pytest.raises(Exception, match="shape"):
            main(filled(1, (3, 4)))
        main(filled(1))

    report = watched(block)
    assert (report.verdict, replayed(report)) == ("clean", {"main": (1, 2)})
    assert report.warning_codes == ("calls not replayed",)


def test_a_right_compile_with_effects_is_clean_with_no_step_skipped():
    report = watched(lambda: store_and_recall(machine(memory())))
    assert (report.verdict, report.warnings) == ("clean", ())
    assert set(statuses(report).values()) == {"exact"}
    assert replayed(report) == {"_initialize_effect": (1, 1), "store": (4, 4), "recall": (1, 1)}


def test_wrong_state_is_blamed_in_the_later_call_that_reads_it():
    report = watched(lambda: store_and_recall(machine(wrong_store(memory()))))
    assert (*blame(report), report.culprit.function) == (*PLANTED, "recall")
    assert report.culprit.call == "recall, call 6, after store (4 times)"
    assert "an earlier call left wrong state" in report.culprit.tensor.cause


def test_a_runtime_function_that_was_fetched_before_the_watch_is_recorded():
    def block():
        vm = machine(memory())
        effects = vm["_initialize_effect"]()
        _, effects = vm["store"](filled(1, (1, 4)), *effects)
        APPEND(effects[-1], filled(7, (1, 4)))
        vm["recall"](tvm.runtime.ShapeTuple([2]), *effects)  # raises if a row is missing

    report = watched(block)
    assert (report.verdict, report.warnings) == ("clean", ())


def test_a_long_loop_with_state_keeps_its_first_calls():
    def block():
        vm = machine(memory())
        store_and_recall(vm, [1, 2])
        store_and_recall(vm, range(500))

    report = watched(block, mode="bisect")
    assert report.verdict == "clean"
    assert replayed(report)["store"] == (MOST_CALLS_WITH_STATE - 1, 502)
    assert replayed(report)["recall"] == (1, 2)


def test_without_calls_the_reason_says_what_a_driver_would_add():
    report = watched(tvm.compile, memory(), "llvm")
    assert report.verdict == "inconclusive"
    assert "`driver`, would add recall, store" in report.reason
    assert "add" in report.coverage.kernels_run


def test_without_calls_a_kernel_of_a_function_that_cannot_run_is_still_checked():
    fault = faults.in_kernel("add", "BufferStore", faults.store_scaled(1.5))
    with faults.planted_after("tirx.FlattenBuffer", fault):
        report = watched(tvm.compile, memory(), "llvm")
    assert (*blame(report), report.culprit.kernel) == (*PLANTED, "add")


@pytest.mark.slow
def test_a_call_that_kills_the_script_is_still_replayed_and_blamed():
    done = run_script("""
        import sys; sys.path.insert(0, sys.path[1] + "/replay")
        from replay_kit import *
        from support.watching import watched

        def stray(store):
            place = tvm.te.if_then_else(store.value > 1000, 2**40, store.indices[0].astype("int64"))
            return tvm.tirx.BufferStore(store.buffer, store.value, [place, *store.indices[1:]])

        fault = faults.in_kernel("add", "BufferStore", stray)
        legalized = relax.transform.LegalizeOps()(doubling())
        watched(lambda: machine(fault(legalized))["main"](filled(5000)), out="run")
    """)
    report = open_run("run")
    assert done.returncode < 0
    assert (*blame(report), report.culprit.call) == ("crash", faults.PLANTED, "main, call 1")

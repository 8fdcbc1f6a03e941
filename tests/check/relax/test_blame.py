"""Which pass gets the blame."""

import numpy as np
import pytest
import tvm
from support import relax_faults as faults
from support.relax_networks import Weights, compile_llvm, convnet, function, resnet, tiny
from support.watching import blame, statuses, watched
from tvm import relax
from tvm.ir.transform import Sequential, module_pass
from tvm.relax import op, transform

from relaywatch import RelayWatch


def two_layers():
    return function({"x": (2, 4)}, lambda emit, x: op.sin(emit(op.tanh(x), "hidden")))


def doubling(name="Doubling"):
    return faults.on_tensor("hidden", faults.scaled(2), name)


def test_every_level_of_the_stock_pipelines_is_executed():
    pipeline = Sequential([transform.DecomposeOpsForInference(), relax.get_pipeline("zero")])
    report = watched(lambda: compile_llvm(pipeline(convnet())))
    ran = statuses(report)
    assert report.verdict == "clean"
    assert set(ran.values()) <= {"exact", "rounding"}
    levels = {"LegalizeOps", "FuseOps", "StaticPlanBlockMemory", "VMShapeLower", "codegen"}
    assert levels | {"tirx.FlattenBuffer", "tirx.MakePackedAPI", "tirx.LowerIntrin"} <= set(ran)


@pytest.mark.slow
def test_a_resnet_18_of_half_the_width_ends_clean():
    pipeline = Sequential([transform.DecomposeOpsForInference(), relax.get_pipeline("zero")])
    report = watched(lambda: compile_llvm(pipeline(resnet((32, 64, 128, 256), image=32))))
    assert (report.verdict, report.warnings) == ("clean", ())
    assert "skipped" not in statuses(report).values()


def test_the_innermost_pass_is_blamed():
    report = watched(
        Sequential([Sequential([doubling()], name="Inner")], name="Outer"), two_layers()
    )
    assert blame(report) == ("drift", "Doubling")
    assert report.steps[report.culprit.step].parents == ("Outer", "Inner")


def edit_by_hand(module):
    with tvm.transform.PassContext():  # which hides the pass from the watch
        return doubling()(module)


def test_a_pass_is_blamed_for_what_it_does_after_its_inner_passes():
    outer = module_pass(lambda m, _: edit_by_hand(transform.ToNonDataflow()(m)), 0, "Outer")
    report = watched(outer, two_layers())
    assert statuses(report) == {"ToNonDataflow": "exact", "Outer": "drift"}


def test_an_inner_pass_is_blamed_even_when_it_is_handed_an_edited_copy():
    def run(module, _):
        module = module.clone()
        module["main"] = module["main"].with_attr("note", "edited")
        return doubling()(module)

    assert blame(watched(module_pass(run, 0, "Outer"), two_layers())) == ("drift", "Doubling")


def test_a_pass_that_only_tries_another_out_changes_nothing():
    report = watched(module_pass(lambda m, _: (doubling()(m), m)[1], 0, "Probe"), two_layers())
    assert (report.verdict, statuses(report)) == ("clean", {})


def test_a_pass_that_mutates_its_module_in_place_is_caught():
    def run(module, _):
        module["main"] = edit_by_hand(module)["main"]
        return module

    assert blame(watched(module_pass(run, 0, "Mutating"), two_layers())) == ("drift", "Mutating")


def test_constant_folding_is_blamed_and_its_helper_builds_are_not():
    weight = Weights().bias(2, 4)
    module = function({"x": (2, 4)}, lambda emit, x: op.add(x, op.exp(weight)))
    fault = faults.in_kernel(lambda names: names[0], "BufferStore", faults.store_scaled(2))
    with faults.planted_after("tirx.FlattenBuffer", fault):
        report = watched(transform.FoldConstant(), module)
    assert blame(report) == ("drift", "FoldConstant")
    assert [step.pass_name for step in report.steps] == ["input", "FoldConstant"]


def test_a_second_independent_bug_is_reported_too_with_its_kernel():
    second = faults.in_kernel("sin", "BufferStore", faults.store_scaled(1.5), "Second")
    with faults.planted_after("tirx.FlattenBuffer", second):
        report = watched(lambda: compile_llvm(doubling("First")(two_layers())))
    assert [(f.pass_name, f.kernel) for f in report.findings] == [
        ("First", None),
        ("Second", "tir_sin"),
    ]
    assert report.findings[1].reaches_outputs


def test_a_pass_that_undoes_the_damage_is_not_a_second_bug():
    halving = faults.on_tensor("corrupted", faults.scaled(0.5), "Halving")
    report = watched(Sequential([doubling(), halving]), two_layers())
    assert [finding.pass_name for finding in report.findings] == ["Doubling"]


def test_a_wrong_kernel_is_blamed_even_if_the_outputs_hide_it():
    module = function({"x": (2, 4)}, lambda emit, x: op.sign(op.tanh(x)))
    fault = faults.in_kernel("tanh", "BufferStore", faults.store_scaled(2))
    report = watched(Sequential([transform.LegalizeOps(), fault]), module)
    assert blame(report) == ("drift", faults.PLANTED)
    assert (report.culprit.kernel, report.culprit.reaches_outputs) == ("tir_tanh", False)


def test_skipped_steps_just_before_the_wrong_one_are_suspects():
    def rewrite_to(body, name):
        return module_pass(lambda m, _: function({"x": (2, 4)}, body), 0, name)

    unbuildable = rewrite_to(
        lambda emit, x: relax.call_dps_packed("not.registered", (x,), x.ty), "Unbuildable"
    )
    report = watched(
        Sequential([unbuildable, rewrite_to(lambda emit, x: op.cos(x), "Last")]), tiny()
    )
    assert statuses(report) == {"Unbuildable": "skipped", "Last": "drift"}
    assert report.culprit.suspects == (1, 2)
    assert watched(unbuildable, tiny()).verdict == "inconclusive"


@pytest.mark.parametrize("place", ["LegalizeOps", "tirx.FlattenBuffer"])
def test_bisecting_finds_the_same_culprit(place):
    fault = faults.in_kernel("sin", "BufferStore", faults.store_scaled(1.5))
    with faults.planted_after(place, fault):
        report = watched(compile_llvm, two_layers(), mode="bisect")
    assert blame(report) == ("drift", faults.PLANTED)
    assert report.culprit.suspects == ()


def test_bisecting_a_clean_compile_counts_what_it_did_not_run():
    report = watched(compile_llvm, two_layers(), mode="bisect")
    ran = [name for name, status in statuses(report).items() if status != "skipped"]
    assert (report.verdict, ran[-1]) == ("clean", "codegen")
    assert len(ran) <= 4 < len(statuses(report)) / 4


def test_several_modules_in_one_block_are_each_checked():
    def compile_both():
        transform.LegalizeOps()(tiny())
        doubling()(two_layers())

    report = watched(compile_both)
    assert blame(report) == ("drift", "Doubling")
    assert report.steps[report.culprit.step].module > 0
    assert statuses(report)["LegalizeOps"] == "exact"


def test_one_watch_serves_two_blocks_and_keeps_both_runs(tmp_path):
    watch = RelayWatch(out="run")
    for step in (doubling(), transform.LegalizeOps()):
        module = two_layers()
        with tvm.transform.PassContext(instruments=[watch]):
            step(module)
    assert [report.verdict for report in watch.reports] == ["drift", "clean"]
    assert [report.folder for report in watch.reports] == [tmp_path / "run", tmp_path / "run-2"]
    assert watch.report is watch.reports[-1]


def test_a_block_in_which_no_pass_runs_is_inconclusive():
    report = watched(lambda: None)
    assert (report.verdict, report.exit_code) == ("inconclusive", 3)


def test_a_target_that_cannot_run_here_skips_only_codegen_and_stays_clean():
    target = {"kind": "llvm", "mtriple": "riscv64-linux-gnu"}
    report = watched(tvm.compile, tiny(), tvm.target.Target(target))
    assert report.verdict == "clean"
    assert [s.pass_name for s in report.steps if s.status == "skipped"] == ["codegen"]
    assert "riscv64" in report.steps[-1].reason


def test_without_a_main_every_public_function_is_checked():
    module = function({"x": (2, 4)}, lambda emit, x: op.tanh(x), "encode")
    module.update(function({"y": (3,)}, lambda emit, y: op.sin(y), "decode"))
    passes = Sequential(
        [transform.LegalizeOps(), faults.in_kernel("sin", "For", faults.extent_changed(-1))]
    )
    assert watched(passes, module).culprit.kernel == "tir_sin"
    assert watched(passes, module, entry="encode").verdict == "clean"


def test_the_untaken_branch_of_one_call_is_taken_by_the_other():
    x, flag = (
        relax.Var("x", relax.TensorType([4], "float32")),
        relax.Var("flag", relax.TensorType([], "bool")),
    )
    builder = relax.BlockBuilder()
    with builder.function("main", [x, flag]):
        builder.emit_func_output(relax.If(flag, op.tanh(x), op.sin(x)))
    passes = Sequential(
        [transform.LegalizeOps(), faults.in_kernel("sin", "BufferStore", faults.store_scaled(2))]
    )
    assert watched(passes, builder.get()).verdict == "drift"
    report = watched(passes, builder.get(), inputs={"flag": np.array(True)})
    assert statuses(report)[faults.PLANTED] == "skipped"
    assert "never call tir_sin" in report.warnings[0]

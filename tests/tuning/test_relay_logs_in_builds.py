"""What a watched Relay build says about its tuning log."""

from pathlib import Path

import pytest
import tvm
from log_kit import auto_scheduler_lines, autotvm_lines, in_old_format, network, write
from support.relay_networks import HOST, scaling_stores
from support.watching import watched
from tuning_kit import run, untidy
from tvm import auto_scheduler, autotvm, relay

from relaywatch import open_run
from relaywatch.report.text import terminal

AUTO_SCHEDULER = {"relay.backend.use_auto_scheduler": True}
OTHER_BATCH = "tuned for batch 1, compiled at batch 2"


@pytest.fixture
def unjudged(monkeypatch):
    """For tests of the tuning part alone, which need no snapshot to be run."""
    from relaywatch.watch.publish import unchecked

    monkeypatch.setattr("relaywatch.watch.session.check_recording", lambda *_: unchecked("not run"))


def build(module, **options):
    return watched(relay.build, module, HOST, **options)


def uses(report):
    (log,) = report.tuning
    return [(k.use, str(k.record or k.nearest or ""), k.reason) for k in log.kernels]


def test_a_drift_in_a_tuned_kernel_names_its_record():
    write("tuned.log", *autotvm_lines(2, 4, 2e-5), *autotvm_lines(2))
    with autotvm.apply_history_best("tuned.log"):
        report = build(network(2), config=scaling_stores("relu_1"), mode="bisect")
    assert uses(report) == [("tuned", "tuned.log:3", None), ("tuned", "tuned.log:4", None)]
    assert report.culprit.kernel == report.tuning[0].kernels[1].kernel
    assert str(report.culprit.record) == "tuned.log:4"
    assert open_run(report.folder).tuning == report.tuning
    assert "tuning record" in terminal.summary(report).plain


def test_a_log_for_batch_1_matches_nothing_at_batch_2(unjudged):
    with autotvm.apply_history_best(write("tuned.log", *autotvm_lines(1))):
        report = build(network(2))
    assert uses(report) == [("fallback", f"tuned.log:{n}", OTHER_BATCH) for n in (1, 2)]
    assert "tuned.log matches nothing" in report.warnings[0]


def test_each_other_cause_of_a_miss_is_told_apart(unjudged):
    first, second = autotvm_lines(2)
    elsewhere = first.replace(str(HOST), "cuda -keys=cuda,gpu -arch=sm_80")
    with autotvm.apply_history_best(write("a.log", elsewhere, in_old_format(second))):
        (_, _, target), (_, place, old) = uses(build(network(2)))
    assert target.startswith("tuned for another target (cuda -arch=sm_80), compiled for llvm")
    assert (place, old) == ("a.log:2", "its record has AutoTVM's format 0.1, which TVM skips")
    with autotvm.apply_history_best(write("b.log", first, autotvm_lines(2, error=4)[1])):
        assert uses(build(network(2)))[1] == (
            "fallback",
            "b.log:2",
            "every measurement of it failed",
        )


@pytest.mark.parametrize(
    ("batch", "use", "reason"), [(2, "tuned", None), (1, "misapplied", OTHER_BATCH)]
)
def test_graph_tuner_records_are_compared_with_what_they_are_applied_to(
    unjudged, batch, use, reason
):
    with autotvm.apply_graph_best(write("graph.log", *autotvm_lines(batch))):
        report = build(network(2))
    assert uses(report) == [(use, f"graph.log:{line}", reason) for line in (1, 2)]
    assert any("applied by position" in warning for warning in report.warnings) == (batch == 1)


def test_records_in_memory_are_followed_without_a_place(unjudged):
    with autotvm.apply_history_best([autotvm.record.decode(autotvm_lines(2)[0])]):
        tuned, missed = uses(build(network(2)))
    assert tuned == ("tuned", "a record in memory", None)
    assert missed[::2] == (
        "fallback",
        "tuned for float32[2, 4, 4, 4], compiled for float32[2, 8, 4, 4]",
    )


def test_passes_that_schedule_nothing_do_not_blame_the_log(unjudged):
    with autotvm.apply_history_best(write("tuned.log", *autotvm_lines(2))), HOST:
        typed = relay.transform.InferType()(network(2))
        report = watched(relay.transform.AlterOpLayout(), typed)
    assert (report.tuning, report.warnings) == ((), ())


def test_a_build_without_a_log_says_nothing_of_tuning(unjudged):
    assert build(network(2)).tuning == ()


@pytest.mark.parametrize(
    ("batch", "use", "reason"), [(2, "tuned", None), (1, "fallback", OTHER_BATCH)]
)
def test_auto_scheduler_hits_and_misses(unjudged, batch, use, reason):
    with auto_scheduler.ApplyHistoryBest(write("log.json", *auto_scheduler_lines(batch))):
        report = build(network(2, "NHWC"), config=AUTO_SCHEDULER)
    assert set(uses(report)) == {(use, "log.json:1", reason)}


def test_an_auto_scheduler_log_that_relay_never_asks_is_a_warning(unjudged):
    with auto_scheduler.ApplyHistoryBest(write("log.json", *auto_scheduler_lines(2))):
        assert "relay.backend.use_auto_scheduler" in build(network(2, "NHWC")).warnings[0]


def test_check_applies_an_untidy_log_with_old_records_and_a_cut_off_end(unjudged):
    Path("model.json").write_text(tvm.ir.save_json(network(2)))
    first, second = autotvm_lines(2)
    Path("tuned.log").write_bytes(untidy([first, in_old_format(second), first[:90]]))
    report = run("check", "model.json", "--tuning-log", "tuned.log", "--json").data
    kernels = report["tuning"][0]["kernels"]
    assert [(k["use"], k["record"]["line"]) for k in kernels] == [("tuned", 3), ("tuned", 4)]
    assert "Skipped tuned.log:5: it is cut off, or is not JSON." in report["warnings"]


def test_check_applies_the_other_two_kinds(unjudged):
    for layout, lines, flags, use in [
        ("NCHW", autotvm_lines(1), ["--graph-tuner"], "misapplied"),
        ("NHWC", auto_scheduler_lines(2), [], "tuned"),
    ]:
        Path("model.json").write_text(tvm.ir.save_json(network(2, layout)))
        report = run(
            "check", "model.json", "--tuning-log", write("a.log", *lines), *flags, "--json"
        )
        assert {kernel["use"] for kernel in report.data["tuning"][0]["kernels"]} == {use}

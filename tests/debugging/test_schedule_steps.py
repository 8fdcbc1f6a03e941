"""Each primitive of a hand schedule is a step, and one inside a pass is named."""

import numpy as np
import pytest
import tvm
from schedule_kit import WRONG_LINE, Schedule, build, matmul, padded, tiled, without_border
from support.watching import blame, statuses, watched

from relaywatch import open_run

WRONG = "Schedule.reverse_compute_at"


def primitives(report):
    return [step for step in report.steps if step.instruction]


@pytest.fixture(scope="module")
def wrong(tmp_path_factory):
    out = tmp_path_factory.mktemp("schedule") / "run"
    return watched(lambda: build(without_border(padded()).mod), out=out)


def test_the_wrong_primitive_is_blamed_with_its_line(wrong):
    assert blame(wrong) == ("drift", WRONG)
    assert len(wrong.findings) == 1
    assert wrong.culprit.instruction.startswith(f'{WRONG}("out", i_0) at ')
    assert wrong.culprit.instruction.endswith(f"schedule_kit.py:{WRONG_LINE}")
    assert {step.kind for step in primitives(wrong)} == {"schedule"}
    assert {step.module for step in wrong.steps} == {0}
    assert open_run(wrong.folder).findings == wrong.findings


def test_a_wrong_primitive_is_reduced_to_a_script_that_applies_it(wrong):
    reduction = wrong.reduce(seconds=0)
    assert reduction.reproduces
    assert 'reverse_compute_at("out", sch.get_loops(' in reduction.script.read_text()


def test_a_right_schedule_costs_one_check_though_it_is_never_built(capsys):
    report = watched(lambda: tiled(matmul()))
    assert report.verdict == "clean"
    assert [step.skip_code for step in primitives(report)] == [*["bisected"] * 3, None]
    assert "skipped" not in capsys.readouterr().err


def test_a_trace_that_is_applied_from_cpp_is_split_into_its_primitives():
    trace = without_border(padded()).trace
    report = watched(lambda: trace.apply_to_schedule(Schedule(padded()), False))
    assert blame(report) == ("drift", WRONG)
    assert "test_schedule_steps.py" in report.culprit.instruction


def test_copies_of_a_schedule_are_checked_apart_and_each_message_names_its_module(capsys):
    def schedule():
        first = Schedule(padded())
        tile, lane = first.split(first.get_loops("doubled")[0], [None, 4])
        second = first.copy()
        first.unroll(lane)
        second.reverse_compute_at("out", tile)

    report = watched(schedule)
    assert [(f.pass_name, report.steps[f.step].module) for f in report.findings] == [(WRONG, 1)]
    assert report.module_names[1].startswith("module 1 (main, from ")
    assert f"{WRONG} (step 5 of 5, module 1)" in capsys.readouterr().err


def test_of_a_tuners_candidates_only_the_one_that_is_built_is_checked():
    def tune():
        candidates = [tiled(matmul(), factor) for factor in range(1, 41)]
        build(candidates[1].mod)

    report = watched(tune)
    assert (report.verdict, len(primitives(report))) == ("clean", 4)
    assert report.warning_codes == ("schedules not checked",)
    assert report.warnings[0].startswith("39 schedules")


def test_a_new_layout_of_a_parameter_is_not_a_drift_and_what_follows_is_checked():
    def schedule():
        own = Schedule(matmul())
        own.transform_layout("C", ("read", 1), lambda k, j: (j, k))
        own.split(own.get_loops("C")[0], [None, 4])

    report = watched(schedule)
    assert (report.verdict, report.reason_code) == ("inconclusive", "signature changed")
    assert statuses(report) == {"Schedule.transform_layout": "skipped", "Schedule.split": "exact"}


def test_a_kernel_that_is_scheduled_apart_does_not_get_the_programs_reference():
    def aside():
        scheduled = tiled(matmul()).mod["main"]
        tvm.transform.module_pass(lambda mod, _: mod, 0, "Idle")(tvm.IRModule({"other": scheduled}))
        build(padded())

    report = watched(aside, reference=lambda a: np.pad(2 * a, 1))
    assert report.verdict == "clean"


@pytest.mark.parametrize("edit", [lambda f: f, lambda f: f.with_attr("done", 1)])
def test_inside_a_pass_the_culprit_is_the_pass_and_the_primitive_is_named(edit):
    def apply(module, _):
        tiled(matmul())  # which is thrown away
        return tvm.IRModule({"main": edit(without_border(module).mod["main"])})

    report = watched(tvm.transform.module_pass(apply, 0, "MySchedule"), padded())
    assert (*blame(report), primitives(report)) == ("drift", "MySchedule", [])
    assert report.culprit.instruction.startswith(WRONG)
    assert report.culprit.instruction.endswith(f":{WRONG_LINE}")


def test_a_primitive_that_tvm_refuses_is_no_step_and_the_patches_are_removed():
    split = Schedule.split

    def schedule():
        own = tiled(matmul())
        with pytest.raises(Exception, match="ScheduleError"):
            own.compute_inline("C_update")

    assert len(primitives(watched(schedule))) == 4
    assert Schedule.split is split


def test_a_schedule_that_is_never_built_and_would_take_minutes_is_refused():
    report = watched(lambda: tiled(matmul(2048)))
    assert (report.verdict, report.reason_code) == ("inconclusive", "too slow")

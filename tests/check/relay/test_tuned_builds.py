"""Builds under tuning logs, and task extraction."""

from contextlib import suppress

import pytest
import tvm
from support.relay_networks import HOST, convolution, module_of, weight
from support.watching import blame, statuses, watched
from tvm import auto_scheduler, autotvm, relay

from relaywatch import RelayWatch
from relaywatch.runfolder.folder import RunFolder
from relaywatch.runfolder.journal import read_recording


def autotvm_records():
    """For the convolution, with channel blocks of 2, which the fallback would not choose."""
    (task,) = autotvm.task.extract_from_program(convolution(), {}, HOST)
    configs = (task.config_space.get(index) for index in range(len(task.config_space)))
    config = next(c for c in configs if c["tile_ic"].size[-1] == c["tile_oc"].size[-1] == 2)
    return [
        (autotvm.MeasureInput(task.target, task, config), autotvm.MeasureResult((1e-5,), 0, 0, 0))
    ]


def executed_kernels(report):
    recording = read_recording(RunFolder(report.folder))
    last = [step.snapshot for step in recording.modules[0].steps if step.snapshot][-1]
    return sorted(last.kernels)


@pytest.mark.parametrize("apply", [autotvm.apply_history_best, autotvm.apply_graph_best])
def test_the_tuned_kernels_are_what_is_executed_and_the_build_is_unchanged(apply):
    records, graphs = autotvm_records(), []

    def build():
        with apply(records):
            graphs.append(relay.build(convolution(), HOST).get_graph_json())

    with tvm.transform.PassContext(opt_level=3):
        build()
    report = watched(build)
    assert graphs[0] == graphs[1]
    assert "NCHW2c" in graphs[0]
    assert report.verdict == "clean"
    assert "skipped" not in statuses(report).values()
    assert all(f'"{kernel}"' in graphs[0] for kernel in executed_kernels(report))


def test_a_log_may_be_applied_outside_the_block_too():
    with autotvm.apply_graph_best(autotvm_records()):
        assert watched(relay.build, convolution(), HOST, mode="bisect").verdict == "clean"


def channels_last():
    x = relay.var("x", shape=(2, 6, 6, 8))
    layouts = {"data_layout": "NHWC", "kernel_layout": "HWIO"}
    return module_of(
        relay.nn.conv2d(x, weight(3, 3, 8, 8), channels=8, kernel_size=(3, 3), **layouts)
    )


def test_weights_that_auto_scheduler_lays_out_anew_are_followed():
    tasks, _ = auto_scheduler.extract_tasks(channels_last(), {}, HOST)
    records, few = [], {"sample_init_min_population": 2, "evolutionary_search_population": 8}
    for task in tasks:
        policy = auto_scheduler.SketchPolicy(task, seed=1, verbose=0, params=few)
        state = policy.sample_initial_population()[0]
        result = auto_scheduler.MeasureResult([1e-5], 0, "", 0, 0)
        records.append((auto_scheduler.MeasureInput(task, state), result))
    auto_scheduler.save_records("log.json", *zip(*records, strict=True))
    with auto_scheduler.ApplyHistoryBest("log.json"):
        config = {"relay.backend.use_auto_scheduler": True}
        report = watched(relay.build, channels_last(), HOST, config=config)
    assert report.verdict == "clean"
    assert statuses(report)["AutoSchedulerLayoutRewrite"] in ("exact", "rounding")
    assert "skipped" not in statuses(report).values()


EXTRACTORS = {
    "autotvm": lambda m: [t.workload for t in autotvm.task.extract_from_program(m, {}, HOST)],
    "auto_scheduler": lambda m: [
        t.workload_key for t in auto_scheduler.extract_tasks(m, {}, HOST)[0]
    ],
}


@pytest.mark.parametrize("tuner", EXTRACTORS)
def test_task_extraction_finds_the_same_tasks_under_a_watch(tuner):
    plain, found = EXTRACTORS[tuner](convolution()), []
    report = watched(lambda: found.extend(EXTRACTORS[tuner](convolution())), mode="bisect")
    assert found == plain != []
    assert report.verdict == "clean"


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("tuner", EXTRACTORS)
def test_a_pass_that_fails_on_a_shape_during_task_extraction_is_named(tuner):
    x = relay.var("x", shape=(2, 8, 6, 6))
    module = module_of(relay.nn.conv2d(x, weight(8, 5, 3, 3), channels=8, kernel_size=(3, 3)))
    watch = RelayWatch()
    with tvm.transform.PassContext(instruments=[watch]), suppress(tvm.TVMError):
        EXTRACTORS[tuner](module)
    assert blame(watch.report) == ("crash", "InferType")

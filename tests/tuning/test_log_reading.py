"""Logs as people keep them. The two records were written by TVM 0.16's encoders."""

import json
import tracemalloc
from pathlib import Path

import pytest
from tuning_kit import run, untidy

from relaywatch import UsageError
from relaywatch.tuning.logs import Log, best_of

AUTOTVM = (
    '{"input": ["llvm -keys=cpu -mtriple=x86_64-linux-gnu -opt-level=3", '
    '"conv2d_NCHWc.x86", [["TENSOR", [2, 4, 4, 4], "float32"], ["TENSOR", [8, 4, 1, 1], '
    '"float32"], [1, 1], [0, 0, 0, 0], [1, 1], "NCHW", "NCHW", "float32"], {}], "config":'
    ' {"index": 4, "code_hash": null, "entity": [["tile_ic", "sp", [-1, 2]], ["tile_oc", '
    '"sp", [-1, 2]], ["tile_ow", "sp", [-1, 1]], ["tile_oh", "ot", 1]]}, "result": '
    '[[1e-05], 0, 0, 0], "version": 0.2, "tvm_version": "0.16.dev0"}'
)
AUTO_SCHEDULER = (
    '{"i": [["[\\"relaywatch/product\\", 8]", "llvm -keys=cpu -mtriple=x86_64-linux-gnu '
    '-opt-level=3", [1, 64, 64, 0, 0, 0, 0, 0], "", 1, []], [[], [["AN", 2, 0, 3]]]], '
    '"r": [[2e-05], 0, 0, 0], "v": "v0.6"}'
)
LINES = [AUTOTVM, AUTO_SCHEDULER, AUTOTVM.replace("1e-05", "5e-06")]
TEXT = "".join(f"{line}\n" for line in LINES)


def read(content):
    Path("tuned.log").write_bytes(content.encode() if isinstance(content, str) else content)
    log = Log.open(Path("tuned.log"))
    return [(record.fingerprint, record.seconds) for record in log.records()], log


@pytest.mark.parametrize(
    "content",
    [
        untidy(LINES),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("\n", ""),
        TEXT.replace("\n", "\n\ufeff"),
        TEXT.replace("\n", "  # best so far\n\n  "),
    ],
    ids=["untidy", "UTF-16", "CR", "joined without newlines", "joined marks", "remarks"],
)
def test_an_untidy_log_has_the_same_records(content):
    found, log = read(content)
    assert (found, log.bad_lines) == (read(TEXT)[0], ())


@pytest.mark.parametrize("end", ["\n", ""], ids=["on its own line", "joined to the next log"])
@pytest.mark.parametrize(
    "bad", [AUTOTVM[:80], '{"input": 3}', "[" * 5000, "12 trials done"], ids=range(4)
)
def test_a_bad_line_is_reported_by_number_and_the_rest_is_read(bad, end):
    found, log = read(f"{TEXT}{bad}{end}{TEXT}")
    assert found == read(TEXT)[0] * 2
    assert [line.line for line in log.bad_lines] == [4]


@pytest.mark.parametrize("failed", ["[1e-09], 4", "[1000000000.0], 0", "[NaN], 0", "[], 0"])
def test_a_failed_measurement_is_never_the_best(failed):
    _, log = read(AUTOTVM.replace("[1e-05], 0", failed) + "\n" + TEXT)
    assert [record.line for record in best_of(log.records())] == [4, 3]
    assert log.failed == 1


def test_a_long_log_is_streamed():
    _, log = read(TEXT * 2000)
    tracemalloc.start()
    best, (_, peak) = best_of(log.records()), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (len(best), log.total) == (2, 6000)
    assert peak < log.path.stat().st_size / 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tuning", "tuned.lgo"], "Did you mean tuned.log"),
        (["check", "model.py", "--tuning-log", "work_dir"], "work_dir does not exist"),
        (["tuning", "tuned.log", "--against", "nowhere"], "nowhere does not exist"),
        (["tuning", "."], "not a whole MetaSchedule database"),
        (["tuning", "model.py"], "holds no tuning record"),
        (["tuning", "tuned.log", "--write-clean", "link.log"], "already exists"),
        (["tuning", "tuned.log", "--write-clean", "a/b.log"], "there is no folder a"),
        (["tuning", "tuned.log", "--against", "default", "--all"], "is for an audit"),
        (["tuning", "tuned.log", "--against", "default", "--html", "tuned.log"], "Bad --html"),
    ],
)
def test_bad_usage_is_an_error_that_creates_and_changes_nothing(arguments, message):
    read(TEXT)
    Path("model.py").write_text("import tvm\n")
    Path("link.log").symlink_to("tuned.log")
    with pytest.raises(UsageError, match=message):
        run(*arguments)
    assert sorted(path.name for path in Path().iterdir()) == ["link.log", "model.py", "tuned.log"]
    assert Path("tuned.log").read_text() == TEXT


def old_record(target, name, arguments, options, key="direct"):
    """A convolution in format 0.1. `arguments` and `options` follow its two tensors."""
    shapes = [[1, 4, 8, 8], [16, 4, 3, 3]]
    tensors = [["TENSOR", shape, "float32"] for shape in shapes]
    workload = ["conv2d", *([*shape, "float32"] for shape in shapes), *options, "float32"]
    tried = [target, name, [*tensors, *arguments, "float32"], {}, workload, {"e": [], "t": key}]
    read(json.dumps({"i": tried, "r": [[1e-05], 0, 0, 0], "v": 0.1}))
    (record,) = Log.open(Path("tuned.log")).records()
    return record.workload.op, record.workload.settings


STRIDES, PADDING, DILATION = [2, 2], [0, 1], [3, 3]


@pytest.mark.parametrize(
    ("name", "arguments", "dilation"),
    [
        ("topi_x86_conv2d_NCHWc", [16, [3, 3], STRIDES, PADDING, "NCHW", "NCHW"], None),
        ("topi_x86_conv2d_NCHWc", [16, [3, 3], DILATION, STRIDES, PADDING, "NCHW", "NCHW"], [3, 3]),
        ("topi_x86_conv2d", [16, [3, 3], DILATION, STRIDES, PADDING, "NCHW"], [3, 3]),
        ("topi_x86_conv2d_NCHWc", [STRIDES, PADDING, DILATION, "NCHW"], [3, 3]),
    ],
)
def test_each_old_layout_of_an_x86_convolution_is_read(name, arguments, dilation):
    options = [STRIDES, PADDING, *([dilation] if dilation else []), "NCHW"]
    window = ("[2,2]", "[0,1,0,1]", "[3,3]" if dilation else "[1,1]")
    expected = ("conv2d_NCHWc.x86", (*window, "NCHW", "NCHW", "float32"))
    assert old_record("llvm", name, arguments, options) == expected


@pytest.mark.parametrize(
    ("target", "name", "layout", "template"),
    [
        ("cuda", "topi_nn_conv2d", ["NCHW"], "conv2d_nchw.cuda"),
        ("rocm", "topi_nn_conv2d", ["NCHW"], "conv2d_nchw.cuda"),
        ("opencl -device=mali", "topi_nn_depthwise_conv2d_nchw", [], "depthwise_conv2d_nchw.mali"),
    ],
)
def test_an_old_convolution_with_no_dilation_is_not_dilated(target, name, layout, template):
    options = [STRIDES, PADDING, *layout]
    expected = (template, ("[2,2]", "[0,1,0,1]", "[1,1]", "float32"))
    assert old_record(target, name, options, options) == expected


def test_an_old_convolution_in_another_layout_is_not_taken_for_nchw():
    options = [STRIDES, PADDING, DILATION, "HWCN"]
    assert old_record("cuda", "topi_nn_conv2d", options, options)[0] == "topi_nn_conv2d"

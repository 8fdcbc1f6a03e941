"""`relaywatch tuning` on AutoTVM and auto_scheduler logs."""

import json
from pathlib import Path

import own_templates
import pytest
import tvm
from log_kit import (
    auto_scheduler_lines,
    autotvm_lines,
    encoded,
    in_old_format,
    network,
    sampled_line,
    write,
)
from support.relay_networks import HOST
from tuning_kit import rulings, run, untidy
from tvm import auto_scheduler, autotvm

from relaywatch.ir.compat.targets import host_triple
from relaywatch.ir.tuners.building import logged_target

TEMPLATES = ("--templates", own_templates.__file__)


def row_sums(index, seconds):
    task = autotvm.task.create("relaywatch/row_sums", (3, 12), HOST)
    return encoded(task, task.config_space.get(index), seconds)


def test_wrong_records_are_removed_until_the_best_is_right():
    right, wrong, also_wrong = row_sums(1, 3e-6), row_sums(2, 1e-6), row_sums(3, 2e-6)
    task = auto_scheduler.SearchTask("relaywatch/product", (8,), target=HOST)
    product = sampled_line(task)
    content = untidy([right, wrong, also_wrong, wrong, product])
    Path("own.log").write_bytes(content)
    result = run("tuning", "own.log", *TEMPLATES, "--write-clean", "clean.log", "--json")
    assert (result.code, rulings(result)) == (1, {3: "right", 4: "wrong", 5: "wrong", 7: "right"})
    assert Path("clean.log").read_text() == f"# tuned on Friday\n{right}\n{product}\n"
    assert Path("own.log").read_bytes() == content


def test_tvms_own_templates_are_checked_and_what_cannot_be_is_never_right():
    first, second = autotvm_lines(2)
    unknown = first.replace("conv2d_NCHWc.x86", "__import__('os').mkdir('ran')")
    (convolution,) = auto_scheduler_lines(2)
    digest = json.loads(json.loads(convolution)["i"][0][0])[0]
    opaque = convolution.replace(digest, "0" * 32)
    lines = [first, in_old_format(second), unknown, convolution, opaque, first[:70]]
    result = run("tuning", write("mixed.log", *lines), "--json")
    expected = {1: "right", 2: "right", 3: "unchecked", 4: "right", 5: "unchecked"}
    assert (result.code, rulings(result)) == (3, expected)
    assert "line 3: unknown template" in result.text
    assert "--model" in result.data["records"][4]["reason"]
    assert [line["line"] for line in result.data["bad_lines"]] == [6]
    assert not Path("ran").exists()


def test_two_logs_are_compared_on_a_model():
    Path("model.json").write_text(tvm.ir.save_json(network(2)))
    write("a.log", *autotvm_lines(2, 4, 2e-5))
    write("b.log", autotvm_lines(2)[0])
    result = run("tuning", "a.log", "--against", "b.log", "--model", "model.json", "--json")
    sides = {(p["log"]["line"], p["against"]["line"]): p for p in result.data["workloads"]}
    assert (result.code, set(sides)) == (0, {(1, 1), (2, None)})
    assert [sides[1, 1][side]["recorded_seconds"] for side in ("log", "against")] == [2e-5, 1e-5]
    assert [pair["log"]["calls"] for pair in sides.values()] == [1, 1]
    assert result.data["model_log"]["median"] > 0


def test_an_auto_scheduler_kernel_is_weighted_by_its_calls():
    Path("model.json").write_text(tvm.ir.save_json(network(2, "NHWC")))
    write("log.json", *auto_scheduler_lines(2))
    result = run("tuning", "log.json", "--against", "default", "--model", "model.json", "--json")
    (pair,) = result.data["workloads"]
    assert (result.code, pair["log"]["calls"], pair["against"]["calls"]) == (0, 2, 2)


@pytest.mark.slow
def test_a_log_with_an_unreadable_line_is_not_clean():
    first, second = autotvm_lines(2)
    result = run("tuning", write("cut.log", first, second[:70]), "--json")
    assert (result.code, rulings(result), result.data["unreadable_lines"]) == (3, {1: "right"}, 1)
    assert "inconclusive: 1 line could not be read" in result.text
    assert "1 right, 0 wrong, 1 unchecked" in result.text


@pytest.mark.slow
def test_a_comparison_that_skips_a_line_exits_3():
    first, second = autotvm_lines(2)
    result = run("tuning", write("cut.log", first, second[:70]), "--against", "default", "--json")
    assert (result.code, len(result.data["bad_lines"])) == (3, 1)
    assert result.data["workloads"][0]["log"]["measured"] is not None


@pytest.mark.parametrize(
    ("logged", "triple"),
    [
        ("llvm", host_triple()),
        ("llvm -mcpu=skylake-avx512", host_triple()),
        ("llvm -device=arm_cpu -target=aarch64-linux-gnu", "aarch64-linux-gnu"),
        ("llvm -mcpu=sifive-u74", None),
    ],
)
def test_a_logged_target_with_no_triple_is_this_machine_unless_its_cpu_is_foreign(logged, triple):
    assert logged_target(logged).attrs.get("mtriple") == triple


def test_a_logged_gpu_has_this_machine_as_its_host():
    assert logged_target("opencl").host.attrs["mtriple"] == host_triple()


@pytest.mark.slow
def test_a_record_for_an_x86_cpu_with_no_triple_is_checked():
    row = json.loads(autotvm_lines(2)[0])
    row["input"][0] = "llvm -mcpu=nehalem"
    result = run("tuning", write("x86.log", json.dumps(row)), "--json")
    assert (result.code, result.data["records"][0]["reason"]) == (0, None)

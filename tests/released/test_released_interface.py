"""What release 0.1 offered still works. `interface.json` was made from that release's code."""

import json
import shutil
from pathlib import Path

import pytest
import tvm
from interface_kit import command_interface, python_interface
from support.watching import TESTS, run_cli
from typer.testing import CliRunner

import relaywatch
from relaywatch.cli import make_app

RELEASED = json.loads(Path(__file__).with_name("interface.json").read_text())


def assert_accepts_old_calls(now, released):
    """Positions are kept, no default has changed, and whatever is new is optional."""
    by_position = [parameter for parameter in released if "KEYWORD_ONLY" not in parameter]
    assert now[: len(by_position)] == by_position
    assert set(released) <= set(now)
    assert not [new for new in now if new not in released and new.endswith(" required")]


def test_every_released_name_is_exported():
    assert set(RELEASED["__all__"]) <= set(relaywatch.__all__)


@pytest.mark.parametrize("name", RELEASED["python"])
def test_every_released_signature_field_and_value_is_kept(name):
    now, released = python_interface()[name], RELEASED["python"][name]
    if isinstance(released, list):
        now, released = {name: now}, {name: released}
    for member, facts in released.items():
        if member == "bases":
            assert set(facts) <= set(now[member])
        elif member == "values":
            assert facts.items() <= now[member].items()
        elif facts == "property":
            assert now[member] == facts
        else:
            assert_accepts_old_calls(now[member], facts)


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_every_released_flag_is_kept(command):
    now, released = command_interface()[command], RELEASED["commands"][command]
    assert {flag: now.get(flag) for flag in released} == released
    assert not [flag for flag in now if flag not in released and now[flag]["required"]]


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_every_command_prints_its_help(command):
    done = CliRunner().invoke(make_app(), [command, "--help"])
    assert (done.exit_code, "Usage:" in done.output) == (0, True)


def test_the_pytest_plugin_keeps_its_flags_and_markers(pytestconfig):
    assert {flag: pytestconfig.getoption(flag) for flag in RELEASED["plugin"]} == RELEASED["plugin"]
    markers = {line.split(":")[0].split("(")[0] for line in pytestconfig.getini("markers")}
    assert {"relaywatch", "no_relaywatch"} <= markers


def test_the_pytest_fixture_keeps_its_methods(request):
    fixture = request.getfixturevalue("relaywatch")
    fixture.configure(seed=1)
    with pytest.raises(relaywatch.UsageError, match="No TVM pass ran"):
        fixture.check()
    fixture.configure(jobs=1)
    data = tvm.te.placeholder((2,))
    kernel = tvm.te.create_prim_func([data, tvm.te.compute((2,), lambda i: data[i] + 1)])
    tvm.transform.module_pass(lambda module, _: module, 0, "Idle")(tvm.IRModule({"main": kernel}))
    assert isinstance(fixture.check(), relaywatch.Report)


@pytest.mark.parametrize(
    ("verdict", "code"), [("clean", 0), ("drift", 1), ("crash", 1), ("inconclusive", 3)]
)
def test_each_verdict_keeps_its_exit_code(verdict, code):
    report = Path(shutil.copytree(TESTS / "saved_runs" / "format-1", "run"), "report.json")
    saved = json.loads(report.read_text())
    findings = saved["findings"] if code == 1 else []
    report.write_text(json.dumps({**saved, "verdict": verdict, "findings": findings}))
    assert run_cli("show", "run").returncode == relaywatch.open_run("run").exit_code == code


@pytest.mark.parametrize("arguments", [("show", "--no-such-flag"), ("show", "missing")])
def test_bad_usage_and_bad_input_exit_2(arguments):
    assert run_cli(*arguments).returncode == 2

"""`demo`, `show` and `doctor`, and what the package promises to keep."""

import inspect
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.watching import TESTS, run_cli

import relaywatch
from relaywatch import Finding, Report, Status, Step, UsageError, Verdict, open_run
from relaywatch.report.text.terminal import summary

SAVED_RUN = TESTS / "saved_runs" / "format-1"
WITHOUT_TVM = "import sys; sys.modules['tvm'] = None; from relaywatch.cli import main; main()"


def run_python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_demo_names_a_real_bug_and_show_repeats_it_without_tvm():
    demo = run_cli("demo", "--out", "my run")
    culprit = open_run("my run").culprit
    assert demo.returncode == 0
    assert f"✗ drift: {culprit.pass_name} (step {culprit.step} of" in demo.stdout
    assert "relaywatch reduce 'my run'" in demo.stdout
    assert "relaywatch show --steps 'my run'" in demo.stdout
    shown = run_python(WITHOUT_TVM, "show", "my run")
    assert shown.returncode == 1
    assert shown.stdout in demo.stdout


def test_a_run_of_format_1_opens_whole():
    report = open_run(SAVED_RUN)
    assert (report.verdict, report.culprit.pass_name) == ("drift", "Planted")
    assert report.steps[report.culprit.step].outputs[0].where == "only batch index 1"
    saved = json.loads((SAVED_RUN / "report.json").read_text())
    assert json.loads(run_cli("show", "--json", SAVED_RUN).stdout) == saved
    assert "   1  Planted" in run_cli("show", "--steps", SAVED_RUN).stdout


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "has no report.json"),
        ("", "not a report"),
        ('{"format": 1, "verdict": "dri', "not a report"),
        ('{"format": 99, "verdict": "clean"}', "needs a newer RelayWatch"),
        ('{"format": 1, "verdict": "fine"}', "report.verdict cannot be 'fine'"),
        ('{"format": 1, "verdict": "clean", "steps": [{"index": 0}]}', r"steps\[0\] lacks 'pass'"),
    ],
)
def test_what_is_not_a_run_gets_an_error_that_says_why(content, words):
    Path("run").mkdir()
    if content is not None:
        Path("run/report.json").write_text(content)
    with pytest.raises(UsageError, match=words):
        open_run("run")


def test_show_exits_2_without_a_traceback_and_points_to_the_latest_run():
    shutil.copytree(SAVED_RUN, "runs/today")
    done = run_cli("show", "runs")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == "error: runs holds runs but is not one. The latest is runs/today.\n"


def test_names_from_a_pass_stay_text_in_the_summary():
    name = "[bold]\x1b[2J名前\n"
    step, finding = Step(0, name, Status.CRASH), Finding(name, 0, Status.CRASH, kernel=name)
    text = summary(Report(Verdict.CRASH, (step,), (finding,))).plain
    assert r"crash: [bold]\x1b[2J名前\n (step 0" in text
    assert "\x1b" not in text


def test_doctor_passes_a_working_install():
    done = run_cli("doctor")
    assert done.returncode == 0
    assert [line.split()[:2] for line in done.stdout.splitlines()] == [
        ["✓", title] for title in ("TVM", "tvm-ffi", "LLVM", "devices")
    ]


def test_doctor_goes_on_after_a_probe_kills_its_process(monkeypatch):
    Path("site").mkdir()  # saving crashes, as it does with the wrong tvm-ffi
    crash = "import os, tvm; tvm.ir.load_json = lambda text: os.abort()"
    Path("site/sitecustomize.py").write_text(crash)
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()))
    done = run_cli("doctor")
    assert done.returncode == 1
    assert "✗ tvm-ffi   the test crashed or hung (status -6)" in done.stdout
    assert "TVM and its FFI library do not match." in done.stdout
    assert "✓ devices" in done.stdout


def test_a_tvm_from_before_pass_instruments_is_refused_clearly():
    Path("tvm").mkdir()  # found first, as a user's old source build would be
    Path("tvm/__init__.py").write_text("__version__ = '0.7.0'")
    refusal = "TVM 0.7.0 has no pass instruments"
    assert refusal in run_python("from relaywatch import RelayWatch").stderr
    doctor, demo = run_cli("doctor"), run_cli("demo")
    assert (doctor.returncode, demo.returncode) == (1, 2)
    assert refusal in doctor.stdout
    assert refusal in demo.stderr


def test_the_public_names_stay():
    assert {"RelayWatch", "DriftError", "UsageError", "Report", "open_run"} <= set(
        relaywatch.__all__
    )
    assert all(getattr(relaywatch, name) for name in relaywatch.__all__)
    parameters = list(inspect.signature(relaywatch.RelayWatch.__init__).parameters.values())[1:]
    contract = "inputs reference entry device rtol atol mode on_drift out seed timeout jobs"
    assert set(contract.split()) <= {parameter.name for parameter in parameters}
    assert all(parameter.kind is parameter.KEYWORD_ONLY for parameter in parameters)

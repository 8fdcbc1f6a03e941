"""`relaywatch fuzz`, on local processes and on Dask."""

import json
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from support.dask_cluster import dask_cluster
from support.watching import TESTS, run_cli

from relaywatch import open_run
from relaywatch.fuzzing.results.folder import FuzzFolder

pytestmark = pytest.mark.slow

MINE = ["--passes", "mine.py:Mine", "--jobs", "1", "--effort", "quick"]


def fuzz(*arguments):
    done = run_cli("fuzz", "--json", *arguments)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout), done.stderr


def fails_without_relaywatch(script):
    code = "import runpy, sys; sys.modules['relaywatch'] = None; del sys.argv[0]; "
    code += "runpy.run_path(sys.argv[0], run_name='__main__')"
    done = subprocess.run([sys.executable, "-c", code, script], capture_output=True, text=True)
    return done.returncode == 1 and "FAIL:" in done.stdout


@pytest.fixture
def source():
    return Path(shutil.copy(Path(__file__).with_name("relax_subject_passes.py"), "mine.py"))


def test_a_bug_is_kept_at_ctrl_c_resumed_replayed_known_and_then_fixed(source):
    command = [sys.executable, "-m", "relaywatch", "fuzz", *MINE, "--out", "night"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
    with subprocess.Popen(command, preexec_fn=heed, **pipes) as first:
        assert any("found Mine on subtract" in line for line in first.stderr)
        first.send_signal(signal.SIGINT)
        assert "the same command with --out night" in first.communicate()[0]
    assert first.returncode == 1
    before = json.loads(Path("night/fuzz.json").read_text())

    code, resumed, printed = fuzz(*MINE, "--out", "night", "--count", 4)
    [bug] = resumed["bugs"]
    assert (code, bug["reproduces"], bug["operators"]) == (1, True, ["subtract"])
    assert "Resuming after" in printed
    assert resumed["passes"]["Mine"]["changed"] >= before["passes"]["Mine"]["changed"] + 4
    assert resumed["operators"]["subtract"] == before["operators"]["subtract"] + 4
    assert fails_without_relaywatch(Path("night", bug["run_folder"], "repro.py"))
    assert "Mine" in Path("night", bug["run_folder"], "issue.md").read_text()
    assert f'href="./{bug["run_folder"]}/repro.py"' in Path("night/index.html").read_text()

    code, report, printed = fuzz(*MINE, "--replay", bug["seed"])
    assert (code, report["culprit"]["pass"]) == (1, "Mine")
    assert "R.subtract(" in printed

    code, known, _ = fuzz(*MINE, "--baseline", "night", "--count", 2)
    assert (code, [each["change"] for each in known["bugs"]]) == (0, ["known"])

    other = run_cli("fuzz", "--passes", "mine.py:Right", "--out", "night")
    assert (other.returncode, "--fresh to replace them" in other.stderr) == (2, True)

    source.write_text(source.read_text().replace('"Mine", swapped', '"Mine", negated'))
    code, fixed, _ = fuzz(*MINE, "--baseline", "night/fuzz.json", "--count", 2)
    assert (code, [each["seed"] for each in fixed["fixed"]]) == (0, [bug["seed"]])

    (edited := Path("night", bug["run_folder"], "issue.md")).write_text("my notes")
    code, again, printed = fuzz(*MINE, "--out", "night", "--count", 2)
    assert (code, again["bugs"], "The code has changed" in printed) == (0, [], True)
    assert edited.read_text() == "my notes"


def test_saved_results_of_format_1_open_and_serve_as_a_baseline(source):
    saved = TESTS / "saved_runs" / "fuzz-format-1"
    totals, state = FuzzFolder(saved).saved()
    assert (len(totals.bugs), state.learnt.tried["subtract"]) == (1, 3)
    code, found, _ = fuzz(*MINE, "--baseline", saved, "--count", 1)
    assert (code, [each["change"] for each in found["bugs"]]) == (0, ["known"])


def test_dask_workers_are_sent_the_pass_and_send_back_a_script_that_fails_here(source, tmp_path):
    with dask_cluster(tmp_path / "cluster", workers=1) as cluster:
        code, found, _ = fuzz(*MINE, "--scheduler", cluster.address, "--count", 4, "--out", "far")
    [bug] = found["bugs"]
    assert (code, bug["cause"]["pass"]) == (1, "Mine")
    assert fails_without_relaywatch(Path("far", bug["run_folder"], "repro.py"))


def test_a_pass_that_a_factory_makes_from_closures_is_made_again_and_its_bug_is_shrunk():
    rules = Path(__file__).parents[1] / "support" / "relax_rewrite_rules.py"
    passes = f"--passes={rules}:simplify('repeat_as_tile')"
    _, replayed, _ = fuzz(passes, "--replay", "repeat,exp,add:14", "--out", "run")
    assert replayed["culprit"]["pass"] == "Simplify"
    assert open_run("run").reduce().ops == ("relax.repeat",)


def test_by_default_stock_passes_and_schedules_are_checked_through_the_compile():
    _, found, _ = fuzz("--count", 8, "--jobs", 1, "--seed", 3)
    assert sum(found["programs"].get(ending, 0) for ending in ("clean", "wrong")) >= 6
    assert found["passes"]["tirx.MakePackedAPI"]["changed"] > 0
    assert found["passes"]["FuseOps"]["given"] > 0
    assert any(name.startswith("Schedule.") for name in found["passes"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--seconds", "nan"], "--seconds must be a finite number"),
        (["--count", "0"], "--count must be a whole number of at least 1"),
        (["--passes", "FoldConstants"], "Did you mean 'FoldConstant'"),
        (["--replay", "conv:1"], "'conv', which is not an operator"),
        (["--baseline", "mine.py"], "Give a folder that `relaywatch fuzz` wrote"),
        (["--baseline", "a", "--out", "a"], "would overwrite the baseline"),
        (["--out", "."], "index.html was not written by RelayWatch"),
    ],
)
def test_bad_usage_is_refused_and_nothing_is_written(source, arguments, message):
    Path("index.html").write_text("mine")
    done = run_cli("fuzz", *arguments)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert {file.name for file in Path().iterdir()} == {"index.html", "mine.py"}

"""Whole sweeps, on local processes and on Dask."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import psutil
import pytest
import tvm
from models.model_kit import IS_RELAY, cli
from support.dask_cluster import dask_cluster
from sweep_kit import MODEL, write_zoo

from relaywatch import open_run
from relaywatch.sweep.results.folder import opened
from relaywatch.sweep.run import scheduler

pytestmark = pytest.mark.slow

SWEEP = ["sweep", "zoo", "--batch", "1,2", "--passes", "sweep_faults.py:MixBatch"]
SWEEP += ["--mode", "bisect", "--opt-level", "2,3"]


def wait_for(find):
    deadline = time.monotonic() + 240
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """A sweep that is cancelled after its first run, and started again."""
    home = tmp_path_factory.mktemp("local")
    write_zoo(home)
    (home / "zoo" / "empty.tflite").touch()
    command = [sys.executable, "-m", "relaywatch", *SWEEP, "--jobs", "1"]
    with subprocess.Popen(command, cwd=home, stdout=subprocess.PIPE, text=True) as first:
        result = wait_for(lambda: next(home.rglob("result.json"), None))
        first.terminate()
        printed = first.communicate()[0]
    stamp = result.with_name("report.json").stat().st_mtime_ns
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        second = cli(*SWEEP, "--junit", "ci/junit.xml")
    [folder] = (home / "relaywatch-runs").iterdir()
    return SimpleNamespace(
        home=home,
        folder=folder,
        first=(first.returncode, printed),
        second=second,
        was_kept=result.with_name("report.json").stat().st_mtime_ns == stamp,
        results=json.loads((folder / "sweep.json").read_text()),
    )


@pytest.fixture
def again(local, monkeypatch):
    """Repeats that sweep in a copy of its files, and gives the runs that it would redo."""
    shutil.copytree(local.home, ".", dirs_exist_ok=True)
    shutil.copytree(local.folder, "old")

    def redone(*options):
        asked = []

        def note(_, tasks, **__):
            asked.extend(tasks)
            yield from ()

        with monkeypatch.context() as patch:
            patch.setattr(scheduler, "run_tasks", note)
            cli(*SWEEP, "--out", "old", *options)
        return len(asked)

    return redone


def test_a_fault_that_needs_a_batch_is_read_off_the_matrix(local):
    assert local.second.code == 1
    assert re.search(rf"{MODEL} +✓ ✓  ✓ ✗ +wrong only at batch 2 with level 3\n", local.second.out)
    assert re.search(r"empty.tflite +E E  E E +could not run\n", local.second.out)
    assert local.second.out.count("zoo/empty.tflite is empty") == 1
    [bug] = local.results["bugs"]
    assert (bug["pass"], bug["models"]) == ("MixBatch", [MODEL])


def test_an_interrupted_sweep_resumes_without_redoing_a_run(local):
    code, printed = local.first
    assert code == 130
    assert "interrupted: 3 of 8 runs still to do" in printed
    assert "Resuming: 1 run finished earlier, 3 to do" in local.second.err
    assert local.was_kept


def test_the_index_links_each_report_and_junit_counts_them(local):
    links = set(re.findall(r'href="(\./[^"]+)"', (local.folder / "index.html").read_text()))
    verdicts = [open_run((local.folder / link).parent).verdict for link in sorted(links)]
    assert verdicts == ["clean", "clean", "clean", "drift"]
    assert all((local.folder / link).is_file() for link in links)
    root = ElementTree.parse(local.home / "ci" / "junit.xml").getroot()
    assert [root.get(key) for key in ("tests", "failures", "errors")] == ["8", "1", "4"]


def test_against_its_own_results_a_sweep_passes(again, local):
    result = cli(*SWEEP, "--out", "old", "--baseline", local.folder, "--json")
    assert (result.code, result.report["verdict"]) == (0, "clean")
    assert "nothing new fails" in result.err
    assert "4 runs finished earlier, 0 to do" in result.err


@pytest.mark.parametrize(
    "file", ["zoo/weights.bin" if IS_RELAY else f"zoo/{MODEL}", "sweep_rewrites.py"]
)
def test_a_run_is_redone_when_a_file_that_it_reads_changes(again, file):
    before = os.stat(file)  # noqa: PTH116
    content = Path(file).read_bytes()
    Path(file).write_bytes(content[:-1] + b" ")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert again() == 4


def test_only_new_settings_are_run_until_tvm_changes(again, monkeypatch):
    assert again("--batch", "8") == 2
    monkeypatch.setattr(tvm, "__version__", "99.0")
    assert again() == 4


@pytest.mark.parametrize("options", [["--fresh"], ["--rtol", "0.5"]])
def test_options_can_ask_for_every_run_again(again, options):
    assert again(*options) == 4


def checks_under(worker):
    with suppress(psutil.Error):
        children = psutil.Process(worker.pid).children(recursive=True)
        return [child for child in children if "check" in child.cmdline()]


def test_dask_gives_the_same_result_with_no_shared_disk_and_the_loss_of_a_worker(local, tmp_path):
    write_zoo(tmp_path)
    (tmp_path / "zoo" / "empty.tflite").touch()

    def sabotage(worker):
        wait_for(lambda: checks_under(worker))
        shutil.rmtree(tmp_path / "zoo")
        (tmp_path / "sweep_faults.py").unlink()
        (tmp_path / "sweep_rewrites.py").unlink()
        worker.kill()

    with dask_cluster(tmp_path / "cluster") as cluster, ThreadPoolExecutor() as thread:
        done = thread.submit(sabotage, cluster.workers[0])
        result = cli(*SWEEP[:-1], "3", "--scheduler", cluster.address, "--out", "out", "--json")
        done.result()
    remote, here = (
        [{**run, "seconds": 0} for run in sweep["runs"] if run["setting"]["opt_level"] == 3]
        for sweep in (result.report, local.results)
    )
    assert (result.code, remote) == (1, here)
    wrong = Path("out", remote[-1]["link"]).parent
    assert open_run(wrong).diff().changes.summary
    assert any((wrong / "snapshots").iterdir())


def test_a_segfault_is_a_result_and_a_fixed_batch_is_not_a_failure(tmp_path):
    write_zoo(tmp_path, batch=2)
    result = cli("sweep", "zoo", "--batch", "1,2", "--passes", "sweep_faults.py:Segfault", "--json")
    runs = result.report["runs"]
    assert (result.code, [run["verdict"] for run in runs]) == (1, ["inapplicable", "crash"])
    assert runs[1]["causes"][0]["pass"] == "Segfault"
    assert Path("attempts").read_text() == "x"


def test_a_run_that_takes_too_long_is_an_error(tmp_path):
    write_zoo(tmp_path)
    result = cli("sweep", "zoo", "--run-timeout", "0.1")
    assert result.code == 2
    assert "stopped after 0.1 seconds. Raise --run-timeout" in result.out


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--batch", "1,two"], "Bad --batch 'two'"),
        (["--opt-level", "0-9"], "from 0 to 4"),
        (["--layout", "NCHW,HWC"], "Bad --layout 'HWC'"),
        (["--target", "llvm,lvm"], "Bad --target 'lvm'"),
        (["--passes", "FoldConstants"], "Did you mean 'FoldConstant'"),
        (["--tuning-log", "site/index.html"], "holds no tuning record"),
        (["--memory", "4"], "Give a size"),
        (["--ship", "nothing"], "there is no file at nothing"),
        (["--baseline", "zoo"], "Cannot read the sweep zoo/sweep.json"),
        (["--baseline", "old", "--out", "old"], "would overwrite the baseline"),
        (["--out", "site"], "'index.html' that is not part of a sweep"),
        (["--out", "busy"], "Another sweep is writing to busy"),
        (["--out", "site/index.html/below"], "Cannot use site/index.html/below"),
        (["--junit", "site"], "is a folder"),
        (["site"], "There is no model in"),
    ],
)
def test_bad_usage_is_refused_before_any_run(options, words, tmp_path):
    write_zoo(tmp_path)
    Path("site").mkdir()
    Path("site/index.html").write_text("mine")
    with opened(Path("busy"), "another plan"):
        result = cli("sweep", "zoo", *options)
    assert (result.code, result.out) == (2, "")
    assert words in result.err
    assert Path("site/index.html").read_text() == "mine"
    assert not list(tmp_path.rglob("log.txt"))

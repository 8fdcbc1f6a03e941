"""The error of a run's check reaches the sweep as a code, and never through its log."""

import subprocess
import sys
from pathlib import Path

import pytest
from models.model_kit import cli
from support.dask_cluster import dask_cluster
from sweep_kit import write_zoo

from relaywatch.sweep.plan.axes import Setting
from relaywatch.sweep.results.folder import open_sweep
from relaywatch.sweep.results.runs import RunVerdict, SweepRun
from relaywatch.sweep.run.check_error import CheckError, ErrorCode
from relaywatch.sweep.run.outcome import with_result
from relaywatch.sweep.run.task import CheckResult

pytestmark = pytest.mark.slow

RUN = SweepRun("m", Setting(), RunVerdict.PENDING)


def test_the_code_decides_the_verdict_whatever_the_words_are():
    words = "Bad --batch 1: the batch size is fixed in the file. Export it again."
    printed = with_result(RUN, CheckResult(2, f"error: {words}\n"), Path(), "x")
    assert printed.verdict == "error"
    error = CheckError(ErrorCode.FIXED_BATCH, "other words")
    coded = with_result(RUN, CheckResult(2, "", error=error), Path(), "x")
    assert (coded.verdict, coded.message) == ("inapplicable", "No --batch fits: other words")


def test_errors_come_back_from_dask_with_their_codes_and_the_users_paths(tmp_path):
    write_zoo(tmp_path, batch=2)
    Path("zoo/broken.json").write_text('{"root_index": 1}')
    with dask_cluster(tmp_path / "cluster", 1) as cluster:
        cli("sweep", "zoo", "--batch", "1", "--scheduler", cluster.address, "--out", "out")
    broken, fixed = open_sweep(Path("out")).runs
    assert broken.message.startswith("zoo/broken.json is not a module that this TVM can read")
    assert fixed.message.startswith("No --batch fits: the batch size is fixed in the file. The")
    assert "\nerror: Bad --batch 1: the batch size is fixed" in Path("out", fixed.link).read_text()


def test_help_and_what_a_dask_worker_loads_import_no_tvm():
    code = (
        "import sys, relaywatch.cluster.on_worker, relaywatch.sweep.run.task\n"
        "import relaywatch.cli.sweep_child, relaywatch.models, relaywatch.tuning.logs\n"
        "relaywatch.cli.make_app()(['sweep', '--help'], standalone_mode=False)\n"
        "print(sorted({'tvm', 'tvm_ffi'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.splitlines()[-1:] == ["[]"], done.stderr

"""A whole sweep folder that RelayWatch 0.1.0 wrote, which every later release must open."""

import json
import shutil
from pathlib import Path

import pytest
from models.model_kit import IS_RELAY, cli
from support.watching import TESTS

from relaywatch import FindingKind, open_run
from relaywatch.sweep.output import exports
from relaywatch.sweep.results.bugs import bugs_of
from relaywatch.sweep.results.folder import SweepFolder, open_sweep

pytestmark = pytest.mark.slow

SAVED = TESTS / "saved_runs" / "sweep-format-1"
# The model and the passes with which it was made. Its other model is an empty file.
MODEL = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((2, 4), "float32")):
        return R.add(x, x)
"""
FAULTS = """
from tvm import relax

def AddToMultiply(module):
    @relax.expr_functor.mutator
    class Mutator(relax.PyExprMutator):
        def visit_call_(self, call):
            return relax.op.multiply(*call.args)

    result = module.clone()
    result["main"] = Mutator().visit_expr(module["main"])
    return result

def Stop(module):
    raise ValueError("stopped")
"""


def test_its_results_open_and_lose_nothing():
    sweep = open_sweep(SAVED)
    assert [run.verdict for run in sweep.runs] == ["inapplicable", "drift", "error", "error"]
    assert [str(bug.cause) for bug in bugs_of(sweep)] == ["AddToMultiply on relax.multiply", "Stop"]
    saved = json.loads((SAVED / "sweep.json").read_text())
    assert saved.items() <= json.loads(exports.as_json(sweep)).items()


def test_each_stored_run_is_found_where_it_was_put():
    stored = [run for run in open_sweep(SAVED).runs if run.link]
    assert len(stored) == 2
    for run in stored:
        result = json.loads((SAVED / SweepFolder.place_of(run) / "result.json").read_text())
        assert SweepFolder(SAVED).finished(run, result["fingerprint"]) == run


def test_its_run_folder_opens_with_its_findings_and_diff():
    folder = (SAVED / bugs_of(open_sweep(SAVED))[0].example.link).parent
    report = open_run(folder)
    assert [(finding.pass_name, finding.kind) for finding in report.findings] == [
        ("AddToMultiply", FindingKind.WRONG_VALUES),
        ("Stop", FindingKind.RAISED),
    ]
    assert report.diff().changes.summary == "1 add removed, 1 multiply added"
    shown = cli("show", folder)
    assert shown.code == 1
    assert "drift: AddToMultiply (step 1 of 2)" in shown.out


@pytest.mark.skipif(IS_RELAY, reason="its model is a Relax module")
def test_as_a_baseline_it_knows_each_failure_of_the_same_sweep():
    Path("zoo").mkdir()
    Path("zoo/double.tvmscript").write_text(MODEL)
    Path("zoo/empty.tflite").touch()
    Path("faults.py").write_text(FAULTS)
    shutil.copytree(SAVED, "new")  # it can also be written over, as the folder of a sweep
    options = ["--batch", "1,2", "--passes", "faults.py:AddToMultiply,faults.py:Stop"]
    result = cli("sweep", "zoo", *options, "--baseline", SAVED, "--out", "new", "--json")
    runs = result.report["runs"]
    assert (result.code, result.report["warnings"]) == (0, [])
    assert [run["change"] for run in runs] == [None, "known", "known", "known"]
    assert [run["message"] for run in runs] == [run.message for run in open_sweep(SAVED).runs]

"""Format 1 gained `kind` and the codes. Folders from before that, and from later, both open."""

import json
from pathlib import Path

import pytest
from support.watching import TESTS

from relaywatch import open_run
from relaywatch.runfolder.folder import RunFolder
from relaywatch.runfolder.journal import read_recording

SAVED_RUN = TESTS / "saved_runs" / "format-1"


def opened_with(finding=(), note=None, **keys):
    """The saved run, with its one finding edited."""
    saved = json.loads((SAVED_RUN / "report.json").read_text())
    saved["findings"][0].update(finding)
    saved["findings"][0]["tensor"]["figures"]["note"] = note
    saved["steps"][saved["findings"][0]["step"]]["outputs"][0]["note"] = note
    Path("report.json").write_text(json.dumps(saved | keys))
    return open_run("report.json")


def test_the_saved_run_gets_its_kinds():
    report = open_run(SAVED_RUN)
    assert report.culprit.kind == report.culprit.tensor.figures.kind == "wrong values"
    assert [step.kind for step in report.steps[:2]] == ["input", "pass"]


# As release 0.1 worded them.
@pytest.mark.parametrize(
    ("status", "reason", "kind"),
    [
        ("crash", "raised ValueError: ill-formed, out of bounds", "raised"),
        ("crash", "raised an exception, which the calling code caught", "raised"),
        ("crash", "the process died in this pass (a segfault, an abort or a kill)", "died"),
        ("crash", "the module is ill-formed: it calls a kernel that it lacks", "ill-formed"),
        ("crash", "when run, kernel main dies of SIGFPE (arithmetic)", "died when run"),
        ("crash", "when run, it raises RuntimeError: it dies of old age", "raised when run"),
        ("crash", "kernel tir_tanh hangs: it did not end within 3 s", "hung"),
        ("crash", "InternalError: LLVM module verification failed", "build failed"),
        ("drift", "kernel main writes out of bounds: 4 bytes past the end", "out of bounds"),
        ("drift", "the result differs from run to run, which suggests a race", "race"),
        ("drift", "3 of the wrong elements hold memory that is never", "uninitialised memory"),
        ("drift", "the first call is right and the second is not: the first", "leaked state"),
        ("drift", "it gives 2 tensors instead of 1", "wrong shape"),
    ],
)
def test_an_old_finding_gets_its_kind_from_its_reason(status, reason, kind):
    assert opened_with({"status": status, "reason": reason}).culprit.kind == kind


@pytest.mark.parametrize(
    ("reason", "error"),
    [
        ("raised ValueError: no", "ValueError: no"),
        ("raised an exception, which the calling code caught", None),
        ("when run, kernel main dies of SIGFPE (arithmetic)", "SIGFPE (arithmetic)"),
        ("the module is ill-formed: x is not defined", "x is not defined"),
        ("when run, it the registered function 'f' raises KeyError: 1", "KeyError: 1"),
        (
            "when run, kernel k raises RuntimeError: "
            "the registered function 'f' raises KeyError: 1",
            "KeyError: 1",
        ),
        ("InternalError: LLVM said no", "InternalError: LLVM said no"),
        ("it hangs: it did not end within 3 s", None),
    ],
)
def test_an_old_crash_gets_the_error_that_its_reason_quotes(reason, error):
    assert opened_with({"status": "crash", "reason": reason}).culprit.error_text == error


@pytest.mark.parametrize(
    ("note", "kind"),
    [
        ("3 NaN, 1 infinite", "not finite"),
        ("was float32[2, 4], is now float32[4, 2]", "wrong shape"),
        ("over the budget of rtol=0.001, atol=0", "wrong values"),
    ],
)
def test_an_old_drift_with_no_reason_gets_its_kind_from_its_figures(note, kind):
    assert opened_with(note=note).culprit.kind == kind


def test_old_warnings_each_get_a_code():
    assert opened_with(warnings=["one", "two"]).warning_codes == ("unknown", "unknown")


def test_a_saved_kind_is_believed_whatever_the_reason_says():
    finding = {"kind": "race", "reason": "it writes out of bounds"}
    assert opened_with(finding, warning_codes=[]).culprit.kind == "race"


def test_a_kind_from_a_later_release_is_unknown_and_no_error():
    assert opened_with({"kind": "bent barrier"}, warning_codes=[]).culprit.kind == "unknown"


def test_an_old_journal_that_ends_inside_a_pass_says_that_it_died():
    lines = (SAVED_RUN / "journal.jsonl").read_text().splitlines()
    no_module = json.dumps({"event": "module", "snapshot": None, "problem": None})
    Path("journal.jsonl").write_text("\n".join([lines[0], no_module, lines[3]]))
    (step,) = read_recording(RunFolder(Path())).modules[0].steps
    assert (step.pass_name, step.kind, step.cause) == ("Planted", "pass", "died")

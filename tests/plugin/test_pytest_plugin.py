"""The plugin, in a pytest of its own. One run of a sample suite serves most of the tests."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

SAMPLE = Path(__file__).with_name("sample_suite.py")


class Run:
    def __init__(self, folder, source, *options):
        self.folder = folder
        (folder / "test_sample.py").write_text(source)
        command = [sys.executable, "-m", "pytest", "-p", "relaywatch.pytest_plugin", *options]
        result = subprocess.run(
            [*command, "--strict-markers", "--junitxml=results.xml"],
            cwd=folder,
            capture_output=True,
            text=True,
            timeout=600,
        )
        self.output = result.stdout + result.stderr
        cases = list(ElementTree.parse(folder / "results.xml").iter("testcase"))
        self.failures = {
            case.get("name"): problem.text
            for case in cases
            for problem in case
            if problem.tag in ("failure", "error")
        }
        self.passed = {case.get("name") for case in cases} - set(self.failures)


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    return Run(tmp_path_factory.mktemp("swept"), SAMPLE.read_text(), "--relaywatch")


def test_the_option_fails_a_test_whose_pass_drifts_and_shows_the_summary(swept):
    assert "drift: Wrong" in swept.failures["test_wrong_pass"]
    assert "drift: Wrong" in swept.failures["test_wrong_pass_in_a_fixtures_context"]
    assert "test_right_pass" in swept.passed


def test_expected_exceptions_and_unwatched_tests_pass(swept):
    assert {"test_expected_exception", "test_opted_out", "test_without_passes"} <= swept.passed


def test_a_tests_own_failure_is_kept_and_explained(swept):
    assert "its own assertion" in swept.failures["test_own_failure"]
    assert "Captured relaywatch call" in swept.output


def test_what_could_not_be_checked_is_listed_and_not_counted_as_clean(swept):
    assert "test_uncheckable" in swept.passed
    assert "inconclusive test_sample.py::test_uncheckable: " in swept.output
    assert " 2 clean" in swept.output


def test_the_fixture_lets_a_test_judge_the_report(swept):
    assert "test_fixture_with_its_own_judgement" in swept.passed


def test_the_fixture_and_the_marker_take_the_watchs_arguments(swept):
    assert "drift: input" in swept.failures["test_fixture_with_a_reference"]
    assert "test_marker_with_a_budget" in swept.passed
    assert "There is no argument 'rtoll'" in swept.failures["test_marker_with_a_typo"]


def test_a_tests_own_calls_and_its_drivers_are_replayed(swept):
    assert "main, call 1" in swept.failures["test_own_call"]
    assert "the driver's own 1 call" in swept.failures["test_marker_with_a_driver"]


def test_the_fixture_fails_a_test_that_checked_nothing(swept):
    assert "No TVM pass ran" in swept.failures["test_fixture_without_passes"]


def test_only_runs_that_are_not_clean_are_kept(swept):
    kept = {path.name.rpartition("-")[0] for path in (swept.folder / "relaywatch-runs").iterdir()}
    assert "test_wrong_pass" in kept and "test_right_pass" not in kept


def test_without_the_option_only_tests_that_ask_are_watched(tmp_path):
    run = Run(tmp_path, SAMPLE.read_text(), "-k", "test_wrong_pass or with_a_reference")
    assert set(run.failures) == {"test_fixture_with_a_reference"}
    assert "test_wrong_pass" in run.passed


def test_strictness_fails_what_could_not_be_checked_and_works_under_xdist(tmp_path):
    run = Run(tmp_path, SAMPLE.read_text(), "--relaywatch-strict", "-k", "uncheckable", "-n", "1")
    assert "inconclusive" in run.failures["test_uncheckable"]
    assert "1 watched: 1 inconclusive" in run.output


def test_an_unused_plugin_imports_nothing_heavy_and_prints_nothing(tmp_path):
    source = "import sys\ndef test_it(): assert not {'tvm', 'numpy', 'rich'} & set(sys.modules)"
    run = Run(tmp_path, source)
    assert run.passed == {"test_it"}
    assert "RelayWatch" not in run.output


def test_the_option_sets_the_effort_of_the_tests_that_do_not_say(tmp_path):
    source = f"""
import sys
sys.path.append({str(SAMPLE.parents[1])!r})
import pytest
from support.either_ir import build, small

def searched(watch):
    build(small())
    return watch.check().coverage.functions[0].searched

def test_by_the_option(relaywatch):
    assert searched(relaywatch) == 0

@pytest.mark.relaywatch(effort="standard")
def test_by_its_marker(relaywatch):
    assert searched(relaywatch) > 0
"""
    run = Run(tmp_path, source, "--relaywatch-effort", "quick")
    assert run.passed == {"test_by_the_option", "test_by_its_marker"}

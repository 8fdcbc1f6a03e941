"""`fuzz` of the pytest fixture, and how the programs' endings are told apart."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import relax_subject_passes as passes
from support import relax_kernel_rules
from tvm import relax

from relaywatch import DriftError, UsageError
from relaywatch.ir.compat.errors import is_refusal


@pytest.fixture
def fuzz(relaywatch):
    relaywatch.configure(out="run", effort="quick")
    return relaywatch.fuzz


def test_a_right_pass_is_given_the_count_of_programs_and_leaves_no_folder(fuzz):
    assert fuzz(passes.Right(), count=10, seed=1) == 10
    assert list(Path().iterdir()) == []


def test_a_wrong_pass_is_one_bug_with_a_script_that_fails(fuzz):
    with pytest.raises(DriftError, match=r"1 bug in 10 programs\s+✗ Mine on subtract") as raised:
        fuzz(passes.Mine, count=10)
    assert raised.value.report.culprit.pass_name == "Mine"
    [bug] = json.loads(Path("run-fuzz/fuzz.json").read_text())["bugs"]
    assert bug["programs"] > 1
    script = Path("run-fuzz", bug["run_folder"], "repro.py")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[0]) == (1, "FAIL: wrong result")


@pytest.mark.slow
def test_a_pass_on_tir_meets_an_expression_that_spans_two_operators(fuzz):
    with pytest.raises(DriftError, match="✗ Simplify: wrong result"):
        fuzz(relax_kernel_rules.simplify("nested_difference"), count=4)


def test_a_refusal_is_no_bug_and_no_pass_either(fuzz):
    with pytest.raises(UsageError, match=r"(?s)inconclusive.*3 by Refuses: .*only sums"):
        fuzz(passes.Refuses(), count=3)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "kind"), [("Mistyped", "raised"), ("Dies", "died")])
def test_an_error_that_a_pass_did_not_raise_itself_is_its_bug(fuzz, name, kind):
    with pytest.raises(DriftError, match=f"1 bug in 3 programs\\s+✗ {name} on subtract: {kind}"):
        fuzz(getattr(passes, name)(), count=3)


def test_a_pass_that_changes_nothing_fails_the_test(fuzz):
    with pytest.raises(UsageError, match="the passes changed none of"):
        fuzz(passes.idle, count=1)


def test_what_is_not_a_pass_is_refused(relaywatch):
    for given in [(), (3,), (lambda: 3,)]:
        with pytest.raises(UsageError, match="Give passes, as in"):
            relaywatch.fuzz(*given)


def test_an_error_that_only_prints_an_operator_with_its_support_level_is_no_refusal():
    x = relax.Var("x", relax.TensorType([2], "float32"))
    with pytest.raises(ValueError, match="support_level") as raised:
        relax.BlockBuilder().normalize(relax.op.mean(x, axis=3))
    assert not is_refusal(raised.value)

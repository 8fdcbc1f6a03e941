"""`issue.md`, and the literals in `repro.py`."""

import getpass
import socket
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from relaywatch.data.literals import array_literal
from relaywatch.report.text.issue import GITHUB_LIMIT, Issue, render_issue
from relaywatch.results import Finding, Report, Status, Verdict


def issue_for(name="Fold", reason="raised", **fields):
    report = Report(Verdict.CRASH, findings=(Finding(name, 1, Status.CRASH, reason),))
    return render_issue(Issue(report, {"tvm": "0.27"}, **fields))


def test_it_names_no_path_user_or_host(monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "ada")
    monkeypatch.setattr(socket, "gethostname", lambda: "mill.example.org")
    monkeypatch.setattr(Path, "home", lambda: Path("/home/ada"))
    reason = (
        "ada@mill.example.org: /home/ada/secret/net.py, /opt/ada/tvm/src/relax/op.cc:12 on mill"
    )
    text = issue_for(reason=reason, output=reason, script='print("/home/ada/secret/w.npy")')
    assert not [word for word in ("ada", "mill", "secret", "/home", "/opt") if word in text]
    assert "src/relax/op.cc:12" in text
    assert "Attached: `repro.py`" in text


def test_a_script_beyond_githubs_limit_is_attached_instead():
    text = issue_for(reason="x" * 10**5, output="y" * 10**5, script="pass\n" * 20_000)
    assert len(text.encode()) < GITHUB_LIMIT
    assert "Attached: `repro.py`" in text


def test_names_stay_text():
    text = issue_for("a`\n# b", "```\n# c", script='"""\n```\n"""', notes=["<b>@someone</b>"])
    assert text.startswith("# [Bug] `` a`\\n# b `` crashes\n")
    assert "````text" in text and "````python" in text
    assert "<b>" not in text and "@someone" not in text


def test_it_says_whether_real_values_remain():
    assert "Real weights or inputs" in issue_for(has_real_values=True)
    assert "No real weights or inputs" in issue_for()


@pytest.mark.parametrize(
    "array",
    [
        np.array([0.1, -0.0, np.nan, -np.inf, 1e-45, 3.4e38], "float32").reshape(2, 3),
        np.array(1 / 3, "float16"),
        np.array([2**63 - 1, -(2**63)], "int64"),
        np.array([True, False, False]),
        np.array([2.0**-16, 1.75], ml_dtypes.float8_e5m2),
        np.array([0.1, 3e38], ml_dtypes.bfloat16),
        np.resize(np.arange(7, dtype="uint8"), (40, 50)),
        np.zeros((0, 3), "float32"),
    ],
    ids=lambda array: f"{array.dtype}{list(array.shape)}",
)
def test_a_literal_gives_back_the_same_bits(array):
    back = eval(array_literal(array))
    assert (back.dtype, back.shape, back.tobytes()) == (array.dtype, array.shape, array.tobytes())


def test_a_failure_that_no_script_shows_is_not_a_bug_report():
    text = issue_for(reason="raised ValueError: once", is_confirmed=False)
    assert text.startswith("# Not reproduced") and "ValueError: once" in text
    assert [words for words in ("[Bug]", "type: bug", "crashes") if words in text] == []

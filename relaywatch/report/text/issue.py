"""Writes `issue.md`, a bug report in the form of TVM's issue template.

A failure that no script reproduces gets notes instead, which accuse no pass.
"""

from __future__ import annotations

import getpass
import re
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from relaywatch.report.text import wording
from relaywatch.report.visible import visible
from relaywatch.results import Finding, FindingKind, Report, Status

GITHUB_LIMIT = 65_536  # characters in the body of an issue
_MOST_OUTPUT = 3000
_MOST_FINDINGS_TEXT = 6000
_LONGEST_NAME = 120
_LABELS = {"tvm": "TVM", "tvm-ffi": "tvm-ffi", "commit": "TVM commit", "llvm": "LLVM", "cpu": "CPU"}
_CRASHES = {
    FindingKind.ILL_FORMED: "leaves an ill-formed module",
    FindingKind.HUNG: "makes code that hangs",
    FindingKind.BUILD_HUNG: "makes code that hangs the code generator",
    **dict.fromkeys(
        (FindingKind.RAISED_WHEN_RUN, FindingKind.DIED_WHEN_RUN, FindingKind.DEVICE_FAULT),
        "makes code that crashes",
    ),
}
_PATH = re.compile(r"(?<![\w.)\]/:])(?:~|[A-Za-z]:)?(?:[/\\][\w.@+~-]+){2,}")
_TVM_SOURCE = re.compile(r".*/((?:src|include|python)/.*|tvm/.*\.py)")
# These user and host names are not removed: they identify nobody, and occur in any script.
_COMMON_NAMES = {"root", "user", "localhost", "main", "tvm", "test", "data", "build", "relax"}


@dataclass(frozen=True)
class Issue:
    """The content of a bug report.

    `report` is that of the shrunk case, if there is one. Each of `remarks` completes a sentence
    that starts with "It". `has_control` says that the script exits 0 without the pass.
    `is_confirmed` says that a script showed the failure in plain TVM.
    """

    report: Report
    environment: Mapping[str, str]
    script: str = ""
    output: str = ""
    attachments: Sequence[str] = ()
    picture: str | None = None
    remarks: Sequence[str] = ()
    notes: Sequence[str] = ()
    has_real_values: bool = False
    has_control: bool = False
    is_confirmed: bool = True
    script_name: str = "repro.py"


def render_issue(issue: Issue) -> str:
    """Return the issue as Markdown.

    A script that is too long, or that holds a path, user name or host name, is listed as an
    attachment instead of being shown.
    """
    can_show = anonymous(issue.script, is_code=True) == issue.script
    text = _render(issue, shows_script=can_show)
    return text if len(text.encode()) <= GITHUB_LIMIT else _render(issue, shows_script=False)


def _render(issue: Issue, *, shows_script: bool) -> str:
    finding = issue.report.culprit
    assert finding is not None
    facts = [
        f"- {_LABELS.get(k, k.capitalize())}: {_code(v, 600)}"
        for k, v in issue.environment.items()
        if k != "relaywatch"
    ]
    environment = ["### Environment", "\n".join(facts)]
    if issue.is_confirmed:
        parts = [
            f"# [Bug] {_title(issue.report, finding)}",
            "### Expected behavior",
            _expected(issue.report, finding),
            "### Actual behavior",
            *_actual(issue, finding),
            *environment,
            "### Steps to reproduce",
            *_steps(issue, shows_script),
            "### Triage",
            "* needs-triage\n* type: bug",
        ]
    else:
        parts = [
            "# Not reproduced: do not file this as a bug",
            f"RelayWatch's check failed at {_code(finding.pass_name)}, but no script that needs "
            "only TVM shows that failure. The cause may lie elsewhere, even in RelayWatch.",
            "### What RelayWatch saw",
            *_actual(issue, finding),
            *environment,
            "### What was kept",
            *_steps(issue, shows_script),
        ]
    return "\n\n".join(parts) + "\n"


def _title(report: Report, finding: Finding) -> str:
    name, place = _code(finding.pass_name), finding.op or finding.kernel
    place = None if place == "main" else place
    if wording.blames_input(report, finding):
        if finding.op is not None:
            return f"{_code(finding.op)} is imported wrongly"
        return "A module's results differ from its reference before any optimisation"
    if finding.operator is not None:
        return f"{name} lowers {_code(place or finding.operator)} wrongly"
    if finding.kind is FindingKind.BUILD_FAILED:
        return "Code generation fails" + (f" for {_code(place)}" if place else "")
    if finding.status is Status.CRASH:
        return f"{name} {_CRASHES.get(finding.kind, 'crashes')}"
    return f"{name} changes the result" + (f" of {_code(place)}" if place else "")


def _expected(report: Report, finding: Finding) -> str:
    if wording.blames_input(report, finding):
        return "The module gives the results of the model that it was made from."
    if finding.operator is not None:
        return f"{_code(finding.operator, 600)} computes what its docstring says."
    if finding.kind is FindingKind.BUILD_FAILED:
        return "The module compiles."
    if finding.status is Status.CRASH:
        return f"{_code(finding.pass_name)} gives a well-formed module that runs as it did before."
    return f"The module gives the same results after {_code(finding.pass_name)} as before it."


def _actual(issue: Issue, finding: Finding) -> list[str]:
    rows = wording.finding_rows(issue.report, finding)
    column = max((len(label) for label, _ in rows), default=0) + 2
    lines = [
        f"{'' if index else label:{column}}{line}"
        for label, value in rows
        for index, line in enumerate(value.split("\n"))
    ]
    parts = [_block("\n".join(lines), _MOST_FINDINGS_TEXT)] if lines else []
    parts += (
        ["\n".join(f"- It {_plain(remark)}." for remark in issue.remarks)] if issue.remarks else []
    )
    if issue.output:
        parts += ["The script prints:", _block(issue.output, _MOST_OUTPUT)]
    if issue.picture:
        parts.append(f"![What the pass did]({issue.picture})")
    return parts


def _steps(issue: Issue, shows_script: bool) -> list[str]:
    parts = []
    name = "repro.py" if shows_script else issue.script_name
    attachments = [*([name] if issue.script and not shows_script else []), *issue.attachments]
    if issue.script:
        control = " Without the pass it exits 0." if issue.has_control else ""
        parts.append(f"Run `python {name}`, which exits 1.{control}")
    if issue.script and shows_script:
        parts.append(_fenced(issue.script, "python"))
    if attachments:
        parts.append(f"Attached: {', '.join(map(_code, attachments))}.")
    parts += map(_plain, issue.notes)
    if issue.has_real_values:
        parts.append("**Real weights or inputs from the original run remain in this report.**")
    else:
        parts.append("No real weights or inputs are in this report.")
    return parts


def anonymous(text: str, *, is_code: bool = False) -> str:
    """Remove paths, user names and host names. A path into TVM's sources keeps its end."""

    def shortened(path: re.Match[str]) -> str:
        source = _TVM_SOURCE.fullmatch(path[0])
        return source[1] if source else ".../" + re.split(r"[/\\]", path[0])[-1]

    homes, names = (
        [],
        {socket.gethostname(): "HOST", socket.gethostname().partition(".")[0]: "HOST"},
    )
    with suppress(KeyError, OSError, RuntimeError):  # an account without a name
        homes = [home for home in [str(Path.home())] if len(home) > 1]
        names[getpass.getuser()] = "USER"
    for home in homes:
        text = re.sub(rf"(?<![\w.]){re.escape(home)}(?![\w.-])", "~", text)
    text = _PATH.sub(lambda path: path[0] if is_code and "\\" in path[0] else shortened(path), text)
    for name, word in names.items():
        if len(name) > 2 and name not in _COMMON_NAMES:
            text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(name)}(?![A-Za-z0-9])", word, text)
    return text


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[:limit] + "…"


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str, limit: int = _LONGEST_NAME) -> str:
    text = _cut(visible(anonymous(text)), limit)
    ticks, space = _ticks(text, 1), " " * ("`" in text)
    return f"{ticks}{space}{text}{space}{ticks}"


def _plain(text: str) -> str:
    """Escape a sentence, so that names in it cannot become markup or mention anyone."""
    escaped = re.sub(r"([\\`*_\[\]<>#|~&!])", r"\\\1", _cut(visible(anonymous(text)), 1000))
    return escaped.replace("@", "@<!-- -->")


def _block(text: str, limit: int) -> str:
    lines = anonymous(text).rstrip().split("\n")
    return _fenced(_cut("\n".join(map(visible, lines)), limit), "text")


def _fenced(text: str, language: str) -> str:
    fence = _ticks(text, 3)
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"

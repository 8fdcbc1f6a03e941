"""Prints a report's summary: in colour on a terminal, and as plain text when piped."""

from __future__ import annotations

import shlex
import sys
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from rich.console import Console
from rich.text import Text

from relaywatch.report.text import wording
from relaywatch.report.text.numbers import number
from relaywatch.results import Report, Status, Verdict

_STYLES = {Verdict.CLEAN: "bold green", Verdict.INCONCLUSIVE: "bold yellow"}
_LABEL_STYLES = {"warning": "yellow", "skipped": "yellow", "lossy": "yellow", "not run": "yellow"}
_ASCII = str.maketrans({"✓": "+", "✗": "x", "→": "->", "…": "..."})
PIPED_WIDTH = 10_000  # a line that is not wrapped can be searched for
_MOST_FINDINGS = 5


def inert(text: str) -> str:
    """Escape control characters, so that names from models and passes cannot control a terminal."""
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cf", "Cs") else char
        for char in text
    )


def summary(report: Report, width: int = PIPED_WIDTH) -> Text:
    """Return the headline, the findings, the step counts, the warnings and the next commands."""
    style = _STYLES.get(report.verdict, "bold red")
    lines = [Text(f"{wording.MARKS[report.verdict]} {inert(wording.headline(report))}", style)]
    for finding in report.findings[:_MOST_FINDINGS]:
        if finding is not report.culprit:
            also = inert(wording.finding_headline(report, finding))
            lines += [Text(), Text(f"✗ also {also}", "bold red")]
        lines += table(wording.finding_rows(report, finding), width)
    if (hidden := len(report.findings) - _MOST_FINDINGS) > 0:
        lines += [Text(), Text(f"  and {hidden} more wrong steps, in the report")]
    if report.steps and report.verdict is not Verdict.CLEAN:  # whose headline has the count
        lines += [Text(), Text(f"  {wording.tally(report)}")]
    lines += table(wording.aside_rows(report), width)
    lines += table(_pointers(report), PIPED_WIDTH)
    return Text("\n").join(lines)


def step_list(report: Report) -> Text:
    """Return one line for each step that changed a module."""
    steps = [step for step in report.steps if step.status is not Status.UNCHANGED]
    names = [inert(step.pass_name) for step in steps]
    lines = []
    for step, name in zip(steps, names, strict=True):
        error = f"relative L2 {number(step.error)}" if step.error else ""
        did = step.instruction or ("" if step.changes is None else step.changes.summary)
        detail = "; ".join(part for part in (error, inert(step.reason or ""), inert(did)) if part)
        line = f"  {step.index:4}  {name:{max(map(len, names))}}  {step.status:8}  {detail}"
        lines.append(Text(line.rstrip(), "red" if step.status.is_wrong else ""))
    return Text("\n").join(lines)


def _pointers(report: Report) -> list[wording.Row]:
    if report.folder is None:
        return []
    folder = report.folder
    with suppress(ValueError, OSError):
        folder = folder.relative_to(Path.cwd())
    rows = [("report", str(folder / "report.html"))]
    commands = ["reduce"] * (report.culprit is not None) + ["show --steps"]
    commands += [f"show --ir {report.culprit.step}"] if report.culprit is not None else []
    if report.verdict is not Verdict.CLEAN and report.steps:
        lines = (f"relaywatch {command} {shlex.quote(str(folder))}" for command in commands)
        rows.append(("next", "\n".join(lines)))
    return rows


def table(rows: Sequence[wording.Row], width: int) -> Iterator[Text]:
    """Yield a blank line and then the rows, with labels aligned and values wrapped to `width`."""
    if rows:
        yield Text()
    labels = [inert(label) for label, _ in rows]
    column = max(map(len, labels), default=0) + 3
    for label, (_, value) in zip(labels, rows, strict=True):
        parts = [
            piece
            for line in value.split("\n")
            for piece in textwrap.wrap(inert(line), max(30, width - column - 2))
        ]
        for index, part in enumerate(parts):
            head = Text(f"  {'' if index else label:{column}}", _LABEL_STYLES.get(label, "dim"))
            yield Text.assemble(head, part)


def print_summary(report: Report, file: TextIO | None = None) -> None:
    """Print the summary, by default to standard error. It is wrapped only on a terminal."""
    write(summary(report, width_of(file)), file)


def width_of(file: TextIO | None) -> int:
    """Return the width at which to wrap what is printed to a file."""
    console = _console(file)
    return console.width if console.is_terminal else PIPED_WIDTH


def write(text: Text, file: TextIO | None = None) -> None:
    """Print text, by default to standard error, which leaves a script's own output alone."""
    console = _console(file)
    if not console.encoding.startswith("utf"):
        text = Text(text.plain.translate(_ASCII).encode("ascii", "backslashreplace").decode())
    console.print(text, soft_wrap=True)


def _console(file: TextIO | None) -> Console:
    return Console(file=file or sys.stderr, highlight=False, force_jupyter=False)

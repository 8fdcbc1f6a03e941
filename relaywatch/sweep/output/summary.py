"""What a sweep prints: its progress, and then its summary."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

from rich.console import Console
from rich.text import Text

from relaywatch.report.text import terminal
from relaywatch.report.text.progress import ProgressBar
from relaywatch.report.text.terminal import PIPED_WIDTH, inert, table
from relaywatch.sweep.output import wording
from relaywatch.sweep.output.matrix import STYLES, matrix
from relaywatch.sweep.results.bugs import bugs_of, unchecked_of
from relaywatch.sweep.results.folder import INDEX
from relaywatch.sweep.results.runs import BaselineChange, RunVerdict, Sweep, SweepRun

_PIPED_MATRIX_WIDTH = 120


def show_progress(ended: Iterable[SweepRun], total: int, sweep: Sweep) -> None:
    """Consume `ended`, showing a bar on a terminal, and otherwise a line for each run."""
    console, wrong = Console(file=sys.stderr), 0
    with ProgressBar() as bar:
        bar.expect(total)
        bar.advance(0, f"0 of {total} runs")
        for number, run in enumerate(ended, 1):
            wrong += run.verdict.is_wrong
            bar.advance(1, f"{number} of {total} runs, {wrong} wrong")
            if not console.is_terminal or console.is_dumb_terminal:
                culprit = f", {run.causes[0]}" if run.causes else ""
                line = f"[{number}/{total}] {wording.run_label(run, sweep)}: {run.verdict}{culprit}"
                terminal.write(Text(inert(line)))


def print_summary(sweep: Sweep, folder: Path, file: TextIO) -> None:
    """Print the headline, the matrix, each bug, and what to do next."""
    console = Console(file=file)
    width = console.width if console.is_terminal else PIPED_WIDTH
    style = STYLES[sweep.verdict].removeprefix("bold ")
    lines = [Text(), Text(wording.headline(sweep), f"bold {style}")]
    lines += matrix(sweep, width if console.is_terminal else _PIPED_MATRIX_WIDTH)
    tally = [f"{wording.MARKS[o]} {count} {o}" for o, count in wording.tally(sweep).items()]
    lines += [Text(), Text(f"  {'   '.join(tally)}", "dim")]
    lines += table([(str(change), text) for change, text in wording.changes(sweep)], width)
    bugs = bugs_of(sweep)
    for bug in bugs:
        title = f"✗ {inert(wording.bug_title(bug))}{' (known)' if bug.is_known else ''}"
        lines += [Text(), Text(title, "" if bug.is_known else "bold red")]
        report = str(folder / str(bug.example.link))
        rows = [("wrong", bug.where), ("in", wording.extent(bug.runs)), ("report", report)]
        lines += list(table(rows, PIPED_WIDTH))[1:]
    for runs in unchecked_of(sweep):
        if (first := runs[0]).verdict is not RunVerdict.PENDING:
            known = " (known)" if first.change is BaselineChange.KNOWN else ""
            title = (
                f"{wording.MARKS[first.verdict]} {first.verdict} in {wording.extent(runs)}{known}"
            )
            lines += [Text(), Text(inert(title), "yellow"), Text(f"  {inert(first.message)}")]
    lines += table([("warning", warning) for warning in sweep.warnings], width)
    pointers = [("index", str(folder / INDEX))]
    if RunVerdict.PENDING in wording.tally(sweep):
        pointers.append(("next", "run the same command again to resume"))
    elif bugs:
        example = (folder / str(bugs[0].example.link)).parent
        pointers.append(("next", f"relaywatch show {shlex.quote(str(example))}"))
    lines += table(pointers, PIPED_WIDTH)
    text = Text("\n").join(lines)
    if not console.encoding.startswith("utf"):
        text = Text(text.plain.replace("≥", ">=").replace("≤", "<="))
    terminal.write(text, file)

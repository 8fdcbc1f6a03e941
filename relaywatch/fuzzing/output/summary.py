"""What `relaywatch fuzz` prints: its progress, and then its summary."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from time import monotonic

from rich.console import Console
from rich.text import Text

from relaywatch.data.text import counted
from relaywatch.fuzzing.output import wording
from relaywatch.fuzzing.request import FuzzRequest
from relaywatch.fuzzing.results.totals import Bug, Totals
from relaywatch.report.text import terminal
from relaywatch.report.text.progress import ProgressBar
from relaywatch.report.text.terminal import PIPED_WIDTH, inert, table
from relaywatch.results import Verdict
from relaywatch.runfolder.folder import PAGE, SCRIPT
from relaywatch.sweep.results.folder import INDEX

_STYLES = {Verdict.CLEAN: "bold green", Verdict.INCONCLUSIVE: "bold yellow"}
_SECONDS_BETWEEN_LINES = 30
_MOST_BUGS, _MOST_OTHERS = 10, 3


class FuzzProgress(ProgressBar):
    """A bar on a terminal, and otherwise a line now and then. Each new bug gets a line."""

    def __init__(self, request: FuzzRequest, folder: Path, resumed: Totals, stale: int) -> None:
        super().__init__()
        console = Console(file=sys.stderr)
        self._writes_lines = not console.is_terminal or console.is_dumb_terminal
        self._shown_share, self._written_at = 0.0, monotonic()
        self.expect(1)
        self.advance(0, "starting the workers")
        what = "your passes" if request.subject.passes else "TVM's passes and schedules"
        lines = [f"Fuzzing {what}, into {folder}"]
        if resumed.checked:
            lines.append(f"Resuming after {_counts(resumed)}")
        if stale:
            lines.append(
                f"The code has changed, so its {counted(stale, 'bug')} will be tried again"
            )
        for line in lines:
            terminal.write(Text(inert(line), "dim"))

    def __enter__(self) -> FuzzProgress:
        super().__enter__()
        return self

    def show(self, totals: Totals, bugs: Sequence[Bug], share: float) -> None:
        """Show the totals so far, and the bugs that have just been found."""
        for bug in bugs:
            self.note_wait(f"found {wording.title(bug)}")
        self.advance(share - self._shown_share, _counts(totals))
        self._shown_share = share
        if self._writes_lines and monotonic() - self._written_at > _SECONDS_BETWEEN_LINES:
            self._written_at = monotonic()
            self.note_wait(f"{share:.0%} done: {_counts(totals)}")


def _counts(totals: Totals) -> str:
    return f"{counted(totals.checked, 'program')}, {counted(len(totals.bugs), 'bug')}"


def summary(totals: Totals, folder: Path, width: int = PIPED_WIDTH) -> Text:
    """Return the headline, each bug, what was covered, and where to look next."""
    lines = [Text(wording.headline(totals), _STYLES.get(totals.verdict, "bold red"))]
    bugs = [bug for bug in wording.ordered(totals) if not bug.is_known]
    for bug in bugs[:_MOST_BUGS]:
        note = wording.script_note(bug)
        rows = [("seed", f"{bug.seed}, the first of {counted(bug.programs, 'program')}")]
        file = folder / bug.run_folder / (PAGE if note else SCRIPT)
        rows.append(("report", f"{file} ({note})") if note else ("script", str(file)))
        lines += [Text(), Text(f"✗ {inert(wording.title(bug))}", "bold red")]
        lines += [Text(f"  {inert(wording.message(bug))}"), *list(table(rows, PIPED_WIDTH))[1:]]
    if len(bugs) > _MOST_BUGS:
        lines += [
            Text(),
            Text(f"  and {counted(len(bugs) - _MOST_BUGS, 'more bug')}, in the index"),
        ]
    rows = wording.coverage_rows(totals)
    if known := len(totals.bugs) - len(bugs):
        rows.append(("known", f"{counted(known, 'bug')} that the baseline has"))
    for label, groups in (("refused", totals.refusals), ("not checked", totals.unchecked)):
        for group in sorted(groups, key=lambda each: -each.programs)[:_MOST_OTHERS]:
            who = (
                f" by {group.cause.pass_name}"
                if group.cause.pass_name and label == "refused"
                else ""
            )
            rows.append((label, f"{group.programs:,}{who}: {wording.message(group)}"))
    lines += table(rows, width)
    if folder.exists():
        lines += table([("index", str(folder / INDEX))], PIPED_WIDTH)
    return Text("\n").join(lines)


def how_to_resume(folder: Path) -> Text:
    """Return the line that follows the summary of an interrupted run."""
    return Text(inert(f"  To go on, run the same command with --out {shlex.quote(str(folder))}"))

"""From what a check left behind to the outcome of its run."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from relaywatch.errors import UsageError
from relaywatch.report.text import wording
from relaywatch.runfolder.folder import PAGE
from relaywatch.runfolder.reader import open_run
from relaywatch.sweep.results.folder import LOG
from relaywatch.sweep.results.runs import Cause, Outcome, Run
from relaywatch.sweep.run.task import Ending

_FIXED_BATCH = re.compile(r"Bad --batch \d+: (the batch size is fixed in the file\..*) Export it")


def concluded(run: Run, ending: Ending, folder: Path, place: str) -> Run:
    """`place` is where `folder` lies in the sweep's folder."""
    run = replace(run, seconds=round(ending.seconds, 2), link=f"{place}/{LOG}")
    with suppress(UsageError):
        # A process that dies after its last pass leaves a clean report, and another exit code.
        if (report := open_run(folder)).exit_code == ending.code:
            causes = [Cause(finding.pass_name, finding.op) for finding in report.findings]
            return replace(
                run,
                verdict=Outcome(report.verdict.value),
                message=wording.sentence(report),
                causes=tuple(dict.fromkeys(causes)),
                link=f"{place}/{PAGE}" if (folder / PAGE).exists() else run.link,
            )
    lines = [line for line in ending.log.splitlines() if line.strip()] or ["nothing"]
    errors = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
    if not errors or ending.code not in (None, 2):
        errors = [f"The check ended with status {ending.code}, after printing: {lines[-1][:300]}"]
    if fixed := _FIXED_BATCH.match(errors[-1]):
        return replace(run, verdict=Outcome.INAPPLICABLE, message=f"No --batch fits: {fixed[1]}")
    return unreadable(run, errors[-1])


def unreadable(run: Run, why: str) -> Run:
    here = re.escape(f"{Path.cwd()}/")
    return replace(run, verdict=Outcome.ERROR, message=re.sub(rf"(?<![\w/.]){here}", "", why))

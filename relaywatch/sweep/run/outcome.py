"""Decides a run's verdict from its check's report, exit code and error."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from relaywatch.errors import UsageError
from relaywatch.report.text import wording
from relaywatch.report.text.terminal import inert
from relaywatch.runfolder.folder import PAGE
from relaywatch.runfolder.reader import open_run
from relaywatch.sweep.results.folder import LOG
from relaywatch.sweep.results.runs import Cause, RunVerdict, SweepRun
from relaywatch.sweep.run.check_error import ErrorCode
from relaywatch.sweep.run.task import CheckResult


def with_result(run: SweepRun, result: CheckResult, folder: Path, place: str) -> SweepRun:
    """Return `run` with its verdict. `place` is the path of `folder` within the sweep's folder."""
    run = replace(run, seconds=round(result.seconds, 2), link=f"{place}/{LOG}")
    with suppress(UsageError):
        # A process that dies after its last pass leaves a clean report, and another exit code.
        if (report := open_run(folder)).exit_code == result.code:
            causes = [Cause(finding.pass_name, finding.op) for finding in report.findings]
            return replace(
                run,
                verdict=RunVerdict(report.verdict.value),
                message=wording.sentence(report),
                causes=tuple(dict.fromkeys(causes)),
                link=f"{place}/{PAGE}" if (folder / PAGE).exists() else run.link,
            )
    if result.error is None or result.code not in (None, RunVerdict.ERROR.exit_code):
        lines = [line for line in result.log.splitlines() if line.strip()] or ["nothing"]
        why = f"The check ended with status {result.code}, after printing: {lines[-1][:300]}"
        return with_error(run, why)
    first_line = inert(next(iter(result.error.message.splitlines()), ""))
    if result.error.code is ErrorCode.FIXED_BATCH:
        message = f"No --batch fits: {first_line}"
        return replace(run, verdict=RunVerdict.INAPPLICABLE, message=message)
    return with_error(run, first_line)


def with_error(run: SweepRun, why: str) -> SweepRun:
    """Return `run` as an error, with the paths in `why` made relative to the working directory."""
    here = re.escape(f"{Path.cwd()}/")
    return replace(run, verdict=RunVerdict.ERROR, message=re.sub(rf"(?<![\w/.]){here}", "", why))

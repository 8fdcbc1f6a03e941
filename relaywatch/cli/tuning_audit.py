"""`relaywatch tuning` without `--against`: audits a log and prints the result. It imports TVM."""

from __future__ import annotations

import json
import sys
from functools import partial
from pathlib import Path

from relaywatch.cluster import run_tasks
from relaywatch.report.text import terminal
from relaywatch.report.text.audit import summary
from relaywatch.report.text.progress import ProgressBar
from relaywatch.results.json import result_to_json
from relaywatch.tuning.audit import BatchRunner, audit_log, check_batch, lost_batch
from relaywatch.tuning.logs import Log
from relaywatch.tuning.options import TuningOptions


def run_audit(
    log: Log,
    settings: TuningOptions,
    *,
    model: str | None,
    everything: bool,
    clean: Path | None,
    scheduler: str | None,
    jobs: int | None,
    as_json: bool,
) -> int:
    """Audit the log, print the result, and return the exit code."""
    with ProgressBar() as progress:
        found = audit_log(
            log,
            settings,
            progress,
            everything=everything,
            model=model,
            clean=clean,
            run_batches=_batch_runner(scheduler, jobs),
        )
    terminal.write(summary(found), sys.stderr if as_json else sys.stdout)
    if as_json:
        print(json.dumps(result_to_json(found, verdict=found.verdict), indent=1))
    return found.exit_code


def _batch_runner(scheduler: str | None, jobs: int | None) -> BatchRunner | None:
    if scheduler is None and jobs in (None, 1):
        return None
    return partial(run_tasks, check_batch, scheduler=scheduler, jobs=jobs, if_lost=lost_batch)

"""Chooses the records of a log to check, and gathers their results into an `Audit`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path

from relaywatch.check import Progress
from relaywatch.data.tuning import Record, target_name
from relaywatch.results.audits import Audit, RecordCheck, RecordStatus
from relaywatch.tuning.audit.checking import RecordBatch, check_records
from relaywatch.tuning.child import TuningChild
from relaywatch.tuning.logs import Log, best_of, by_workload_and_target, write_clean
from relaywatch.tuning.model_workloads import model_sources
from relaywatch.tuning.options import TuningOptions

# Checks batches elsewhere, and gives each back with its results, in any order.
BatchRunner = Callable[[Iterable[RecordBatch]], Iterable[tuple[RecordBatch, list[RecordCheck]]]]
_BATCH_SIZES = range(4, 33)
_BATCHES_WANTED = 16
_RULING = ("status", "reason", "instruction", "pass_name", "figures")
_NOT_BY_POSITION = (
    "If this is a graph-tuner log, do not use the clean copy: its records go by position, and "
    "have moved. Run the graph tuner again on a clean copy of the log that it was given."
)


def audit_log(
    log: Log,
    settings: TuningOptions,
    progress: Progress,
    *,
    everything: bool = False,
    model: str | None = None,
    clean: Path | None = None,
    run_batches: BatchRunner | None = None,
) -> Audit:
    """Check each workload's best record, or `everything`, against its unscheduled kernel.

    `model` is a module as text. With `clean`, a copy of the log without the wrong records is
    written there. Without `run_batches`, the records are checked here, one at a time.
    """
    best_or_failed = best_of(log.records())
    best = [record for record in best_or_failed if record.seconds is not None]
    count = log.total - log.failed if everything else len(best)
    progress.expect(count)
    with closing(TuningChild(settings.templates)) as child:
        sources = model_sources(child, model, best, settings.target)
        auditor = _Auditor(settings, child, progress, sources, run_batches)
        auditor.check(_measured(log) if everything else best, count)
        if clean is not None and not everything:
            auditor.check_successors(log, best)
    places = {(record.line, record.fingerprint) for record in best}
    results = [replace(found, is_best=place in places) for place, found in auditor.results()]
    warnings = [] if best else ["Every measurement in the log failed, so TVM would use none."]
    removed = 0
    if clean is not None:
        removed = write_clean(log, clean, auditor.wrong)
        if removed and not log.failed and all("conv2d_NCHWc" in r.workload.op for r in best):
            warnings.append(_NOT_BY_POSITION)
    return Audit(
        log=log.name,
        tuners=tuple(sorted(map(str, log.tuners))),
        total_records=log.total,
        failed_measurements=log.failed,
        workloads=len({record.workload for record in best_or_failed}),
        records=tuple(results),
        bad_lines=log.bad_lines,
        warnings=(*log.warnings, *warnings),
        clean_log=None if clean is None else str(clean),
        removed_records=removed,
        unreadable_lines=log.unreadable,
    )


def _measured(log: Log) -> Iterator[Record]:
    """Yield the records whose measurement succeeded. TVM never applies the others."""
    return (record for record in log.records() if record.seconds is not None)


class _Auditor:
    def __init__(
        self,
        settings: TuningOptions,
        child: TuningChild,
        progress: Progress,
        sources: dict[str, str],
        run_batches: BatchRunner | None,
    ) -> None:
        self._settings, self._child, self._progress = settings, child, progress
        self._sources, self._run_batches = sources, run_batches
        self._checks: dict[str, RecordCheck | None] = {}  # by fingerprint; None while under way
        self._asked: list[tuple[str, RecordCheck]] = []
        self.wrong: set[str] = set()

    def check(self, records: Iterable[Record], count: int) -> None:
        new = filter(self._is_new, records)
        if self._run_batches is None:
            runs = (group for _, group in groupby(new, by_workload_and_target))
            for batch in (b for run in runs for b in self._batches(run, _BATCH_SIZES[-1])):
                self._keep(batch, check_records(batch.records, self._settings, self._child))
            return
        size = min(max(count // _BATCHES_WANTED, _BATCH_SIZES[0]), _BATCH_SIZES[-1])
        for batch, found in self._run_batches(self._batches(new, size)):
            self._keep(batch, found)

    def check_successors(self, log: Log, best: Sequence[Record]) -> None:
        """Check the next best record in place of each wrong one, since TVM would then apply it."""
        while any(record.fingerprint in self.wrong for record in best):
            unsettled = {by_workload_and_target(r) for r in best if r.fingerprint in self.wrong}
            candidates = (r for r in _measured(log) if by_workload_and_target(r) in unsettled)
            best = best_of(record for record in candidates if record.fingerprint not in self.wrong)
            self.check(best, len(best))

    def results(self) -> Iterator[tuple[tuple[int, str], RecordCheck]]:
        for fingerprint, label in sorted(self._asked, key=lambda pair: pair[1].line):
            found = self._checks[fingerprint]
            assert found is not None
            ruling = {name: vars(found)[name] for name in _RULING}
            yield (label.line, fingerprint), replace(label, **ruling)

    def _is_new(self, record: Record) -> bool:
        """Note a record, and say if it needs a check. A schedule logged twice is checked once."""
        fingerprint = record.fingerprint
        label = RecordCheck(
            RecordStatus.UNCHECKED,
            file=str(record.file),
            line=record.line or 0,
            workload=str(record.workload),
            target=target_name(record.target),
            recorded_seconds=record.seconds,
        )
        self._asked.append((fingerprint, label))
        if fingerprint in self._checks:
            self._progress.advance(1, label.workload)
            return False
        self._checks[fingerprint] = None
        return True

    def _batches(self, records: Iterator[Record], size: int) -> Iterator[RecordBatch]:
        while chunk := [_with_source(record, self._sources) for record in islice(records, size)]:
            yield RecordBatch(tuple(chunk), self._settings)

    def _keep(self, batch: RecordBatch, results: Iterable[RecordCheck]) -> None:
        for record, result in zip(batch.records, results, strict=True):
            self._checks[record.fingerprint] = result
            if result.status is RecordStatus.WRONG:
                self.wrong.add(record.fingerprint)
            self._progress.advance(1, str(record.workload))


def _with_source(record: Record, sources: dict[str, str]) -> Record:
    source = sources.get(record.workload.key)
    return record._replace(workload=replace(record.workload, source=source)) if source else record

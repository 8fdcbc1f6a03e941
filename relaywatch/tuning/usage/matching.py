"""Matches the queries that a compile made of a tuning log with the records that answered them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from relaywatch.data.tuning import Operand, Record, Workload
from relaywatch.intercept.tuning import ObservedLog, Query
from relaywatch.ir.compat.devices import target_text
from relaywatch.ir.tuners import adapter
from relaywatch.results.tuning import Tuner
from relaywatch.tuning.logs import Log, best_of, rank
from relaywatch.tuning.usage import sources


@dataclass(frozen=True)
class KernelMatch:
    """One kernel's query, and its record. A tuned kernel has none if its database is unreadable."""

    query: Query
    workload: Workload
    record: Record | None

    @property
    def is_tuned(self) -> bool:
        """Whether TVM found a schedule for the kernel."""
        return self.query.answer is not None

    @property
    def target(self) -> str:
        """The target that the kernel was compiled for, as text, or "" if it is not known."""
        return "" if self.query.target is None else target_text(self.query.target).text


@dataclass(frozen=True)
class LogMatches:
    """An observed log, the files behind it, and the match of each of its queries.

    `records` has the best for each workload, and is None if the log cannot be read.
    """

    observed: ObservedLog
    logs: Sequence[Log]
    records: Sequence[Record] | None
    matches: Sequence[KernelMatch]


def match(observed: ObservedLog, given: Log | None) -> LogMatches:
    """Find the record behind each query. `given` is the log that RelayWatch itself applied."""
    if observed.tuner is Tuner.META_SCHEDULE:
        return _match_database(observed, given)
    tuner, in_order = adapter(observed.tuner), observed.tuner is Tuner.GRAPH_TUNER
    held = [pair for context in observed.holders for pair in tuner.held_records(context)]
    logs = [given] if given else sources.opened(observed, observed.paths)
    if not logs and not observed.paths:
        logs = sources.logs_holding(observed, [record for record, _ in held], in_order=in_order)
    logged = [record for log in logs for record in log.records()] if in_order else _best(logs)
    if given is not None:
        logged = [record._replace(is_old=False) for record in logged]
    usable = [record for record in logged if not record.is_old]
    if in_order and len(usable) == len(held):
        located = usable
    else:
        located = [_located(record, usable) for record, _ in held]
    matches = []
    for query in _with_lost_positions(observed):
        found = (r for r, (_, item) in zip(located, held, strict=True) if item is query.answer)
        record = next(found, None) if query.position is None else located[query.position]
        matches.append(KernelMatch(query, tuner.workload_of(query.workload), record))
    asked = [item.workload for item in matches]
    unplaced = [_with_shapes(record, asked) for record in located if record.file is None]
    return LogMatches(observed, logs, [*logged, *unplaced], matches)


def _best(logs: Sequence[Log]) -> list[Record]:
    records = (record for log in logs for record in log.records())
    return best_of(records, lambda record: (record.workload.key, record.target, record.is_old))


def _located(held: Record, logged: Sequence[Record]) -> Record:
    return next((record for record in logged if sources.is_same_record(held, record)), held)


def _with_lost_positions(observed: ObservedLog) -> list[Query]:
    """Return the queries, and one for each graph-tuner record that reached no kernel.

    That happens if the build broke, or if the record of an identical convolution replaced it.
    """
    reached = {(query.module, query.position) for query in observed.queries}
    lost = [query for query in observed.positions if (query.module, query.position) not in reached]
    named = [replace(q, kernel=f"convolution {(q.position or 0) + 1}") for q in lost]
    return [*observed.queries, *named]


def _with_shapes(record: Record, asked: Sequence[Workload]) -> Record:
    """Recover the shapes of an auto_scheduler record, which TVM holds as one flat list of sizes.

    A query with the same number of sizes shows where to split the list.
    """
    if record.tuner is not Tuner.AUTO_SCHEDULER:
        return record
    name, *sizes = json.loads(record.workload.key)
    for other in asked:
        ranks = [len(operand.shape) for operand in other.operands]
        if name.startswith(other.op) and sum(ranks) == len(sizes):
            remaining = iter(sizes)
            operands = tuple(Operand(tuple(islice(remaining, count)), "") for count in ranks)
            return record._replace(workload=Workload(record.workload.key, other.op, operands))
    return record


def _match_database(observed: ObservedLog, given: Log | None) -> LogMatches:
    tuner = adapter(Tuner.META_SCHEDULE)
    asked = [
        KernelMatch(query, tuner.workload_of(query.workload), None) for query in observed.queries
    ]
    members = [member for holder in observed.holders for member in tuner.members_of(holder)]
    held: list[Record] = []
    if given is not None:
        logs = [given]
    elif members:
        logs = [Log(*files) for member in members if (files := tuner.files_of(member))]
        logs = [log for log in logs if log.path.is_file()]
        if len(logs) < len(members):
            held = [record for member in members for record in tuner.held_records(member)]
    else:
        logs = sources.opened(observed, observed.paths) or _only_fitting_database(observed, asked)
    records = [*_best(logs), *best_of(held)]

    def record_for(item: KernelMatch) -> Record | None:
        wanted = [item.workload]
        if all(record.workload != item.workload for record in records):
            wanted = [tuner.matched_workload(m, item.workload, item.query.target) for m in members]
        return min((r for r in records if r.workload in wanted), key=rank, default=None)

    matches = [replace(item, record=record_for(item)) if item.is_tuned else item for item in asked]
    is_known = bool(logs) or any(map(tuner.is_readable, members))
    return LogMatches(observed, logs, records if is_known else None, matches)


def _only_fitting_database(observed: ObservedLog, asked: Sequence[KernelMatch]) -> list[Log]:
    """Find the database of a pass that was made before the block, whose path was not seen.

    It is the only one that the calling code mentions and that explains which kernels were tuned.
    """
    fitting = []
    for log in sources.mentioned_databases(observed):
        tuned = {record.workload for record in log.records() if record.seconds is not None}
        if all((item.workload in tuned) == item.is_tuned for item in asked):
            fitting.append(log)
    return fitting if len(fitting) == 1 else []

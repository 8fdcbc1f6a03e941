"""Writes the terminal summary of `relaywatch tuning LOG`, which checks a log's records."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from rich.text import Text

from relaywatch.data.text import counted
from relaywatch.report.text import terminal, wording
from relaywatch.results import StepKind
from relaywatch.results.audits import Audit, BadLine, RecordCheck, RecordStatus

_MOST_RECORDS, _MOST_LINES = 10, 8
_STYLES = {"clean": "bold green", "inconclusive": "bold yellow", "drift": "bold red"}
_MARKS = {"clean": "✓", "inconclusive": "?", "drift": "✗"}


def headline(audit: Audit) -> str:
    """Return the verdict, and how many records it concerns."""
    wrong, unchecked = (
        len(audit.those(status)) for status in (RecordStatus.WRONG, RecordStatus.UNCHECKED)
    )
    records = counted(len(audit.records), "record")
    if wrong:
        return f"drift: {wrong:,} of {records} {'gives' if wrong == 1 else 'give'} a wrong result"
    gaps = [f"{unchecked:,} of {records} could not be checked"] if unchecked else []
    if audit.unreadable_lines:
        gaps.append(f"{counted(audit.unreadable_lines, 'line')} could not be read")
    if gaps:
        return f"inconclusive: {', and '.join(gaps)}"
    return f"clean: {records} checked, all right" if audit.records else "inconclusive: nothing ran"


def summary(audit: Audit) -> Text:
    """Return the whole summary: the wrong records, the counts, and the next command to run."""
    lines = [Text(f"{_MARKS[audit.verdict]} {headline(audit)}", _STYLES[audit.verdict])]
    wrong = sorted(audit.those(RecordStatus.WRONG), key=lambda record: not record.is_best)
    for record in wrong[:_MOST_RECORDS]:
        lines += table(_wrong_rows(record))
    if rest := wrong[_MOST_RECORDS:]:
        lines += table([("also wrong", _places(rest))])
    right = len(audit.those(RecordStatus.RIGHT))
    tally = f"{right:,} right, {len(wrong):,} wrong, {audit.unchecked:,} unchecked"
    size = f"{counted(audit.total_records, 'record')} for {counted(audit.workloads, 'workload')}"
    failed = audit.failed_measurements
    size += f", of which {failed:,} failed when measured" if failed else ""
    lines += [Text(), Text(terminal.inert(f"  {audit.log} ({', '.join(audit.tuners)}): {size}"))]
    is_all = len(audit.records) == audit.total_records - failed
    lines.append(Text(f"  {'every record' if is_all else 'the best of each workload'}: {tally}"))
    lines += table([*_qualifications(audit), *aside_rows(audit.bad_lines, audit.warnings)])
    if audit.clean_log is not None:
        left_out = counted(audit.removed_records, "wrong record")
        lines += table([("wrote", f"{audit.clean_log}, without {left_out}")])
    elif wrong:
        lines += table([("next", f"relaywatch tuning {shlex.quote(audit.log)} --write-clean OUT")])
    return Text("\n").join(lines)


def _wrong_rows(record: RecordCheck) -> list[wording.Row]:
    role = ", the best of its workload" if record.is_best else ""
    rows = [("record", f"{record.file}:{record.line}{role}"), ("workload", record.workload)]
    if record.instruction:
        rows.append(("instruction", record.instruction))
    elif record.pass_name != StepKind.SCHEDULE:  # a step that is no pass is named for its kind
        rows.append(("wrong from", f"{record.pass_name}, as TVM builds this schedule"))
    if record.reason:
        rows.append(("what happened", record.reason))
    if record.figures:
        rows.append(("result", wording.describe_figures(record.figures)))
    return rows


def _qualifications(audit: Audit) -> list[wording.Row]:
    groups: dict[tuple[str, str], list[RecordCheck]] = {}
    for record in audit.records:
        if record.status is not RecordStatus.WRONG and record.reason:
            label = "unchecked" if record.status is RecordStatus.UNCHECKED else "note"
            groups.setdefault((label, record.reason), []).append(record)
    rows = [
        (label, f"{_places(each)}: {why}") for (label, why), each in sorted(groups.items())[::-1]
    ]
    return _shortened(rows, _MOST_RECORDS)


def _places(records: Sequence[RecordCheck]) -> str:
    numbers = ", ".join(str(record.line) for record in records[:_MOST_LINES])
    more = f" and {len(records) - _MOST_LINES:,} more" if records[_MOST_LINES:] else ""
    return f"{'line' if len(records) == 1 else 'lines'} {numbers}{more}"


def aside_rows(bad_lines: Sequence[BadLine], warnings: Sequence[str]) -> list[wording.Row]:
    """Return rows for a log's unreadable lines, and for the warnings."""
    skipped = _shortened([("skipped", str(line)) for line in bad_lines], _MOST_LINES)
    return skipped + [("warning", warning) for warning in warnings]


def _shortened(rows: list[wording.Row], most: int) -> list[wording.Row]:
    return rows[:most] + (
        [("", f"and {len(rows) - most:,} more, in --json")] if rows[most:] else []
    )


def table(rows: Sequence[wording.Row]) -> list[Text]:
    """Return rows as aligned lines that are not wrapped."""
    return list(terminal.table(rows, terminal.PIPED_WIDTH))

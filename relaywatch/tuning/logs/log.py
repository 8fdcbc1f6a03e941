"""A tuning log on disk. It is streamed each time that it is read, and never written."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from relaywatch.data.tuning import RECORDS_FILE, WORKLOADS_FILE, Record
from relaywatch.errors import UsageError
from relaywatch.ir.compat import require_tvm
from relaywatch.ir.compat.features import has_autotvm, supports_meta_schedule
from relaywatch.results.audits import BadLine
from relaywatch.results.tuning import Tuner
from relaywatch.tuning.logs.database import Database, UnknownWorkload
from relaywatch.tuning.logs.formats import MALFORMED, parse_record
from relaywatch.tuning.logs.lines import CUT_OFF, Line, read_lines

_MOST_BAD_LINES = 1000
_KINDS = "Give an AutoTVM or auto_scheduler log, or the folder of a MetaSchedule database."


@dataclass(frozen=True)
class _Counts:
    """What one complete reading of a log found."""

    total: int
    failed: int
    old: int
    unreadable: int
    tuners: frozenset[Tuner]


class Log:
    """An AutoTVM or auto_scheduler log, or a MetaSchedule database.

    Its counts are those of the last complete reading. Asking for one reads it if there was none.
    """

    def __init__(self, path: Path, workloads: Path | None = None) -> None:
        self.path, self.workloads_path = path, workloads
        self._database: Database | None = None
        self._last_counts: _Counts | None = None
        self._bad_lines: dict[BadLine, None] = {}

    @staticmethod
    def open(given: Path) -> Log:
        """Open a log file, a database's folder, or either file of a database."""
        path = given.expanduser()
        try:
            path.stat()
        except FileNotFoundError:
            raise UsageError(f"{given} does not exist. {_guess(path) or _KINDS}") from None
        except OSError as error:
            raise UsageError(f"Cannot read {given}: {error.strerror}.") from error
        if path.is_dir():
            return _database(path / RECORDS_FILE, path / WORKLOADS_FILE)
        if not path.is_file():
            raise UsageError(f"{given} is not a plain file. Save the log to one first.")
        first = next((line.value for line in read_lines(path) if line.value), None)
        if not isinstance(first, list) or len(first) != 2:
            return Log(path)
        if isinstance(first[0], str):
            return _database(_sibling(path, "workload", "tuning_record", RECORDS_FILE), path)
        return _database(path, _sibling(path, "tuning_record", "workload", WORKLOADS_FILE))

    @property
    def name(self) -> str:
        """Its path as it is shown to users, which for a usual database is the folder."""
        is_usual = self.workloads_path is not None and self.path.name == RECORDS_FILE
        return str(self.path.parent if is_usual and self.path.parent.name else self.path)

    @property
    def total(self) -> int:
        """The number of records."""
        return self._counts().total

    @property
    def failed(self) -> int:
        """The number of records whose measurement failed."""
        return self._counts().failed

    @property
    def unreadable(self) -> int:
        """The number of lines that cannot be read, in either file of a database."""
        own = self._counts().unreadable
        return own + sum(line.file != str(self.path) for line in self._bad_lines)

    @property
    def tuners(self) -> frozenset[Tuner]:
        """The tuners that wrote its records."""
        return self._counts().tuners

    @property
    def bad_lines(self) -> tuple[BadLine, ...]:
        """The lines that could not be read or applied, up to a limit."""
        self._counts()  # reading is what finds them
        return tuple(self._bad_lines)

    @property
    def warnings(self) -> list[str]:
        """Sentences about records that TVM would skip or misapply, or that cannot be read."""
        counts, found = self._counts(), []
        if counts.old:
            found.append(
                f"{self.name} has AutoTVM records of format 0.1 ({counts.old:,} of "
                f"{counts.total:,}). RelayWatch reads those, but TVM skips them."
            )
        if self._database is not None and self._database.is_misnumbered:
            found.append(
                f"{self.name} is several databases joined, and TVM would give some records to the "
                "wrong workload. `relaywatch tuning --write-clean` numbers them anew."
            )
        if counts.unreadable > _MOST_BAD_LINES:
            found.append(f"{counts.unreadable:,} lines cannot be read. Only the first are listed.")
        return found

    def entries(self) -> Iterator[Record | Line]:
        """Read the log, and yield its records and comments in order."""
        parse, file = self._parser(), str(self.path)
        total = failed = old = unreadable = 0
        tuners: set[Tuner] = set()
        for line in read_lines(self.path):
            if line.value is None and line.is_comment:
                yield line
                continue
            try:
                record = parse(file, line)
            except (UnknownWorkload, *MALFORMED) as error:
                unreadable += 1
                self.add_bad_line(BadLine(file, line.number, _problem(line, error)))
                continue
            total += 1
            failed += record.seconds is None
            old += record.is_old
            tuners.add(record.tuner)
            yield record
        self._last_counts = _Counts(total, failed, old, unreadable, frozenset(tuners))

    def records(self) -> Iterator[Record]:
        """Read the log, and yield its records in order."""
        return (entry for entry in self.entries() if isinstance(entry, Record))

    def require_usable(self) -> Tuner:
        """Return its first record's tuner. Raises `UsageError` without one that this TVM has."""
        first = next(self.records(), None)
        if first is None:
            why = "".join(f" ({line})" for line in self.bad_lines[:1])
            raise UsageError(f"{self.name} holds no tuning record{why}. {_KINDS}")
        version = require_tvm().__version__
        if first.tuner is not Tuner.META_SCHEDULE and not has_autotvm():
            raise UsageError(
                f"{self.name} is an {first.tuner} log, and TVM {version} has no {first.tuner}. "
                "Run this beside the TVM that wrote it (0.19 or earlier)."
            )
        return first.tuner

    def add_bad_line(self, line: BadLine) -> None:
        """Note a line that cannot be read or applied."""
        if len(self._bad_lines) < _MOST_BAD_LINES:
            self._bad_lines[line] = None

    def _counts(self) -> _Counts:
        if self._last_counts is None:
            for _ in self.entries():
                pass
        assert self._last_counts is not None
        return self._last_counts

    def _parser(self) -> Callable[[str, Line], Record]:
        if self.workloads_path is None:
            return parse_record
        if self._database is None:
            version = require_tvm().__version__
            if not supports_meta_schedule():
                raise UsageError(
                    f"{self.name} is a MetaSchedule database. Those need TVM 0.26 or later, and "
                    f"this is {version}."
                )
            self._database = Database(self.workloads_path, self.add_bad_line)
        self._database.rewind()
        return self._database.parse_record


def by_workload_and_target(record: Record) -> Hashable:
    """Return the key by which TVM groups records when it picks the best."""
    return record.workload.key, record.target


def best_of(
    records: Iterable[Record], group: Callable[[Record], Hashable] = by_workload_and_target
) -> list[Record]:
    """Return the first of the fastest records in each group, as TVM chooses.

    A record whose measurement failed is chosen only if all in its group failed.
    """
    best: dict[Hashable, Record] = {}
    for record in records:
        key = group(record)
        if key not in best or rank(record) < rank(best[key]):
            best[key] = record
    return list(best.values())


def rank(record: Record) -> float:
    """Return a sort key that puts the fastest record first, and failed ones last."""
    return math.inf if record.seconds is None else record.seconds


def _problem(line: Line, error: Exception) -> str:
    if isinstance(error, UnknownWorkload):
        return str(error)
    return CUT_OFF if line.value is None else "it is JSON, but not a tuning record"


def _database(records: Path, workloads: Path) -> Log:
    for file in (records, workloads):
        if not file.is_file():
            raise UsageError(
                f"{file.parent} has no {file.name}, so it is not a whole MetaSchedule database. "
                + _KINDS
            )
    return Log(records, workloads)


def _sibling(path: Path, own: str, other: str, usual: str) -> Path:
    names = [path.name.replace(own, other), path.name.replace(own[-6:], other[-8:]), usual]
    found = (path.with_name(name) for name in names if name != path.name)
    return next((file for file in found if file.is_file()), path.with_name(usual))


def _guess(path: Path) -> str:
    names = [entry.name for entry in path.parent.glob("*")]
    near = get_close_matches(path.name, names, 1, 0.8)
    return "".join(f"Did you mean {path.with_name(name)}?" for name in near)

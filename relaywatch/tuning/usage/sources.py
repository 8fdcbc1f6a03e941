"""Finds the files that a compile's tuning records came from."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from relaywatch.data.tuning import RECORDS_FILE, Record
from relaywatch.errors import UsageError
from relaywatch.intercept.tuning import ObservedLog
from relaywatch.tuning.logs import Log, best_of
from relaywatch.tuning.usage.nearest import other_target

_SUFFIXES = (".log", ".json", ".jsonl", ".txt")
_MOST_FOLDERS, _MOST_NEIGHBOURS = 8, 200
_RECORD_STARTS, _HEAD_BYTES = (b'{"input"', b'{"i"'), 1 << 16


def opened(observed: ObservedLog, paths: Iterable[str | Path]) -> list[Log]:
    """Open those of `paths` that are logs, relative to the folder in which the compile ran."""
    logs = []
    for path in paths:
        with suppress(UsageError):
            is_here = observed.folder == Path.cwd()
            logs.append(Log.open(Path(path) if is_here else observed.folder / path))
    return logs


def mentioned_databases(observed: ObservedLog) -> list[Log]:
    """Open the MetaSchedule databases whose folders the calling code mentions."""
    folders = [path for path in _mentioned(observed) if _is_file(path / RECORDS_FILE)]
    return opened(observed, _distinct(folders))


def logs_holding(observed: ObservedLog, held: Sequence[Record], *, in_order: bool) -> list[Log]:
    """Find the logs from which TVM loaded the `held` records.

    The candidates are the files that the calling code mentions, and those in the folders that it
    mentions or runs in.
    """
    named = list(_mentioned(observed))
    files = _distinct(filter(_looks_like_a_log, [*named, *(_neighbours(named) if held else ())]))
    scored = []
    for log in opened(observed, files):
        with suppress(UsageError):
            found = _in_order(log, held) if in_order else _among(log, held)
            if found is not None and (found or not held):
                scored.append((log, found))
    chosen, covered = [], set[int]()
    for log, found in sorted(scored, key=lambda pair: -len(pair[1])):
        if found - covered or (not held and len(scored) == 1):
            chosen.append(log)
            covered |= found
    return chosen


def is_same_record(held: Record, logged: Record) -> bool:
    """Whether a record that TVM holds is one in a file. auto_scheduler writes only 6 digits."""
    return (
        held.workload == logged.workload
        and held.schedule == logged.schedule
        and other_target(held.target, logged.target) is None
        and math.isclose(held.seconds or 0, logged.seconds or 0, rel_tol=1e-4)
    )


def _in_order(log: Log, held: Sequence[Record]) -> set[int] | None:
    logged = list(islice((record for record in log.records() if not record.is_old), len(held) + 1))
    is_same = len(logged) == len(held) and all(map(is_same_record, held, logged))
    return set(range(len(held))) if is_same else None


def _among(log: Log, held: Sequence[Record]) -> set[int] | None:
    """Return which of `held` the log has, or None if it has a workload that TVM did not load."""
    known = {record.workload for record in held}

    def usable() -> Iterator[Record]:
        for record in log.records():
            if record.seconds is not None and not record.is_old:
                if record.workload not in known:
                    raise LookupError
                yield record

    try:
        best = best_of(usable())
    except LookupError:
        return None
    return {at for at, record in enumerate(held) if any(is_same_record(record, b) for b in best)}


def _mentioned(observed: ObservedLog) -> Iterator[Path]:
    """Yield the mentioned paths, and each mentioned folder joined with each relative one."""
    paths = [Path(text) for text in observed.mentioned]
    yield from paths
    for folder in islice(filter(_is_folder, paths), _MOST_FOLDERS):
        yield from (folder / path for path in paths if not path.is_absolute())


def _neighbours(named: Sequence[Path]) -> Iterator[Path]:
    for folder in islice(filter(_is_folder, _distinct([Path(), *named])), _MOST_FOLDERS):
        with suppress(OSError):
            files = (path for path in folder.iterdir() if path.suffix in _SUFFIXES)
            yield from sorted(islice(files, _MOST_NEIGHBOURS))


def _distinct(paths: Iterable[Path]) -> list[Path]:
    found: dict[Path, Path] = {}
    for path in paths:
        found.setdefault(path.absolute(), path)
    return list(found.values())


def _is_folder(path: Path) -> bool:
    with suppress(OSError):
        return path.is_dir()
    return False


def _is_file(path: Path) -> bool:
    with suppress(OSError):
        return path.is_file() and path.stat().st_size > 0
    return False


def _looks_like_a_log(path: Path) -> bool:
    with suppress(OSError):
        if _is_file(path):
            with path.open("rb") as file:
                lines = file.read(_HEAD_BYTES).splitlines()
            return any(line.startswith(_RECORD_STARTS) for line in lines)
    return False

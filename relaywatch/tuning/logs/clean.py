"""Writes a copy of a log without its wrong records, in a form that TVM's own readers accept."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from relaywatch.data.tuning import RECORDS_FILE, WORKLOADS_FILE, Record
from relaywatch.errors import UsageError
from relaywatch.tuning.logs.log import Log


def require_new(out: Path) -> None:
    """Raise `UsageError` unless `out` is new or an empty folder.

    So nothing is overwritten, even through a link to the original.
    """
    if os.path.lexists(out) and not (out.is_dir() and not any(out.iterdir())):
        raise UsageError(f"--write-clean {out} already exists. Name a new path.")
    if not out.parent.is_dir():
        raise UsageError(f"--write-clean: there is no folder {out.parent}. Make it first.")


def write_clean(log: Log, out: Path, wrong: Collection[str]) -> int:
    """Copy the log without the records whose fingerprints are `wrong`, and count those."""
    removed = 0

    def kept() -> Iterator[Record | str]:
        nonlocal removed
        for entry in log.entries():
            if not isinstance(entry, Record):
                yield from [entry.text] if entry.text.startswith("#") else []
            elif wrong and entry.fingerprint in wrong:
                removed += 1
            else:
                yield entry

    try:
        with tempfile.TemporaryDirectory(dir=out.parent, prefix=".relaywatch-") as scratch:
            partial = Path(scratch) / "draft"
            if log.workloads_path is None:
                _write(partial, (item if isinstance(item, str) else item.text for item in kept()))
                out = out / log.path.name if out.is_dir() else out
            else:
                _write_database(partial, (item for item in kept() if isinstance(item, Record)))
            require_new(out)  # again, since the audit may have taken hours
            partial.replace(out)
    except OSError as error:
        raise UsageError(f"Cannot write {out}: {error.strerror}. Name another path.") from error
    return removed


def _write_database(folder: Path, records: Iterable[Record]) -> None:
    numbers: dict[str, tuple[int, str]] = {}

    def lines() -> Iterator[str]:
        for record in records:
            if source := record.workload.source:  # none if its workload's line was cut off
                number, _ = numbers.setdefault(record.workload.key, (len(numbers), source))
                yield f"[{number},{record.text.partition(',')[2]}"

    folder.mkdir()
    _write(folder / RECORDS_FILE, lines())
    _write(folder / WORKLOADS_FILE, (source for _, source in numbers.values()))


def _write(path: Path, lines: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(f"{line}\n" for line in lines)

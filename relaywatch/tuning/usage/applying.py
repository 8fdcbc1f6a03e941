"""Applies a log through RelayWatch's own reader, which evaluates nothing and skips bad lines."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from relaywatch.data.tuning import Record
from relaywatch.ir.tuners import adapter
from relaywatch.results.audits import BadLine
from relaywatch.results.tuning import Tuner
from relaywatch.tuning.logs import Log, best_of


@contextmanager
def applied(
    log: Log | None, tuners: Iterable[Tuner] = (), *, by_position: bool = False
) -> Iterator[dict[str, Any]]:
    """Apply a log's best records inside the block, and yield the pass context's `config`.

    Each of `tuners` is set up even if the log has none of its records. With `by_position`, the log
    is the graph tuner's, and all its records are applied in order.
    """

    def add_bad_line(record: Record, reason: str) -> None:
        assert log is not None
        log.add_bad_line(BadLine(str(record.file), record.line or 0, reason))

    with ExitStack() as contexts:
        if log is not None and by_position:
            graph = adapter(Tuner.GRAPH_TUNER).applying(list(log.records()), add_bad_line, True)
            yield contexts.enter_context(graph)
            return
        best = [r for r in best_of(log.records() if log else ()) if r.seconds is not None]
        settings = {}
        for tuner in sorted({*tuners, *(log.tuners if log else ())}):
            records = [record for record in best if record.tuner is tuner]
            settings.update(contexts.enter_context(adapter(tuner).applying(records, add_bad_line)))
        yield settings

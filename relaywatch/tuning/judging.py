"""Putting a made-up recording to the same check as a watched compile."""

from __future__ import annotations

from relaywatch.check.checker import check
from relaywatch.check.context import Context
from relaywatch.execute.pool import Pool
from relaywatch.options import Options
from relaywatch.record.recording import RecordedModule, Recording
from relaywatch.results import Report


class _NoProgress:
    def expect(self, total: float) -> None:
        pass

    def advance(self, amount: float, doing: str) -> None:
        pass


def judge(module: RecordedModule, options: Options, pool: Pool) -> Report:
    return check(Recording([module]), Context(options, pool, _NoProgress(), lambda *_: None))

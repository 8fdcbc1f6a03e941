"""A MetaSchedule database: a file of workloads, and one of records that refer to them by number."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from relaywatch.data.tuning import Record, Workload, mean_seconds
from relaywatch.errors import brief
from relaywatch.results.audits import BadLine
from relaywatch.results.tuning import Tuner
from relaywatch.tuning.logs.lines import CUT_OFF, Line, read_lines


class UnknownWorkload(Exception):
    """A record refers to a workload that the database lacks."""


class Database:
    """The workloads of a MetaSchedule database, against which its records are parsed."""

    def __init__(self, path: Path, add_bad_line: Callable[[BadLine], None]) -> None:
        from relaywatch.ir.tuners import meta_schedule

        self.workloads: list[Workload] = []
        self.is_misnumbered = False
        self._path, self._offset = path, 0
        self._blocks: list[frozenset[str]] = []
        for line in read_lines(path):
            if line.is_comment:
                continue
            # One that cannot be loaded keeps its number, and its records stay unchecked.
            workload = Workload(f"{path}:{line.number}", f"{path.name}:{line.number}")
            blocks: frozenset[str] = frozenset()
            try:
                workload, blocks = meta_schedule.read_workload(line.text)
            except Exception as error:
                reason = f"this TVM cannot load the workload ({brief(error, 160)})"
                add_bad_line(BadLine(str(path), line.number, reason if line.value else CUT_OFF))
                if line.value:
                    workload = Workload(workload.key, workload.op, source=line.text)
            self.workloads.append(workload)
            self._blocks.append(blocks)

    def rewind(self) -> None:
        """Prepare to parse the records from the first line again."""
        self._offset = 0

    def parse_record(self, file: str, line: Line) -> Record:
        """Parse the next record. Raises `UnknownWorkload`, or one of `formats.MALFORMED`."""
        index, (trace, costs, target, arguments) = line.value
        if not 0 <= index < len(self.workloads):
            raise UnknownWorkload(f"it is for workload {index}, which {self._path.name} lacks")
        workload = self.workloads[self._renumbered(index, trace[0], arguments)]
        seconds = mean_seconds(costs) if trace[0] else None
        name = json.dumps(dict(target), sort_keys=True) if target else ""
        return Record(Tuner.META_SCHEDULE, workload, name, seconds, trace, line.text, file, line[0])

    def _renumbered(self, index: int, instructions: list[Any], arguments: Any) -> int:
        """Find a record's workload. In databases joined with `cat`, each numbers its own from 0."""
        first = next((i[2][0] for i in instructions if _names_a_block(i)), None)
        for offset in (*range(self._offset, len(self.workloads) - index), 0):
            if self._fits(index + offset, first, arguments):
                self._offset = offset
                self.is_misnumbered |= self.workloads[index + offset] != self.workloads[index]
                return index + offset
        return index

    def _fits(self, index: int, block: str | None, arguments: Any) -> bool:
        operands, blocks = self.workloads[index].operands, self._blocks[index]
        if not blocks:
            return True  # nothing is known of it
        if block is not None and block not in blocks:
            return False
        if not arguments or any(isinstance(dim, str) for item in operands for dim in item.shape):
            return True
        # Sizes and not shapes, since a schedule may lay a weight out anew.
        sizes = [(item.dtype, math.prod(map(int, item.shape))) for item in operands]
        return sizes == [(dtype, math.prod(shape)) for _, dtype, shape in arguments]


def _names_a_block(instruction: list[Any]) -> bool:
    return instruction[0] in ("GetSBlock", "GetBlock") and instruction[2][0] != "root"

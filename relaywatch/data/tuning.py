"""The records of tuning logs, whichever tuner wrote them."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import xxhash

from relaywatch.results.tuning import RecordPlace, Tuner

WORKLOADS_FILE, RECORDS_FILE = "database_workload.json", "database_tuning_record.json"
_FAILED_SECONDS = 1e9  # the tuners write this, or more, for a measurement that failed


class Operand(NamedTuple):
    """One tensor argument of a workload."""

    shape: tuple[int | str, ...]
    dtype: str

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class Workload:
    """What was tuned. TVM applies a record only where the `key` is the same."""

    key: str
    op: str = field(compare=False)
    operands: tuple[Operand, ...] = field(default=(), compare=False)
    settings: tuple[str, ...] = field(default=(), compare=False)
    source: str | None = field(default=None, compare=False, repr=False)  # to rebuild it from
    spelling: str = field(default="", compare=False, repr=False)  # auto_scheduler's own key

    def __str__(self) -> str:
        return f"{self.op}({', '.join([*map(str, self.operands), *self.settings])})"


class Record(NamedTuple):
    """One measured schedule, as the tuner's own JSON. `seconds` is None if that failed."""

    tuner: Tuner
    workload: Workload
    target: str
    seconds: float | None
    schedule: Any = None
    text: str = ""
    file: str | None = None
    line: int | None = None
    is_old: bool = False  # AutoTVM's format 0.1, which TVM skips

    @property
    def place(self) -> RecordPlace:
        """The file and line that it came from."""
        return RecordPlace(self.file, self.line)

    @property
    def fingerprint(self) -> str:
        """A hash that is the same for records that build the same kernel."""
        text = json.dumps([self.workload.key, self.target, self.schedule])
        return xxhash.xxh3_128_hexdigest(text.encode())


def mean_seconds(costs: Sequence[float] | None, error: int = 0) -> float | None:
    """Return the mean of a record's measurements, or None if they failed."""
    mean = math.fsum(costs) / len(costs) if costs and not error else math.nan
    return mean if 0 <= mean < _FAILED_SECONDS else None


def autotvm_workload(name: str, arguments: Sequence[Any]) -> Workload:
    """Return the workload of an AutoTVM task."""
    return _autotvm_workload(json.dumps([name, *arguments], default=str))


@lru_cache(4096)
def _autotvm_workload(key: str) -> Workload:
    name, *arguments = json.loads(key)
    operands = [Operand(tuple(item[1]), str(item[2])) for item in arguments if _is_tensor(item)]
    settings = [_setting(item) for item in arguments if not _is_tensor(item)]
    return Workload(key, str(name), tuple(operands), tuple(settings))


@lru_cache(4096)
def auto_scheduler_workload(text: str) -> Workload:
    """Return the workload for an auto_scheduler key.

    A key from Relay is a hash and shapes. Any other is a function's name and its arguments.
    """
    name, *arguments = json.loads(text) if text.startswith("[") else [text]
    key = json.dumps([name, *_flat(arguments)])  # as TVM compares them
    if is_dag_hash(name) and all(isinstance(item, list) for item in arguments):
        shapes = tuple(Operand(tuple(shape), "") for shape in arguments)
        return Workload(key, name[:8], shapes, spelling=text)
    return Workload(key, str(name), (), tuple(map(_setting, arguments)), spelling=text)


def is_dag_hash(name: str) -> bool:
    """Whether a workload's name is the hash of its computation, as Relay's are."""
    return len(name) == 32 and set(name) <= set("0123456789abcdef")


def _is_tensor(item: Any) -> bool:
    return isinstance(item, list) and len(item) == 3 and item[0] == "TENSOR"


def _setting(item: Any) -> str:
    return item if isinstance(item, str) else str(item).replace(" ", "")


def _flat(items: Sequence[Any]) -> Iterator[Any]:
    for item in items:
        yield from _flat(item) if isinstance(item, list) else [item]


@lru_cache(256)
def target_settings(target: str) -> dict[str, Any]:
    """Return the options of a target that is given as JSON, or as `llvm -mcpu=skylake`."""
    if target.startswith("{"):
        return dict(json.loads(target))
    kind, *flags = target.split() or [""]
    pairs = (flag.lstrip("-").partition("=") for flag in flags)
    settings = {"mtriple" if key == "target" else key: value for key, _, value in pairs}
    return {**settings, "kind": kind}


def target_name(target: str) -> str:
    """Return a target as text, with only the options that say which machine it is."""
    settings = target_settings(target)
    identifying = [key for key in ("device", "mtriple", "mcpu", "arch") if settings.get(key)]
    return " ".join([str(settings.get("kind", "")), *(f"-{k}={settings[k]}" for k in identifying)])

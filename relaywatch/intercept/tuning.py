"""Records which tuning logs a compile consults, and what each kernel gets from them.

Nothing here queries a log, since a graph-tuner log counts its queries.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import tvm

from relaywatch.data.recording import OpenStep
from relaywatch.errors import brief
from relaywatch.intercept.log_paths import mentioned_paths
from relaywatch.intercept.patches import patched
from relaywatch.ir.compat.features import has_autotvm, supports_meta_schedule
from relaywatch.ir.modules import ModuleView
from relaywatch.results import StepKind
from relaywatch.results.tuning import Tuner

APPLY_DATABASE = "MetaScheduleApplyDatabase"


@dataclass
class Query:
    """One look-up in a log, in TVM's own objects. `answer` is None for a kernel that fell back."""

    workload: Any
    target: Any
    answer: Any
    kernel: str = ""
    module: int = 0
    position: int | None = None  # of the record, in a graph-tuner log
    is_simple: bool = False  # auto_scheduler tunes such kernels only if it is told to


@dataclass
class ObservedLog:
    """A log that a compile had open. `holders` are its contexts or databases, innermost first."""

    tuner: Tuner
    holders: Sequence[Any]
    paths: list[str]  # those that TVM was seen to be given
    mentioned: list[str] = field(default_factory=mentioned_paths)
    folder: Path = field(default_factory=Path.cwd)
    queries: list[Query] = field(default_factory=list)
    was_asked: bool = False
    was_due: bool = False  # the compile got as far as the point where a log takes effect
    positions: list[Query] = field(default_factory=list)  # the uses of a graph-tuner log


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.module, self.pass_name = 0, ""
        self.waiting: list[tuple[ObservedLog, Query]] = []
        self.applying: tuple[Any, ObservedLog, int, ModuleView] | None = None


class TuningWatch:
    """Collects the logs that a compile uses in `observed_logs`. `fault` is its own first error."""

    def __init__(self) -> None:
        self.observed_logs: list[ObservedLog] = []
        self.fault: str | None = None
        self.state = _ThreadState()
        self._work_dirs: list[tuple[Any, str]] = []
        self._relay: Any = None

    def listening(self) -> AbstractContextManager[None]:
        """Return a context in which this TVM's tuners are patched."""
        if has_autotvm():
            from relaywatch.intercept.relay_tuning import RelayTuning

            self._relay = RelayTuning(self)
            return self._relay.listening()  # type: ignore[no-any-return]
        if not supports_meta_schedule():
            return nullcontext()
        factories = import_module("tvm.relax.transform._ffi_api")
        return patched(factories, APPLY_DATABASE, self._make_pass)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Catch an error of our own and keep it in `fault`, so that the user's build goes on."""
        try:
            yield
        except Exception as error:
            self.fault = self.fault or brief(error)

    def observe(self, tuner: Tuner, holders: Sequence[Any], paths: list[str]) -> ObservedLog:
        """Return the entry for a log, which is added if it is new."""
        for seen in self.observed_logs:
            if seen.tuner is tuner and list(seen.holders) == list(holders) and seen.paths == paths:
                return seen
        self.observed_logs.append(ObservedLog(tuner, holders, paths))
        return self.observed_logs[-1]

    def set_open_pass(self, place: OpenStep | None) -> None:
        """Note the running pass, and assign the waiting queries to its kernel.

        Relay queries the log as it schedules a kernel, but names the kernel only at its first TIR
        pass.
        """
        module, step = place or (0, None)
        pass_name, kernel = (step.pass_name, step.kernel) if step else ("", None)
        is_scheduling = step is not None and step.kind is StepKind.SCHEDULE
        state = self.state
        state.module, state.pass_name = module, pass_name
        with self.guarded():
            for log, query in state.waiting if kernel else ():
                query.kernel, query.module = kernel or "", module
                log.queries.append(query)
            state.waiting = []
            if is_scheduling and self._relay is not None:
                self._relay.note_open_logs()

    def before_pass(self, module: Any, info: Any) -> None:
        """Note the MetaSchedule database that a pass may use. Call it after `set_open_pass`."""
        package = sys.modules.get("tvm.s_tir.meta_schedule")
        if package is None or self.state.pass_name != str(info.name).strip():
            return
        with self.guarded():
            database = package.Database.current()
            holders = [] if database is None else [database]
            if self.state.pass_name == APPLY_DATABASE:
                paths = [path for made, path in self._work_dirs if made.same_as(info)]
                log = self.observe(Tuner.META_SCHEDULE, holders, [] if holders else paths)
                log.was_due = True
                self.state.applying = (info, log, self.state.module, ModuleView.of(module))
            elif holders and self.state.pass_name == "LegalizeOps":
                self.observe(Tuner.META_SCHEDULE, holders, []).was_due = True

    def after_pass(self, module: Any, info: Any) -> None:
        """If the pass applied a database, record which kernels it changed."""
        if self.state.applying is None or not self.state.applying[0].same_as(info):
            return
        (_, log, number, before), self.state.applying = self.state.applying, None
        with self.guarded():
            log.was_asked = True
            after, target = ModuleView.of(module), tvm.target.Target.current(allow_none=True)
            for name, kernel in before.kernels.items():
                answer = None if after.kernels[name].same_as(kernel) else after.kernels[name]
                log.queries.append(Query(kernel, target, answer, name, number))

    def _make_pass(self, original: Any, work_dir: Any, *arguments: Any) -> Any:
        made = original(work_dir, *arguments)
        with self.guarded():
            if work_dir is not None:
                self._work_dirs.append((made.info, str(work_dir)))
        return made

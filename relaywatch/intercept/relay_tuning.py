"""Records Relay's queries of AutoTVM's and auto_scheduler's contexts."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib import import_module
from typing import Any

from tvm import auto_scheduler, autotvm
from tvm.auto_scheduler.relay_integration import TracingEnvironment
from tvm.autotvm.task import dispatcher

from relaywatch.intercept.log_paths import calling_frames
from relaywatch.intercept.patches import patched
from relaywatch.intercept.tuning import ObservedLog, Query, TuningWatch
from relaywatch.results.tuning import Tuner

_AUTOTVM_LOGS = (dispatcher.ApplyHistoryBest, dispatcher.ApplyGraphBest)
_GEOMETRY = ("strides", "padding", "dilation")


class RelayTuning:
    """The part of a `TuningWatch` that is for Relay's tuners."""

    def __init__(self, watch: TuningWatch) -> None:
        self._watch = watch
        self._paths: dict[Any, list[str]] = {}
        self._is_tophub: dict[Any, bool] = {}
        self._answers: dict[Any, Any] = {}
        # A layout change gives an operator a new workload, and hands the old one's answer on.
        self._first_asked: dict[int, Query] = {}
        self._first_keys: dict[int, tuple[Any, Any]] = {}

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Patch the tuners' contexts, and Relay's choice of implementation."""
        compiler = import_module("tvm.relay.backend.te_compiler")
        wrappers = [
            (dispatcher.DispatchContext, "query", self._ask_autotvm),
            (dispatcher.ApplyHistoryBest, "load", self._load),
            (dispatcher.ApplyGraphBest, "__init__", self._load),
            (auto_scheduler.DispatchContext, "query", self._ask_auto_scheduler),
            (auto_scheduler.ApplyHistoryBestOrSample, "query", self._ask_auto_scheduler),
            (auto_scheduler.ApplyHistoryBest, "load", self._load),
            (compiler, "select_implementation", self._select),
        ]
        with ExitStack() as patches:
            for owner, name, wrapper in wrappers:
                patches.enter_context(patched(owner, name, wrapper))
            yield

    def note_open_logs(self) -> None:
        """Note the logs that are open as kernels are scheduled, even if none is queried."""
        for log in filter(None, (self._autotvm_log(), self._auto_scheduler_log())):
            log.was_due = True

    def _autotvm_log(self) -> ObservedLog | None:
        chain = _chain(dispatcher.DispatchContext.current, _AUTOTVM_LOGS)
        chain = [context for context in chain if not self._is_tvms_own(context)]
        if chain and isinstance(chain[0], dispatcher.ApplyGraphBest):
            return self._observe(Tuner.GRAPH_TUNER, chain[:1])
        return self._observe(Tuner.AUTOTVM, chain)

    def _auto_scheduler_log(self) -> ObservedLog | None:
        chain = _chain(auto_scheduler.DispatchContext.current, auto_scheduler.ApplyHistoryBest)
        return self._observe(Tuner.AUTO_SCHEDULER, chain)

    def _observe(self, tuner: Tuner, chain: list[Any]) -> ObservedLog | None:
        extraction = autotvm.task.TaskExtractEnv.current
        if not chain or TracingEnvironment.current or (extraction and extraction.tracing):
            return None
        paths = [path for context in chain for path in self._paths.get(context, ())]
        return self._watch.observe(tuner, chain, paths)

    def _is_tvms_own(self, context: Any) -> bool:
        """Whether it is TopHub's context, which Relay opens if the user has opened no log."""
        if context not in self._is_tophub:
            drivers = (f for f in calling_frames() if "tophub_context" in f.f_code.co_varnames)
            found = any(frame.f_locals.get("tophub_context") is context for frame in drivers)
            self._is_tophub[context] = found
        return self._is_tophub[context]

    def _load(self, original: Any, context: Any, *arguments: Any, **keywords: Any) -> Any:
        with self._watch.guarded():
            given = arguments[0] if arguments else keywords.get("records")
            for item in given if isinstance(given, list | tuple) else [given]:
                if isinstance(item, str | bytes | os.PathLike):
                    self._paths.setdefault(context, []).append(os.fsdecode(item))
        return original(context, *arguments, **keywords)

    def _ask_autotvm(self, original: Any, context: Any, target: Any, workload: Any) -> Any:
        position = getattr(context, "_counter", None)
        config = original(context, target, workload)
        with self._watch.guarded():
            log = context is dispatcher.DispatchContext.current and self._autotvm_log()
            if log:
                self._answers[workload] = config
                query = Query(workload, target, config, module=self._watch.state.module)
                if position != getattr(context, "_counter", None):
                    asked = workload or _being_altered(config.workload)
                    query = replace(query, workload=asked, position=position)
                    log.positions.append(query)
                    self._first_asked[id(config)] = query
                self._first_asked.setdefault(id(config), query)
        return config

    def _select(self, original: Any, *arguments: Any, **keywords: Any) -> Any:
        """Record the query of the chosen template. Relay queries for all of an operator's."""
        implementation, outputs = original(*arguments, **keywords)
        with self._watch.guarded():
            if log := self._autotvm_log():
                log.was_asked = True
                config = self._answers.get(autotvm.task.get_workload(outputs) or ())
                if config is not None:
                    answer = None if config.is_fallback else config
                    query = replace(self._first_asked[id(config)], answer=answer)
                    # An operator that is fused behind a tunable one leads to that one's workload.
                    waiting = self._watch.state.waiting
                    if all(query.workload is not other.workload for _, other in waiting):
                        waiting.append((log, query))
        return implementation, outputs

    def _ask_auto_scheduler(self, original: Any, context: Any, *arguments: Any) -> Any:
        state = original(context, *arguments)
        with self._watch.guarded():
            target, key, is_complex = arguments[:3]
            if state is not None:
                key = self._first_keys.setdefault(id(state), (key, state))[0]
            is_outermost = context is auto_scheduler.DispatchContext.current
            if log := is_outermost and self._auto_scheduler_log():
                log.was_asked = True
                query = Query(key, target, state, is_simple=not is_complex)
                self._watch.state.waiting.append((log, query))
        return state


def _chain(context: Any, kinds: Any) -> list[Any]:
    found = []
    while context is not None and context not in found:
        found.append(context)
        context = context._old_ctx
    return [item for item in found if isinstance(item, kinds)]


def _being_altered(recorded: tuple[Any, ...]) -> tuple[Any, ...]:
    """Find the workload on the stack, since a graph-tuner log is queried without one."""
    caller = next((f for f in calling_frames() if "tinfos" in f.f_code.co_varnames), None)
    if caller is None:
        return recorded
    attributes, tensors = caller.f_locals["attrs"], caller.f_locals["tinfos"]
    geometry = [attributes.get_int_tuple(name) for name in _GEOMETRY]
    if len(recorded[4]) == 2 and geometry[1] == tuple(recorded[4]) * 2:
        geometry[1] = recorded[4]  # the same padding, written as old logs have it
    asked = autotvm.task.args_to_workload([*tensors[:2], *geometry], recorded[0])
    return (*asked, *recorded[len(asked) :])

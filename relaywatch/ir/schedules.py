"""Reads a live `Schedule` of TIR: its kernels, its trace, and the calls of its primitives."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import tvm

from relaywatch.data.recipe import Maker, Recipe
from relaywatch.ir.compat.nodes import TIR_PACKAGES
from relaywatch.ir.modules import ModuleView
from relaywatch.ir.passes.to_source import NoSource, as_source
from relaywatch.ir.tir.nodes import BLOCKS, kind_of, parameter_buffers, post_order

PACKAGE = f"tvm.{TIR_PACKAGES[-1]}"
_NOT_PRIMITIVES = ("_", "get", "sample_", "can_", "show", "seed", "fork_seed", "copy", "work_on")
_RANDOM_VARIABLES = ("LoopRV", "BlockRV", "SBlockRV", "Var")
_INSTRUCTION = re.compile(r"sch\.(\w+)(\(.*)", re.DOTALL)
_LONGEST_CALL = 160


def schedule_class() -> Any:
    """Return TVM's `Schedule`."""
    return import_module(PACKAGE).Schedule


def trace_class() -> Any:
    """Return TVM's `Trace`."""
    return import_module(f"{PACKAGE}.schedule").Trace


def primitive_names() -> list[str]:
    """Return the methods of `Schedule` that may change a kernel."""
    methods = (name for name, item in vars(schedule_class()).items() if inspect.isfunction(item))
    return [name for name in methods if not name.startswith(_NOT_PRIMITIVES)]


def replayed(module: Any, trace: Any) -> Iterator[tuple[str, ModuleView, ModuleView]]:
    """Apply a trace to a module. Yield each instruction as source, with the states round it."""
    schedule, states = schedule_class()(module), []

    def keep(_instruction: Any, _inputs: Any, _attributes: Any, decision: Any) -> Any:
        states.append(ModuleView.of(schedule.mod))
        return decision

    trace.apply_to_schedule(schedule, False, keep)
    states.append(ModuleView.of(schedule.mod))
    return zip(map(str, trace.as_python()), states, states[1:], strict=False)


@dataclass(frozen=True)
class Primitive:
    """One call that changed a schedule's kernels. Its arguments hold statements, not variables."""

    method: str  # empty if that is not known
    before: ModuleView
    after: ModuleView
    place: str | None = None  # the file and line of the call
    arguments: Sequence[Any] = ()
    keywords: Mapping[str, Any] | None = None
    written: str | None = None  # the arguments as a trace prints them, if they are not known

    @property
    def name(self) -> str:
        """The name of its step, such as `Schedule.split`."""
        return f"Schedule.{self.method}" if self.method else "Schedule"

    @property
    def instruction(self) -> str:
        """The call with its place, such as `Schedule.split(i, [None, 4]) at script.py:12`."""
        call = self.name + (self.written or f"({self._listed(_shown)})" if self.method else "")
        call = call if len(call) <= _LONGEST_CALL else f"{call[:_LONGEST_CALL]}…)"
        return f"{call} at {self.place}" if self.place else call

    @property
    def changed(self) -> list[str]:
        """The names of the kernels that it changed."""
        old = self.before.kernels
        return [n for n, f in self.after.kernels.items() if n not in old or not f.same_as(old[n])]

    @property
    def relaid_parameter(self) -> str | None:
        """The parameter to which it gave another layout, so that callers must pass other data."""
        for name in self.changed if self.method == "transform_layout" else ():
            old, new = (parameter_buffers(view.kernels[name]) for view in (self.before, self.after))
            for was, now in zip(old, new, strict=True):
                if was is not None and now is not None and not was.same_as(now):
                    return str(was.name)
        return None

    @property
    def recipe(self) -> Recipe | None:
        """Source for a pass that applies it alone, if its arguments can be written."""
        if self.written is not None or len(self.changed) != 1 or not self.method:
            return None
        try:
            lines = [
                "def apply_primitive(mod, ctx):",
                f"sch = {PACKAGE}.Schedule(mod)",
                *[f"sch.work_on({as_source(self.changed[0])})"] * (self.changed != ["main"]),
                f"sch.{self.method}({self._listed(_located)})",
                "return sch.mod",
            ]
        except NoSource:
            return None
        made = f"tvm.transform.module_pass(apply_primitive, 0, {as_source(self.name)})"
        return Recipe((Maker(made, ("\n    ".join(lines),)),))

    def _listed(self, other: Any) -> str:
        named = (f"{key}={as_source(item, other)}" for key, item in (self.keywords or {}).items())
        return ", ".join([*(as_source(item, other) for item in self.arguments), *named])


def resolved(schedule: Any, value: Any) -> Any:
    """Return an argument with each random variable replaced by what it stands for just now."""
    if type(value) in (list, tuple) or isinstance(value, tvm.ir.Array):
        return [resolved(schedule, item) for item in value]
    if kind_of(value) in _RANDOM_VARIABLES:
        with suppress(Exception):  # the primitive itself will say what is wrong with it
            return schedule.get(value)
    return value


def split_by_trace(
    whole: Primitive, start: ModuleView | None, trace: Any, span: range
) -> list[Primitive]:
    """Return the primitives of a change that C++ made, which are `span` of a trace from `start`.

    If the trace cannot be replayed, that is `whole` alone.
    """
    found: list[Primitive] = []
    with suppress(Exception):
        assert start is not None
        module = tvm.IRModule({start.variables[name]: f for name, f in start.kernels.items()})
        for line, before, after in list(replayed(module, trace))[span.start : span.stop]:
            if not after.same_as(before) and (call := _INSTRUCTION.search(line)):
                earlier = found[-1].after if found else whole.before
                state = replace(earlier, kernels=after.kernels)
                found.append(Primitive(call[1], earlier, state, whole.place, written=call[2]))
    if not found:
        return [whole]
    return [*found[:-1], replace(found[-1], after=whole.after)]


def _shown(value: Any) -> str:
    if kind_of(value) == "For":
        return str(value.loop_var.name)
    return as_source(str(value.name_hint)) if kind_of(value) in BLOCKS else "…"


def _located(value: Any) -> str:
    """Source that finds a block or a loop in a new schedule."""
    if kind_of(value) in BLOCKS:
        return as_source(str(value.name_hint))
    nodes = post_order(value) if kind_of(value) == "For" else []
    blocks = [at for at, node in enumerate(nodes) if kind_of(node) in BLOCKS]
    if not blocks:
        raise NoSource(f"a {kind_of(value)} cannot be written as source")
    depth = sum(kind_of(node) == "For" for node in nodes[blocks[-1] :])
    return f"sch.get_loops({_located(nodes[blocks[-1]])})[{-depth}]"

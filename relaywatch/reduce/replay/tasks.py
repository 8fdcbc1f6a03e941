"""What the lab does. Each function runs in a process of its own."""

from __future__ import annotations

import gc
import runpy
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import tvm

from relaywatch.data.cuts import Cut, Listing, Sketch
from relaywatch.data.recording import RecordedModule
from relaywatch.data.snapshot import Snapshot
from relaywatch.data.tensors import Tensor
from relaywatch.errors import brief
from relaywatch.intercept.contexts import in_current_context, in_new_contexts
from relaywatch.ir.dialects import load_dialects
from relaywatch.ir.editing import listing as listings
from relaywatch.ir.editing.editor import (
    Shapes,
    constants_of,
    editor,
    restore,
    with_entry,
    with_new_constants,
)
from relaywatch.ir.modules import ModuleView
from relaywatch.ir.passes.builtin import factories
from relaywatch.ir.printing import module_text
from relaywatch.process.forkserver import note
from relaywatch.record.recorder import Recorder
from relaywatch.record.snapshotter import Snapshotter
from relaywatch.reduce.case import Pass
from relaywatch.runfolder.journal import Journal


def warm_up() -> None:
    """What every task would otherwise import for itself."""
    load_dialects()
    editor()
    list(factories())
    with suppress(Exception):  # the parsers load as they are first used
        tvm.script.from_source("")
    sys.setrecursionlimit(100_000)
    gc.freeze()


def _saved(module: Any) -> Snapshot:
    return Snapshotter().snapshot(ModuleView.of(module))


@tvm.ir.instrument.pass_instrument
class _Listener:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._caller = recorder, sys._getframe(2)

    def run_before_pass(self, module: Any, info: Any) -> None:
        self._recorder.before_pass(module, info, self._caller)

    def run_after_pass(self, module: Any, info: Any) -> None:
        self._recorder.after_pass(module, info)


def replay(snapshot: Snapshot, passes: Sequence[Pass]) -> RecordedModule:
    """Recorded just as the user's compile was, so that it can be checked in the same way."""
    journal, module, error = Journal(), restore(snapshot), None
    recorder = Recorder(journal, on_pass=lambda place: note(place and place[1]))
    listener: Any = _Listener(recorder)
    scope: dict[str, Any] = {"tvm": tvm, "np": np, "__name__": "repro"}
    made = []
    for step in passes:
        sys.path += [step.maker.path] if step.maker.path else []
        exec("\n".join(step.maker.setup), scope)
        context = f"tvm.transform.PassContext({step.recipe.context}, instruments=[listener])"
        scopes = [
            eval(s, scope, {"listener": listener}) for s in (step.recipe.target, context) if s
        ]
        made.append((eval(step.maker.expression, scope), scopes))
    try:
        for apply, scopes in made:
            with ExitStack() as stack:
                for each in scopes:
                    stack.enter_context(each)
                module = apply(module)
    except Exception as raised:
        error = brief(raised)
    recorder.end(error)
    return next(iter(journal.recording.modules), RecordedModule(snapshot))


def sketch(snapshot: Snapshot, entry: str) -> Sketch:
    return editor().sketch(restore(snapshot), entry)


def cut(snapshot: Snapshot, entry: str, plan: Cut) -> Snapshot:
    module = restore(snapshot)
    return _saved(with_entry(module, entry, editor().cut(module, entry, plan)))


def constants(snapshot: Snapshot, entry: str) -> list[Tensor]:
    functions = {} if entry in snapshot.kernels else ModuleView.of(restore(snapshot)).graph
    return list(
        dict.fromkeys(c for name in sorted(functions) for c in constants_of(functions[name]))
    )


@dataclass(frozen=True)
class Change:
    """New shapes for the parameters, and new constants. `sizes` maps the dimensions, old to new."""

    shapes: Shapes
    constants: Mapping[Tensor, Tensor]
    sizes: Mapping[int, int]


def changed(snapshot: Snapshot, entry: str, changes: Sequence[Change]) -> tuple[int, Snapshot]:
    """The first of the changes whose types work out, and its result."""
    module = restore(snapshot)
    for index, change in enumerate(changes):
        with suppress(Exception):  # type inference raises anything
            if entry in snapshot.kernels:
                return index, _saved(listings.with_sizes(module, dict(change.sizes)))
            edited = with_new_constants(module, change.constants)
            function = editor().resized(edited, entry, change.shapes, change.sizes)
            return index, _saved(with_entry(edited, entry, function))
    raise LookupError("none of the changes is well typed")


def listing(snapshot: Snapshot) -> Listing | None:
    return listings.listing(restore(snapshot))


def loose_listing(snapshot: Snapshot) -> Listing | None:
    return listings.listing(restore(snapshot), exact=False)


def json_listing(snapshot: Snapshot) -> Listing:
    return listings.json_listing(restore(snapshot))


def text_of(snapshot: Snapshot) -> str:
    return module_text(restore(snapshot))


def json_of(snapshot: Snapshot) -> str:
    return str(tvm.ir.save_json(restore(snapshot)))


@tvm.ir.instrument.pass_instrument
class _Names:
    def __init__(self, names: set[str]) -> None:
        self._names = names

    def run_before_pass(self, _module: Any, info: Any) -> None:
        if (name := str(info.name).strip()) not in self._names:
            self._names.add(name)
            note(name)


def try_script(path: str, search_path: Sequence[str]) -> tuple[bool, set[str]]:
    """Whether the script's `main` is content, and the passes that ran."""
    names: set[str] = set()
    listener: Any = _Names(names)
    sys.path += search_path
    with in_current_context(listener), in_new_contexts(lambda: listener):
        main = runpy.run_path(path)["main"]
        note(None)  # a death from here on is the failure itself
        return main() == 0, names

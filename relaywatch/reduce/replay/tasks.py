"""The functions that the replay server runs, each in a fork of its own."""

from __future__ import annotations

import gc
import runpy
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from relaywatch.data.cuts import Cut, Listing, Sketch
from relaywatch.data.recording import RecordedModule
from relaywatch.data.snapshot import Snapshot
from relaywatch.data.tensors import Tensor
from relaywatch.errors import brief
from relaywatch.intercept.contexts import in_current_context, in_new_contexts
from relaywatch.ir.dialects import dialect_of_snapshot
from relaywatch.ir.editing import listing as listings
from relaywatch.ir.editing.rebuild import (
    constants_of,
    restore,
    with_callees,
    with_entry,
    with_new_constants,
)
from relaywatch.ir.editing.tvmscript import load_parser, with_sizes
from relaywatch.ir.modules import ModuleView
from relaywatch.ir.passes.builtin import factories
from relaywatch.ir.passes.from_source import remake
from relaywatch.ir.passes.observer import observer
from relaywatch.ir.printing import module_text
from relaywatch.ir.protocol import Shapes
from relaywatch.process.forkserver import note
from relaywatch.record.recorder import Recorder
from relaywatch.record.snapshotter import Snapshotter
from relaywatch.reduce.case import Pass
from relaywatch.runfolder.journal import Journal

ENTERED_MAIN = None  # noted by `try_script`: a death from then on is the failure itself


def warm_up() -> None:
    """Import once, before forking, what every task would otherwise import for itself."""
    list(factories())
    load_parser()
    sys.setrecursionlimit(100_000)
    gc.freeze()


def _saved(module: Any) -> Snapshot:
    return Snapshotter().snapshot(ModuleView.of(module))


def replay(snapshot: Snapshot, passes: Sequence[Pass]) -> RecordedModule:
    """Apply the passes, and record them as the user's compile was, so that it is checked alike."""
    journal, module, error = Journal(), restore(snapshot), None
    recorder = Recorder(journal, on_pass=lambda place: note(place and place[1]))
    before = partial(recorder.before_pass, caller=sys._getframe())
    made = remake(((p.maker, p.recipe) for p in passes), observer(before, recorder.after_pass))
    try:
        for each in made:
            module = each.apply(module)
    except Exception as raised:
        error = brief(raised)
    recorder.end(error)
    return next(iter(journal.recording.modules), RecordedModule(snapshot))


def sketch(snapshot: Snapshot, entry: str) -> Sketch:
    """Return the function `entry` as a list of values."""
    return dialect_of_snapshot(snapshot).editor.sketch(restore(snapshot), entry)


def cut(snapshot: Snapshot, entry: str, plan: Cut) -> Snapshot:
    """Return a module of only the part of `entry` that `plan` keeps."""
    module = restore(snapshot)
    return _saved(
        with_entry(module, entry, dialect_of_snapshot(snapshot).editor.cut(module, entry, plan))
    )


def with_cut_copy(snapshot: Snapshot, entry: str, plan: Cut, name: str) -> Snapshot:
    """Return the whole module, and as `name` the part of `entry` that `plan` keeps."""
    module = restore(snapshot)
    copy = dialect_of_snapshot(snapshot).editor.cut(module, entry, plan)
    module[name] = copy.with_attr("global_symbol", name)
    return _saved(module)


def only(snapshot: Snapshot, names: Sequence[str]) -> Snapshot:
    """Return a module of only these functions, and all that they call."""
    module = restore(snapshot)
    return _saved(with_callees(module, {name: module[name] for name in names}))


def constants(snapshot: Snapshot, entry: str) -> list[Tensor]:
    """Return the distinct constants of the graph, or none if the entry is a kernel."""
    return [] if entry in snapshot.kernels else constants_of(restore(snapshot))


@dataclass(frozen=True)
class TensorEdit:
    """New shapes for the parameters, and new constants. `sizes` maps old dimensions to new."""

    shapes: Shapes
    constants: Mapping[Tensor, Tensor]
    sizes: Mapping[int, int]


def changed(snapshot: Snapshot, entry: str, changes: Sequence[TensorEdit]) -> tuple[int, Snapshot]:
    """Apply the first of the changes that is well typed. Return its index, and the module."""
    module = restore(snapshot)
    for index, change in enumerate(changes):
        with suppress(Exception):  # type inference raises anything
            if entry in snapshot.kernels:
                return index, _saved(with_sizes(module, dict(change.sizes)))
            edited = with_new_constants(module, change.constants)
            function = dialect_of_snapshot(snapshot).editor.resized(
                edited, entry, change.shapes, change.sizes
            )
            return index, _saved(with_entry(edited, entry, function))
    raise LookupError("none of the changes is well typed")


def listing(snapshot: Snapshot) -> Listing | None:
    """Return readable source that parses as the same module, if there is any."""
    return listings.listing(restore(snapshot))


def loose_listing(snapshot: Snapshot) -> Listing | None:
    """Return readable source that parses, though perhaps as a different module."""
    return listings.listing(restore(snapshot), exact=False)


def json_listing(snapshot: Snapshot) -> Listing:
    """Return source that loads the module from JSON."""
    return listings.json_listing(restore(snapshot))


def text_of(snapshot: Snapshot) -> str:
    """Return the module as text."""
    return module_text(restore(snapshot))


def json_of(snapshot: Snapshot) -> str:
    """Return the module in TVM's JSON format."""
    return listings.to_json(restore(snapshot))


def try_script(path: str, search_path: Sequence[str]) -> tuple[bool, set[str]]:
    """Run a script's `main`. Return whether it returned 0, and the names of the passes that ran."""
    names: set[str] = set()

    def note_pass(_module: Any, info: Any) -> None:
        if (name := str(info.name).strip()) not in names:
            names.add(name)
            note(name)

    instrument = observer(note_pass)
    sys.path += search_path
    with in_current_context(instrument), in_new_contexts(lambda: instrument):
        main = runpy.run_path(path)["main"]
        note(ENTERED_MAIN)
        return main() == 0, names

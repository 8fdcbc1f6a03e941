"""Follows one of the user's modules from pass to pass, and writes its steps to the journal."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from relaywatch.data.device import CPU, TargetText
from relaywatch.data.recipe import Recipe
from relaywatch.data.recording import RecordedStep
from relaywatch.data.snapshot import Kernel, Snapshot
from relaywatch.errors import Unsupported, brief
from relaywatch.ir.compat.devices import bound_targets
from relaywatch.ir.dialects import dialect_of
from relaywatch.ir.kernels import is_device_kernel
from relaywatch.ir.modules import ModuleView, is_part_of, same_objects
from relaywatch.record.snapshotter import Snapshotter
from relaywatch.results import StepKind
from relaywatch.runfolder.journal import Journal


@dataclass(frozen=True)
class Applied:
    """A pass that has returned. It may have been given only the kernels of the user's module."""

    name: str
    parents: tuple[str, ...]
    seconds: float
    before: ModuleView
    after: ModuleView
    is_interim: bool = False
    recipe: Recipe | None = None
    kind: StepKind = StepKind.PASS
    instruction: str | None = None
    relaid_parameter: str | None = None


@dataclass(frozen=True)
class Mark:
    """A point in a module's history, to which it can be rolled back."""

    head: ModuleView
    snapshot: Snapshot | None
    steps: int


class ModuleHistory:
    """One of the user's modules. `head` is its current state."""

    def __init__(self, view: ModuleView, journal: Journal, place: str | None = None) -> None:
        self.head = view
        self._journal, self._snapshotter = journal, Snapshotter()
        self._saved_early: dict[int, tuple[ModuleView, Snapshot]] = {}  # by the view's `id`
        self._may_be_edited = False
        self._snapshot, problem = self._save()
        self.number = journal.begin_module(self._snapshot, problem, place)
        self._target: TargetText | None = None
        self._is_bound = False
        self._note_bound_target(view)

    def note_scope(self, target: TargetText | None) -> None:
        """Record the target in scope. It counts until the kernels are bound to one."""
        if target is not None and target != self._target and not self._is_bound:
            self._target = target
            self._journal.set_target(self.number, target)

    def _note_bound_target(self, view: ModuleView) -> None:
        targets = [] if self._is_bound else bound_targets(view)
        self.note_scope(min(targets, key=lambda target: target.device_kind == CPU, default=None))
        self._is_bound |= any(target.device_kind != CPU for target in targets)

    def continues_with(self, view: ModuleView) -> bool:
        """Whether a pass that is handed `view` is being applied to this module."""
        if not view.graph:  # the TIR passes are given the kernels alone
            # Relay starts on the device's half from a module whose host half is out of date.
            on_device = {name: f for name, f in view.kernels.items() if is_device_kernel(f)}
            if on_device and is_part_of(on_device, self.head.kernels):
                return True
            own = view.kernels.keys() & self.head.kernels.keys()
            shared = {name: view.kernels[name] for name in own}
            is_whole = len(own) == len(view.kernels) or bool(self.head.graph)
            return bool(shared) and is_whole and is_part_of(shared, self.head.kernels)
        if not same_objects(view.kernels, self.head.kernels):
            return False
        if same_objects(view.graph, self.head.graph):
            return True
        return view.graph.keys() == self.head.graph.keys() and all(
            _has_same_code(function, self.head.graph[name]) for name, function in view.graph.items()
        )

    def was_edited(self, view: ModuleView, *, is_near_python: bool) -> bool:
        """Whether a constant may have been overwritten in place since the last step.

        TVM's C++ passes write to no constant. So large ones are read again only if Python code has
        just run, or is about to run and must not get the blame for an earlier edit.
        """
        self._may_be_edited |= self._snapshotter.forget_edited(view, is_quick=not is_near_python)
        return self._may_be_edited

    def save_early(self, views: Iterable[ModuleView]) -> None:
        """Take the snapshots of views that may become steps, before their constants can change."""
        self._may_be_edited = True  # the constants that are looked at will be those of the views
        for view in views:
            if view.graph and id(view) not in self._saved_early:
                with suppress(Exception):  # it is reported if the view does become a step
                    self._saved_early[id(view)] = view, self._snapshotter.snapshot(view)

    def drop_early_saves(self) -> None:
        """Free what `save_early` took."""
        self._saved_early.clear()

    def apply(self, applied: Applied, *, only_if_changed: bool = False) -> None:
        """Take a pass's result as the new head, and record its step and snapshot."""
        self._may_be_edited = False
        before, after = applied.before, applied.after
        if before.graph or after.graph:
            self.head = after
        else:
            # Filter splits the kernels between host and device modules, so all are kept.
            dropped = () if applied.name.endswith(".Filter") else before.kernels
            kept = {name: f for name, f in self.head.kernels.items() if name not in dropped}
            variables = {**self.head.variables, **after.variables}
            self.head = replace(self.head, kernels={**kept, **after.kernels}, variables=variables)
        if applied.name.endswith("BindTarget"):
            self._note_bound_target(after)
            self._is_bound = True
        if self._snapshot is None:
            return
        snapshot, problem = self._save()
        if problem is not None:
            self._journal.stop_following(self.number, f"after {applied.name}, {problem}")
        elif not only_if_changed or snapshot != self._snapshot:
            changed = None if snapshot == self._snapshot else snapshot
            recipe = None if changed is None else applied.recipe
            step = RecordedStep(
                applied.name,
                applied.parents,
                applied.seconds,
                changed,
                applied.is_interim,
                recipe,
                applied.kind,
                applied.instruction,
                applied.relaid_parameter,
            )
            self._journal.add_step(self.number, step)
        self._snapshot = snapshot

    def saved_kernel(self, name: str) -> Kernel | None:
        """Return a kernel of the head, as it was saved."""
        return None if self._snapshot is None else self._snapshot.kernels.get(name)

    def mark(self) -> Mark:
        """Return the present point, for `roll_back`."""
        steps = len(self._journal.recording.modules[self.number].steps)
        return Mark(self.head, self._snapshot, steps)

    def roll_back(self, mark: Mark) -> None:
        """Drop the steps since `mark`, whose results were not used."""
        self.head = mark.head
        if self._snapshot is not None:
            self._snapshot = mark.snapshot
            self._journal.keep_steps(self.number, mark.steps)

    def _save(self) -> tuple[Snapshot | None, str | None]:
        if early := self._saved_early.get(id(self.head)):
            return early[1], None
        try:
            return self._snapshotter.snapshot(self.head), None
        except Unsupported as error:
            return None, str(error)
        except Exception as error:  # TVM cannot write every object that a module may hold
            return None, f"the module could not be saved ({brief(error)})"


def _has_same_code(first: object, second: object) -> bool:
    """Whether two functions share their body and parameters. Drivers may add attributes."""
    bodies = [getattr(function, "body", None) for function in (first, second)]
    if bodies[0] is None or bodies[1] is None or not bodies[0].same_as(bodies[1]):
        return False
    parameters = [list(getattr(function, "params", ())) for function in (first, second)]
    return len(parameters[0]) == len(parameters[1]) and all(
        one.same_as(other) for one, other in zip(*parameters, strict=True)
    )


def scheduling_pass(view: ModuleView) -> str | None:
    """Return the name of the pass that makes this IR's kernels one by one, if it has one."""
    try:
        return dialect_of(next(iter(view.graph.values()))).scheduling_pass if view.graph else None
    except Unsupported:
        return None

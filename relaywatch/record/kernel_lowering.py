"""Merges the passes that Relay runs on each kernel by itself into steps on the whole module."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from relaywatch.data.recording import SCHEDULE
from relaywatch.ir.modules import ModuleView
from relaywatch.record.module_history import Applied
from relaywatch.results import StepKind


@dataclass
class TentativeSteps:
    """Passes on a module that is not, or not yet, known to be the user's."""

    start: ModuleView
    head: ModuleView
    steps: list[Applied] = field(default_factory=list)

    def apply(self, applied: Applied) -> None:
        """Add a pass, and take its result as the current module."""
        self.steps.append(applied)
        self.head = applied.after


def merge_kernel_passes(
    scheduling: Applied, lowered_kernels: Mapping[str, TentativeSteps]
) -> Iterator[Applied]:
    """Yield `schedule`, then each TIR pass on all the kernels, then `scheduling` itself.

    `scheduling` is the pass that made the kernels, and `lowered_kernels` has the passes that it ran
    on each.
    """
    final = scheduling.after
    kept = {name: tentative for name, tentative in lowered_kernels.items() if name in final.kernels}
    if not kept:
        yield scheduling
        return
    kernels = {
        **final.kernels,
        **{name: tentative.start.kernels[name] for name, tentative in kept.items()},
    }
    view = replace(final, kernels=kernels)
    parents = (*scheduling.parents, scheduling.name)
    yield Applied(
        SCHEDULE,
        parents,
        0.0,
        scheduling.before,
        view,
        recipe=scheduling.recipe,
        kind=StepKind.SCHEDULE,
    )
    for round_ in _rounds(kept):
        changed = {name: step.after.kernels[name] for name, step in round_.items()}
        before, view = view, replace(view, kernels={**view.kernels, **changed})
        seconds = sum(step.seconds for step in round_.values())
        yield replace(next(iter(round_.values())), seconds=seconds, before=before, after=view)
    yield replace(scheduling, before=view)


def _rounds(kept: Mapping[str, TentativeSteps]) -> Iterator[dict[str, Applied]]:
    """Groups the kernels' passes by name, keeping each kernel's own order."""
    waiting: dict[str, Sequence[Applied]] = {
        name: [step for step in tentative.steps if name in step.after.kernels]
        for name, tentative in kept.items()
    }
    while heads := {name: steps[0] for name, steps in waiting.items() if steps}:
        later = Counter(step.name for steps in waiting.values() for step in steps[1:])
        chosen = min((step.name for step in heads.values()), key=lambda name: later[name])
        round_ = {name: step for name, step in heads.items() if step.name == chosen}
        waiting.update({name: waiting[name][1:] for name in round_})
        yield round_

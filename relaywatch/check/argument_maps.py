"""Works out how one function's inputs reach each snapshot."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from relaywatch.check.context import Context
from relaywatch.check.executions.program import ChangedStep
from relaywatch.check.plan import ModulePlan
from relaywatch.data.graph import Graph
from relaywatch.data.recording import Skip
from relaywatch.data.signature import Signature
from relaywatch.inputs.signature_changes import (
    ArgumentMap,
    Bindings,
    CannotFollow,
    broken_callers,
    follow,
)
from relaywatch.results import SkipCode


@dataclass(frozen=True)
class ArgumentMaps:
    """A map for each position that the inputs reach, and why they reach no further."""

    by_position: dict[int, ArgumentMap]
    bindings: Bindings
    failure: Skip | None = None


def map_arguments(
    context: Context, plan: ModulePlan, signature: Signature, changes: Sequence[ChangedStep]
) -> ArgumentMaps:
    """Follow a function's parameters from the first of `changes`, as far as that can be done."""
    name, known = signature.name, plan.signatures[changes[0].position]
    current = ArgumentMap.of_original(known.get(name, signature))
    bindings, maps = Bindings(), {changes[0].position: current}
    for earlier, change in pairwise(changes):
        if change.relaid_parameter is not None:
            cause = f"it changes the layout of the parameter {change.relaid_parameter}"
            reason = f"{change.pass_name} was not checked, since {cause}"
            return ArgumentMaps(maps, bindings, Skip(SkipCode.SIGNATURE_CHANGED, reason))
        now = plan.signatures.get(change.position)
        is_packed = current.signature.is_kernel and name in change.snapshot.kernels
        if now is not None and (name in now or not is_packed):
            graphs = partial(_graphs, context, earlier, change)
            try:
                current, known = follow(current, known, now, graphs, bindings), now
            except CannotFollow as error:
                reason = f"{change.pass_name} was not checked, since {error}"
                return ArgumentMaps(maps, bindings, Skip(SkipCode.SIGNATURE_CHANGED, reason))
            if warning := broken_callers(change.pass_name, maps[earlier.position], current):
                context.warnings.add(*warning)
        maps[change.position] = current
    return ArgumentMaps(maps, bindings)


def _graphs(
    context: Context, earlier: ChangedStep, change: ChangedStep, function: str
) -> tuple[Graph, Graph]:
    before, after = (context.dataflow(side.snapshot, function) for side in (earlier, change))
    if before is None or after is None:
        raise CannotFollow("it changes the parameters, and its graph cannot be read")
    return before, after

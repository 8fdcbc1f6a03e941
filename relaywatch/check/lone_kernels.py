"""Checks the kernels that no function could call, each by itself on generated inputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from relaywatch.check.context import Context, NoProgress, WarningLog
from relaywatch.check.entries import fitted_entry
from relaywatch.check.executions.program import ChangedStep
from relaywatch.check.function import FunctionCheck, FunctionResult
from relaywatch.check.plan import ModulePlan
from relaywatch.check.steps.outcome import worst
from relaywatch.data.signature import Signature
from relaywatch.data.snapshot import Snapshot
from relaywatch.execute.failure import Failure
from relaywatch.execute.jobs import GetSignatures
from relaywatch.results import Status


def check_lone_kernels(
    context: Context, plan: ModulePlan, called: frozenset[str]
) -> FunctionResult:
    """Check the TIR steps of the kernels that are not in `called`.

    A kernel is left out if generated inputs do not suit it, as with the indices of a page table.
    Graph steps are left out too, since they may change what a kernel is meant to compute.
    """
    options = replace(context.options, inputs=(), reference=None, shapes=(), effort="quick")
    quiet = Context(options, context.pool, NoProgress(), None, WarningLog())
    merged = FunctionResult()
    for series in _tir_series(plan.changes):
        for name in sorted(series[0].snapshot.kernels.keys() - called):
            context.progress.advance(0, f"kernel {name}")
            result = _check_kernel(quiet, plan, name, series)
            if result is None or result.inconclusive_reason is not None:
                continue
            merged.kernels_called |= result.kernels_called
            for position, outcome in result.outcomes.items():
                if position != series[0].position and outcome.status is not Status.SKIPPED:
                    if not outcome.status.is_wrong:  # its figures are not those of any function
                        outcome = replace(outcome, outputs=(), error=None, total_error=None)
                    outcome = replace(outcome, reaches_outputs=None)
                    merged.outcomes[position] = worst(
                        [merged.outcomes.get(position, outcome), outcome]
                    )
    return merged


def _tir_series(changes: Sequence[ChangedStep]) -> Iterator[Sequence[ChangedStep]]:
    """Yields each run of TIR steps in a module with a graph, after the change that it starts at."""
    starts = [at for at, change in enumerate(changes) if not change.is_tir_only]
    for start, end in zip(starts, [*starts[1:], len(changes)], strict=False):
        if end - start > 1 and changes[start].snapshot.graph is not None:
            yield changes[start:end]


def _check_kernel(
    context: Context, plan: ModulePlan, name: str, series: Sequence[ChangedStep]
) -> FunctionResult | None:
    changes: list[ChangedStep] = []
    for change in series:
        if (kernel := change.snapshot.kernels.get(name)) is None:
            break
        if not changes or kernel != changes[-1].snapshot.kernels[name]:
            alone = Snapshot(None, {name: kernel})
            changes.append(replace(change, snapshot=alone, well_formed_error=None))
    found = context.pool.ask(GetSignatures(changes[0].snapshot)) if changes[1:] else None
    if found is None or isinstance(found, Failure) or name not in found.signatures:
        return None
    if _takes_offsets(found.signatures[name]):
        return None
    own_plan = replace(plan, changes=changes, signatures={changes[0].position: found.signatures})
    entry = fitted_entry(context, 0, found.signatures[name], changes)
    return FunctionCheck(context, own_plan, entry).run()


def _takes_offsets(signature: Signature) -> bool:
    """Whether it takes an integer that is no tensor's size, or several tensors of integers.

    Generated values would not agree with its sizes, and a stray write can cause any later failure.
    """
    read = [parameter.type for parameter in signature.parameters if parameter.access != "out"]
    sizes = {dim for kind in signature.leaves if kind.kind == "tensor" for dim in kind.dims or ()}
    integers = [kind for kind in read if kind.dtype in ("int32", "int64")]
    has_scalar = any(
        kind.kind == "scalar" and sizes.isdisjoint(kind.dims or ()) for kind in integers
    )
    return has_scalar or sum(kind.kind == "tensor" for kind in integers) > 1

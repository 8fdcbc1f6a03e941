"""Lists the functions that a user of a module can call, and finds which of them a pass changed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from relaywatch.check.context import Context
from relaywatch.check.executions.program import ChangedStep
from relaywatch.check.plan import ModulePlan
from relaywatch.data.signature import Signature
from relaywatch.data.snapshot import Snapshot
from relaywatch.execute.failure import Failure
from relaywatch.execute.jobs import FindCalled, GetSignatures, HashFunction

_WEIGHT_TRANSFORM = "transform_params"  # it is run with the function whose weights it prepares


@dataclass(frozen=True)
class PublicFunction:
    """A public function, and the changes from the one that adds it to the last that keeps it."""

    signature: Signature
    changes: Sequence[ChangedStep]
    is_changed: bool  # itself, or anything that it calls


def other_public_functions(
    context: Context, plan: ModulePlan, besides: Sequence[str]
) -> Iterator[PublicFunction]:
    """Yield the public functions that are not named in `besides`.

    A kernel, or a function that a pass adds, is left out if another function calls it. It is then
    run by that one, on the arguments that it is meant for. So is a function from the step on that
    turns it into such a kernel.
    """

    @cache
    def called_at(at: int) -> frozenset[str]:
        called = context.pool.ask(FindCalled(plan.changes[at].snapshot))
        return frozenset() if isinstance(called, Failure) else called

    def hashes_at(at: int, name: str) -> Mapping[str, str]:
        hashes = context.pool.ask(HashFunction(plan.changes[at].snapshot, name))
        return {} if isinstance(hashes, Failure) else hashes

    def has_ended(signature: Signature, at: int) -> bool:
        change, name = plan.changes[at], signature.name
        signatures = plan.signatures.get(change.position)
        if signatures is None or name in signatures:
            return False
        if name not in change.snapshot.kernels:
            return True
        return not signature.is_kernel and name in called_at(at)  # as `FuseTIR` leaves it

    first_seen: dict[str, tuple[Signature, int]] = {}
    for at, change in enumerate(plan.changes):
        for name, signature in plan.signatures.get(change.position, {}).items():
            if at == 0 or not (signature.is_kernel or name.endswith(_WEIGHT_TRANSFORM)):
                first_seen.setdefault(name, (signature, at))
    if plan.original is not None and plan.original.graph is not None:
        uncalled = {n: k for n, k in plan.original.kernels.items() if n not in called_at(0)}
        found = context.pool.ask(GetSignatures(Snapshot(None, uncalled))) if uncalled else None
        if found is not None and not isinstance(found, Failure):
            first_seen |= {name: (signature, 0) for name, signature in found.signatures.items()}
    for name, (signature, start) in first_seen.items():
        if name in besides or not signature.is_public:
            continue
        if (start or signature.is_kernel) and name in called_at(start):
            continue
        end = next((at for at in range(start, len(plan.changes)) if has_ended(signature, at)), None)
        later = range(start + 1, end or len(plan.changes))
        first = hashes_at(start, name)
        is_changed = any(not first or hashes_at(at, name) != first for at in later)
        yield PublicFunction(signature, plan.changes[start:end], is_changed)

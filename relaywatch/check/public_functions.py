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
from relaywatch.execute.jobs import FunctionFacts, GetFunctionFacts, GetSignatures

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
    run by that one, on the arguments that it is meant for.
    """

    @cache
    def facts_at(at: int) -> Mapping[str, FunctionFacts]:
        facts = context.pool.ask(GetFunctionFacts(plan.changes[at].snapshot))
        return {} if isinstance(facts, Failure) else facts

    def is_called(name: str, at: int) -> bool:
        return any(name in facts.callees for other, facts in facts_at(at).items() if other != name)

    first_seen: dict[str, tuple[Signature, int]] = {}
    for at, change in enumerate(plan.changes):
        for name, signature in plan.signatures.get(change.position, {}).items():
            if at == 0 or not (signature.is_kernel or name.endswith(_WEIGHT_TRANSFORM)):
                first_seen.setdefault(name, (signature, at))
    if plan.original is not None and plan.original.graph is not None:
        uncalled = {n: k for n, k in plan.original.kernels.items() if not is_called(n, 0)}
        found = context.pool.ask(GetSignatures(Snapshot(None, uncalled))) if uncalled else None
        if found is not None and not isinstance(found, Failure):
            first_seen |= {name: (signature, 0) for name, signature in found.signatures.items()}
    for name, (signature, start) in first_seen.items():
        if name in besides or not signature.is_public:
            continue
        if (start or signature.is_kernel) and is_called(name, start):
            continue
        end = next((at for at in range(start, len(plan.changes)) if _lacks(plan, at, name)), None)
        later = range(start + 1, end or len(plan.changes))
        first = _closure(facts_at(start), name)
        is_changed = any(not first or _closure(facts_at(at), name) != first for at in later)
        yield PublicFunction(signature, plan.changes[start:end], is_changed)


def _lacks(plan: ModulePlan, at: int, name: str) -> bool:
    change = plan.changes[at]
    signatures = plan.signatures.get(change.position)
    return signatures is not None and name not in signatures and name not in change.snapshot.kernels


def _closure(facts: Mapping[str, FunctionFacts], name: str) -> dict[str, str]:
    """The digests of a function and of all that it calls."""
    digests, pending = {}, [name]
    while pending:
        if (name := pending.pop()) in facts and name not in digests:
            digests[name] = facts[name].digest
            pending += facts[name].callees
    return digests

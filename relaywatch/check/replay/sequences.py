"""Chooses the calls to replay on one module, and fits them to its first snapshot."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from relaywatch.check.argument_maps import ArgumentMaps, map_arguments
from relaywatch.check.context import Context
from relaywatch.check.entries import Entries
from relaywatch.check.executions.program import ChangedStep
from relaywatch.check.plan import ModulePlan
from relaywatch.data.calls import RecordedCall, without
from relaywatch.data.recording import Skip
from relaywatch.data.signature import Signature, Sizes
from relaywatch.data.tensors import Value
from relaywatch.inputs.lazy_parameters import TRANSFORM
from relaywatch.inputs.recorded import original_inputs
from relaywatch.inputs.signature_changes import ArgumentMap
from relaywatch.results import InputSource, SkipCode

# What a built module may call its only kernel.
_ENTRY_NAMES = ("main", "__tvm_main__", "__tvm_ffi_main__", "default_function")


@dataclass(frozen=True)
class CallSequence:
    """Calls to replay together, with arguments for the first of `changes`."""

    calls: Sequence[RecordedCall]
    changes: Sequence[ChangedStep]
    maps: Mapping[int, Mapping[str, ArgumentMap]]  # by position and function
    sizes: Mapping[int, Sizes]  # by a call's key
    source: InputSource
    gap: Skip | None = None  # why some steps that have these functions are not among `changes`
    misfits: Sequence[RecordedCall] = field(default_factory=tuple)  # these were left out

    def signature(self, function: str) -> Signature:
        """Return a function's signature in the first snapshot."""
        return self.maps[self.changes[0].position][function].signature


class Sequences:
    """Makes the sequences of one module."""

    def __init__(self, context: Context, plan: ModulePlan, entries: Entries) -> None:
        self._context, self._plan = context, plan
        self._functions: dict[str, tuple[Signature, Sequence[ChangedStep]]] = {}
        for at, change in enumerate(plan.changes):
            for name, signature in plan.signatures.get(change.position, {}).items():
                if signature.is_public or at == 0:
                    self._functions.setdefault(name, (signature, plan.changes[at:]))
        self._functions |= {e.name: (e.signature, e.changes) for e in entries.chosen}
        self._maps: dict[tuple[str, int], ArgumentMaps] = {}

    @property
    def functions(self) -> list[str]:
        """The names of the functions that can be called."""
        return list(self._functions)

    def function_named(self, name: str) -> str | None:
        """Return the function that a built module runs under this name, if there is one."""
        if name in self._functions:
            return name
        is_lone_kernel = [signature.is_kernel for signature in self._plan.functions.values()]
        is_entry = name in _ENTRY_NAMES and is_lone_kernel == [True]
        return next(iter(self._plan.functions)) if is_entry else None

    def of(self, recorded: Sequence[RecordedCall], source: InputSource) -> Iterator[CallSequence]:
        """Yield the calls that share objects as one sequence, and each function's other calls."""
        calls = self._own(recorded)
        used = {each.call for call in calls for each in call.objects}
        groups: dict[str | None, list[RecordedCall]] = {}
        for call in calls:
            if call.objects or call.key in used:
                groups.setdefault(None, []).append(call)
            elif not call.is_runtime and not self._only_prepares_weights(call.function):
                groups.setdefault(call.function, []).append(call)
        wanted = self._context.options.entry
        for group in groups.values():
            names = {call.function for call in group if not call.is_runtime}
            if names and (wanted in names or wanted not in self._plan.functions):
                yield self.fitted(group, calls, source)

    def _only_prepares_weights(self, function: str) -> bool:
        return function.endswith(TRANSFORM) and function not in self._plan.functions

    def _own(self, recorded: Sequence[RecordedCall]) -> list[RecordedCall]:
        named = {call.key: self.function_named(call.function) for call in recorded}
        foreign = {
            call.key
            for call in recorded
            if not (call.is_runtime or (named[call.key] and self._plan.number in call.modules))
        }
        kept = without(recorded, foreign)
        return [replace(call, function=named[call.key] or call.function) for call in kept]

    def fitted(
        self, group: Sequence[RecordedCall], calls: Sequence[RecordedCall], source: InputSource
    ) -> CallSequence:
        """Return `group`, which is part of `calls`, from the first snapshot that its calls fit.

        They may fit only after a step whose change of signature cannot be followed.
        """
        names = list(dict.fromkeys(call.function for call in group if not call.is_runtime))
        spans = [{change.position for change in self._functions[name][1]} for name in names]
        changes = [c for c in self._plan.changes if all(c.position in span for span in spans)]
        gap = None
        while changes and changes[0].position in self._plan.signatures:
            maps = {name: self._maps_from(name, changes) for name in names}
            reached = [
                c for c in changes if all(c.position in m.by_position for m in maps.values())
            ]
            gap = gap or next(filter(None, (each.failure for each in maps.values())), None)
            found = _fitted(group, calls, reached, maps, source)
            changes = changes[len(reached) :]
            if not (found.misfits and changes):
                return replace(found, gap=gap)
        gap = gap or Skip(SkipCode.SIGNATURE_CHANGED, "no one snapshot has all their functions")
        return CallSequence((), (), {}, {}, source, gap, group)

    def _maps_from(self, name: str, changes: Sequence[ChangedStep]) -> ArgumentMaps:
        start = changes[0].position
        if (name, start) not in self._maps:
            signature, own = self._functions[name]
            later = [change for change in own if change.position >= start]
            self._maps[name, start] = map_arguments(self._context, self._plan, signature, later)
        return self._maps[name, start]


def _fitted(
    group: Sequence[RecordedCall],
    calls: Sequence[RecordedCall],
    changes: Sequence[ChangedStep],
    maps: Mapping[str, ArgumentMaps],
    source: InputSource,
) -> CallSequence:
    by_position = {
        change.position: {name: each.by_position[change.position] for name, each in maps.items()}
        for change in changes
    }
    versions = {
        name: list({id(at[name]): at[name] for at in by_position.values()}.values())
        for name in maps
    }
    keys, fitted, misfits = {call.key for call in group}, [], []
    sizes: dict[int, Sizes] = {}
    latest: dict[str, tuple[Value, ...]] = {}
    for call in calls:
        latest[call.function] = call.arguments
        if call.key not in keys:
            continue
        if not call.is_runtime:
            name = call.function
            if found := original_inputs(call, versions[name], maps[name].bindings, latest):
                call, sizes[call.key] = replace(call, arguments=found[0], names=()), found[1]
            else:
                misfits.append(call)
        fitted.append(call)
    kept = without(fitted, {call.key for call in misfits})
    return CallSequence(kept, changes, by_position, sizes, source, None, misfits)

"""A sequence of real calls, as a program that every snapshot of a module runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from relaywatch.check.executions.program import FunctionProgram
from relaywatch.data.calls import RecordedCall
from relaywatch.data.execution import POISON_BYTES, Call, Run
from relaywatch.data.signature import Signature
from relaywatch.inputs.signature_changes import ArgumentMap


def calls_for(
    recorded: Sequence[RecordedCall], maps: Mapping[str, ArgumentMap], *, swapped: bool = False
) -> tuple[Call, ...]:
    """Return the calls for the snapshot whose functions have these maps."""
    return tuple(
        Call(
            call.arguments if call.is_runtime else maps[call.function].arguments(call.arguments),
            POISON_BYTES[(call.number + swapped) % len(POISON_BYTES)],
            call.function,
            call.key,
        )
        for call in recorded
    )


@dataclass(frozen=True)
class ReplayProgram(FunctionProgram):
    """Its own `argument_sets` and `argument_maps` are those of a script, which takes no inputs.

    The arguments of `recorded` are for the first snapshot.
    """

    recorded: Sequence[RecordedCall] = ()
    maps: Mapping[int, Mapping[str, ArgumentMap]] = field(default_factory=dict)  # by position
    updated: Mapping[str, frozenset[int]] = field(default_factory=dict)  # inputs that are results

    def calls(self, position: int, *, swapped: bool = False) -> tuple[Call, ...]:
        """Return the calls for a snapshot. With `swapped`, each has the other poison byte."""
        return calls_for(self.recorded, self.maps[position], swapped=swapped)

    @property
    def functions(self) -> list[str]:
        """The module's functions that are called."""
        return list(dict.fromkeys(call.function for call in self.recorded if not call.is_runtime))

    @property
    def has_state(self) -> bool:
        """Whether a call needs those before it."""
        return any(call.objects for call in self.recorded)

    def function_of(self, call: int) -> str:
        """Return the function that one of the calls is of."""
        return self.recorded[call].function

    def result_names(self, position: int, call: int, updated: Sequence[int]) -> Mapping[int, str]:
        """Return the arguments of one call that count as results, by their place."""
        recorded = self.recorded[call]
        own = self.updated.get(recorded.function, frozenset())
        if recorded.is_runtime:
            return {index: f"argument {index}" for index in own}
        name = recorded.function
        return self.maps[position][name].places_of(own, self.signature_of(name))

    def signature_of(self, function: str) -> Signature:
        """Return the signature that one of `functions` has in the first snapshot."""
        return self.maps[min(self.maps)][function].signature

    def after_baseline(self, baseline: Run) -> ReplayProgram:
        """Return the program with the inputs that the baseline changes as results."""
        updated: dict[str, frozenset[int]] = {}
        for call, result in zip(self.recorded, baseline.calls, strict=True):
            pairs = enumerate(zip(call.arguments, result.arguments, strict=True))
            changed = {index for index, (old, new) in pairs if new not in (None, old)}
            if not call.is_runtime:
                parameters = self.signature_of(call.function).parameters
                changed |= {index for index, p in enumerate(parameters) if p.access != "in"}
            updated[call.function] = updated.get(call.function, frozenset()) | changed
        return replace(self, updated=updated, usual_seconds=baseline.seconds)

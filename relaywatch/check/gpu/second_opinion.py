"""Adds what the simulator finds in a kernel to what a real GPU has found."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from relaywatch.check.steps.outcome import Outcome, skipped
from relaywatch.check.steps.search import ALREADY_BROKEN
from relaywatch.results import FindingKind

# Faults that a device shows only by luck. On values, the device itself is believed.
_HIDDEN = (FindingKind.RACE, FindingKind.UNINITIALISED, FindingKind.OUT_OF_BOUNDS)


def with_second_opinion(
    on_device: Mapping[int, Outcome], simulated: Mapping[int, Outcome]
) -> dict[int, Outcome]:
    """Return the device's outcomes, with the first fault that the simulator detects."""
    found = dict(on_device)
    first = min((at for at, each in simulated.items() if each.status.is_wrong), default=None)
    if first is None or simulated[first].kind not in _HIDDEN:
        return found
    if any(each.status.is_wrong for at, each in found.items() if at < first):
        return found
    reason = f"in the simulator, {simulated[first].reason}"
    if found[first].status.is_wrong:
        both = "; ".join(filter(None, [found[first].reason, reason]))
        return found | {first: replace(found[first], reason=both)}
    later = (at for at, each in found.items() if at > first and each.status.is_wrong)
    return (
        found
        | dict.fromkeys(later, skipped(ALREADY_BROKEN))
        | {first: replace(simulated[first], reason=reason)}
    )

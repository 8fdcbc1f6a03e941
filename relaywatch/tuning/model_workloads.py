"""Gets from a model the computations of which an auto_scheduler log has only hashes."""

from __future__ import annotations

from collections.abc import Sequence

from relaywatch.data.tuning import Record
from relaywatch.errors import Unsupported, UsageError
from relaywatch.ir.tuners import adapter, building
from relaywatch.results.tuning import Tuner
from relaywatch.tuning.child import TuningChild
from relaywatch.tuning.recorded_build import target_for


def model_sources(
    child: TuningChild, model: str | None, records: Sequence[Record], target: str | None
) -> dict[str, str]:
    """Return the computations of the model's auto_scheduler workloads, by their keys.

    `model` is a module as text. Without it, or without such records, the result is empty.
    """
    sources: dict[str, str] = {}
    for logged in {record.target for record in records if record.tuner is Tuner.AUTO_SCHEDULER}:
        try:
            sources |= {} if model is None else child.call(_workloads_in, model, logged, target)
        except Unsupported as error:
            raise UsageError(f"Bad --model: its tasks cannot be extracted ({error}).") from error
    return sources


def _workloads_in(model: str, target: str, chosen_target: str | None) -> dict[str, str]:
    """Extract the model's tasks for one target. This runs in the `TuningChild`."""
    module = building.module_from_text(model)
    found = adapter(Tuner.AUTO_SCHEDULER).sources_in(module, target_for(target, chosen_target))
    return dict(found)

"""Keeps the simulator to a large program's smaller kernels, unless the user has asked for all."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import accumulate

from relaywatch.check.context import Context
from relaywatch.data.cost import Cost
from relaywatch.data.device import SIMULATED, SIMULATOR, Device
from relaywatch.data.snapshot import Snapshot
from relaywatch.execute.jobs import EstimateCost

# In loop iterations, over all the calls. A million adds one to two seconds to a check.
_WHOLE_PROGRAM, _PART_OF_A_PROGRAM = 120_000_000, 20_000_000
_LEAST_STORES = 500_000  # since tiles are padded, a small kernel does far more than its iterations


def fitted_to_calls(
    context: Context,
    device: Device | None,
    snapshot: Snapshot,
    calls: Iterable[tuple[str, Mapping[str, int]]],
) -> Device | None:
    """Return the device, with a lower `most_stores` if simulating all the calls would take long.

    Each call is a function of the snapshot, and its sizes.
    """
    options = context.options
    if device != SIMULATED or options.device.kind == SIMULATOR or options.effort == "thorough":
        return device
    costs = [context.pool.ask(EstimateCost(snapshot, name, sizes)) for name, sizes in calls]
    nodes = sorted(n for cost in costs if isinstance(cost, Cost) for n in cost.node_iterations)
    if sum(nodes) <= _WHOLE_PROGRAM:
        return device
    pairs = zip(nodes, accumulate(nodes), strict=True)
    too_large = next(node for node, total in pairs if total > _PART_OF_A_PROGRAM)
    largest = max((node for node in nodes if node < too_large), default=0)
    # With room for the stores that fill a tile, but not for a kernel of the next size.
    limit = max(_LEAST_STORES, min(2 * largest, too_large))
    return replace(SIMULATED, most_stores=min(limit, SIMULATED.most_stores))

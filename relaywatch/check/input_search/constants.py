"""Gathers the constants of all the snapshots of a function."""

from __future__ import annotations

from collections import defaultdict

from relaywatch.check.executions.runner import FunctionRunner
from relaywatch.data.constants import Constants
from relaywatch.data.snapshot import Kernel
from relaywatch.execute.failure import Failure
from relaywatch.execute.jobs import FindConstants
from relaywatch.inputs.search.constants import graph_constants
from relaywatch.results import WarningCode


def constants_by_position(runner: FunctionRunner) -> dict[int, Constants]:
    """Return, for each change, constants that include all those that it adds."""
    program, found = runner.program, defaultdict[int, Constants](Constants)
    versions: dict[str, dict[Kernel, int]] = defaultdict(dict)
    for position, change in program.changes.items():
        has_own_graph = change.snapshot.graph is not None and not change.is_tir_only
        graph = runner.dataflow(position) if has_own_graph else None
        found[position] |= graph_constants(graph) if graph else Constants()
        part = runner.context.part_for(change.snapshot, set(program.functions))
        for name, kernel in part.kernels.items():
            versions[name].setdefault(Kernel(kernel.source), position)
    for positions in versions.values():
        added = runner.context.pool.ask(FindConstants(tuple(positions)))
        if isinstance(added, Failure):
            message = f"The search could not read a kernel's constants: {added.reason}"
            runner.context.warnings.add(WarningCode.INTERNAL_ERROR, message)
        else:
            for position, constants in zip(positions.values(), added, strict=True):
                found[position] |= constants
    return found

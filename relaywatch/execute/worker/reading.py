"""Answers the jobs that read a snapshot, and run nothing."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from relaywatch.data.constants import Constants
from relaywatch.data.cost import Cost
from relaywatch.data.graph import Graph, Node
from relaywatch.data.signature import Signature, Type
from relaywatch.data.snapshot import GraphSource, Kernel, Snapshot
from relaywatch.execute import jobs
from relaywatch.ir.cost import cost_of
from relaywatch.ir.dialects import dialect_named, dialect_of_snapshot
from relaywatch.ir.modules import ModuleView, saved_digest
from relaywatch.ir.printing import kernel_text, module_text
from relaywatch.ir.protocol import LoadedGraph
from relaywatch.ir.tir.analysis.contents import KernelContents
from relaywatch.ir.tir.analysis.uses import ParameterUses
from relaywatch.ir.tir.kernel import load
from relaywatch.ir.tir.nodes import is_packed

_CACHED_GRAPHS = 64


class SnapshotReader:
    """Keeps the graphs that one check has loaded. `graph` gives one."""

    def __init__(self) -> None:
        self.graph = lru_cache(_CACHED_GRAPHS)(_load_graph)

    def signatures(self, job: jobs.GetSignatures) -> jobs.Signatures:
        """Answer `GetSignatures`."""
        snapshot = job.snapshot
        if snapshot.graph is None:
            found = {name: _kernel_signature(name, k) for name, k in snapshot.kernels.items()}
            return jobs.Signatures({name: item for name, item in found.items() if item})
        graph = self.graph(snapshot.graph)
        signatures = {signature.name: signature for signature in graph.signatures()}
        return jobs.Signatures(signatures, graph.well_formed_error(snapshot.kernels))

    def called(self, job: jobs.FindCalled) -> frozenset[str]:
        """Answer `FindCalled`."""
        snapshot, functions = job.snapshot, self._graph_functions(job.snapshot)
        callers = {**snapshot.kernels, **functions}
        return frozenset().union(*(_callees(snapshot, f) - {name} for name, f in callers.items()))

    def hashes(self, job: jobs.HashFunction) -> dict[str, str]:
        """Answer `HashFunction`."""
        functions = {**job.snapshot.kernels, **self._graph_functions(job.snapshot)}
        hashes, pending = {}, [job.name]
        while pending:
            if (name := pending.pop()) in functions and name not in hashes:
                found = functions[name]
                is_kernel = isinstance(found, Kernel)
                hashes[name] = found.source.digest if is_kernel else saved_digest(found)
                pending += _callees(job.snapshot, found)
        return hashes

    def _graph_functions(self, snapshot: Snapshot) -> dict[str, Any]:
        return (
            dict(ModuleView.of(self.graph(snapshot.graph).module).graph) if snapshot.graph else {}
        )

    def dataflow(self, job: jobs.GetDataflow) -> Graph:
        """Answer `GetDataflow`. A kernel is a graph of one call."""
        snapshot = job.snapshot
        if snapshot.graph is not None and job.entry not in snapshot.kernels:
            return self.graph(snapshot.graph).dataflow(job.entry, snapshot.kernels)
        uses = ParameterUses(load(snapshot.kernels[job.entry]).function)
        parameters = uses.signature(job.entry).parameters
        nodes = [Node("parameter", p.name, "parameter", p.type) for p in parameters]
        inputs, constraints = tuple(range(len(nodes))), tuple(uses.constraints())
        writes = tuple(at for at, parameter in enumerate(parameters) if parameter.access != "in")
        name, nothing = job.entry, Type("tuple")
        kernel = Node("kernel", name, name, nothing, inputs, constraints=constraints, writes=writes)
        return Graph((*nodes, kernel), (len(nodes),))

    def cost(self, job: jobs.EstimateCost) -> Cost:
        """Answer `EstimateCost`."""
        graph = self.dataflow(jobs.GetDataflow(job.snapshot, job.entry))
        return cost_of(graph, job.snapshot.kernels, job.sizes)

    def constants(self, job: jobs.FindConstants) -> tuple[Constants, ...]:
        """Answer `FindConstants`. What packing adds only checks the arguments, and is left out."""
        added, seen, was_packed = [], Constants(), False
        for kernel in job.versions:
            contents = KernelContents(kernel.source.text)
            is_packed_now = "calling_conv" in contents.strings
            is_packing = is_packed_now and not was_packed
            added.append(Constants() if is_packing else contents.constants - seen)
            seen, was_packed = seen | contents.constants, is_packed_now
        return tuple(added)

    def text(self, job: jobs.PrintIR) -> str:
        """Answer `PrintIR`."""
        if isinstance(job.part, Kernel):
            return kernel_text(load(job.part).function)
        return module_text(self.graph(job.part).module)

    def lowered_kernels(self, job: jobs.FindLowered) -> frozenset[str]:
        """Answer `FindLowered`."""
        return frozenset(name for name, k in job.kernels.items() if load(k).is_ready_for_codegen)


def _callees(snapshot: Snapshot, function: Any) -> frozenset[str]:
    """The names that a saved kernel or a graph-level function uses."""
    if isinstance(function, Kernel):
        return load(function).callee_names
    variables = dialect_of_snapshot(snapshot).editor.callees(function)
    return frozenset(str(variable.name_hint) for variable in variables)


def _load_graph(source: GraphSource) -> LoadedGraph:
    return dialect_named(source.dialect).load(source)


@lru_cache(4096)
def _kernel_signature(name: str, kernel: Kernel) -> Signature | None:
    function = load(kernel).function
    return None if is_packed(function) else ParameterUses(function).signature(name)

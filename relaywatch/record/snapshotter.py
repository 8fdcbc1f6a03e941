"""Turns live modules into snapshots, saving only the functions that changed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from relaywatch.data.snapshot import GraphSource, Kernel, Snapshot
from relaywatch.data.tensors import Tensor
from relaywatch.ir.compat.arrays import to_numpy
from relaywatch.ir.dialects import dialect_of
from relaywatch.ir.kernels import is_same_kernel, save_kernel
from relaywatch.ir.modules import ModuleView, is_part_of, on_deep_stack, same_objects


@dataclass(frozen=True)
class _SavedKernel:
    function: Any
    callees: dict[str, Any]
    kernel: Kernel


class Snapshotter:
    """Saves the successive states of one module."""

    def __init__(self) -> None:
        self._kernels: dict[str, _SavedKernel] = {}
        self._graph: tuple[ModuleView, GraphSource] | None = None
        self._weights: dict[Any, Tensor] = {}

    def snapshot(self, view: ModuleView) -> Snapshot:
        """Return the module as a snapshot, reusing the text of each function that is unchanged."""
        kernels = {name: self._kernel(name, view) for name in sorted(view.kernels)}
        return Snapshot(self._graph_source(view) if view.graph else None, kernels)

    def _kernel(self, name: str, view: ModuleView) -> Kernel:
        function, saved = view.kernels[name], self._kernels.get(name)
        if (
            saved is not None
            and is_part_of(saved.callees, view.kernels)
            and (saved.function.same_as(function) or is_same_kernel(saved.function, function))
        ):
            kernel, callees = saved.kernel, saved.callees
        else:
            kernel, callees = save_kernel(function, view.kernels)
        self._kernels[name] = _SavedKernel(function, callees, kernel)
        return kernel

    def _graph_source(self, view: ModuleView) -> GraphSource:
        if self._graph is not None and same_objects(self._graph[0].graph, view.graph):
            return self._graph[1]
        source = self._save_graph(view)
        if self._graph is not None and source.identity is not None:
            source = self._graph[1] if self._graph[1].identity == source.identity else source
        self._graph = (view, source)
        return source

    def _save_graph(self, view: ModuleView) -> GraphSource:
        dialects = [dialect_of(function) for function in view.graph.values()]
        known, self._weights = self._weights, {}

        def keep(data: Any) -> Tensor:
            # Tensors hash by identity, so a weight is read once however many snapshots hold it.
            weight = self._weights.get(data) or known.get(data) or Tensor.of(to_numpy(data))
            self._weights[data] = weight
            return weight

        return on_deep_stack(lambda: dialects[0].save(view, keep))

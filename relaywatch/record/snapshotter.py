"""Turns live modules into snapshots, saving only the functions that changed."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

from relaywatch.data.snapshot import GraphSource, Kernel, Snapshot
from relaywatch.errors import Unsupported
from relaywatch.ir.dialects import dialect_of
from relaywatch.ir.kernels import allocated_constants, is_same_kernel, save_kernel
from relaywatch.ir.modules import ModuleView, is_part_of, on_deep_stack, same_objects
from relaywatch.process.limits import cores
from relaywatch.record.constants import Constants

_NewKernel: TypeAlias = tuple[Kernel, dict[str, Any]]  # with its callees
_KERNELS_PER_THREAD, _MOST_THREADS = 4, 8


@dataclass(frozen=True)
class _SavedKernel:
    function: Any
    callees: dict[str, Any]
    kernel: Kernel
    constants: Constants


class Snapshotter:
    """Saves the successive states of one module."""

    def __init__(self) -> None:
        self._kernels: dict[str, _SavedKernel] = {}
        self._graph: tuple[ModuleView, GraphSource] | None = None
        self._constants = Constants()

    def snapshot(self, view: ModuleView) -> Snapshot:
        """Return the module as a snapshot, reusing the text of each function that is unchanged."""
        names = sorted(view.kernels)
        changed = [name for name in names if not self._is_saved(name, view)]
        new = dict(zip(changed, _saved(changed, view), strict=True))
        kernels = {name: self._kernel(name, view, new.get(name)) for name in names}
        return Snapshot(self._graph_source(view) if view.graph else None, kernels)

    def forget_edited(self, view: ModuleView, *, is_quick: bool) -> bool:
        """Return whether a constant has been overwritten, and if so have it saved again.

        Only the kernels are looked at if `view` has no graph. See `Constants` for `is_quick`.
        """
        edited = [
            name
            for name, saved in self._kernels.items()
            if saved.constants and saved.constants.forget_edited(is_quick=is_quick)
        ]
        for name in edited:
            del self._kernels[name]
        if view.graph and self._constants.forget_edited(is_quick=is_quick):
            self._graph = None
            return True
        return bool(edited)

    def _is_saved(self, name: str, view: ModuleView) -> bool:
        function, saved = view.kernels[name], self._kernels.get(name)
        return (
            saved is not None
            and is_part_of(saved.callees, view.kernels)
            and (saved.function.same_as(function) or is_same_kernel(saved.function, function))
        )

    def _kernel(self, name: str, view: ModuleView, new: _NewKernel | None) -> Kernel:
        function = view.kernels[name]
        if new is None:
            saved = self._kernels[name]
            if saved.function.same_as(function):
                return saved.kernel
            kernel, callees, constants = saved.kernel, saved.callees, saved.constants
            may_have_others = bool(constants)
        else:
            (kernel, callees), may_have_others = new, True
        if may_have_others:
            constants = Constants()
            for data in allocated_constants(kernel, [function, *callees.values()]):
                with suppress(Unsupported):
                    constants.keep(data)
        self._kernels[name] = _SavedKernel(function, callees, kernel, constants)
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
        constants = self._constants = Constants(self._constants)
        try:
            return on_deep_stack(lambda: dialects[0].save(view, constants.keep))
        finally:
            constants.close()


def _saved(names: list[str], view: ModuleView) -> list[_NewKernel]:
    """Saves many kernels on several threads, since TVM releases the GIL while it writes JSON."""

    def save(name: str) -> _NewKernel:
        return save_kernel(view.kernels[name], view.kernels)

    wanted = min(len(names) // _KERNELS_PER_THREAD, _MOST_THREADS)
    if wanted > 1 and (count := min(wanted, cores())) > 1:
        with suppress(RuntimeError), ThreadPoolExecutor(count) as threads:  # none may be allowed
            return list(threads.map(save, names))
    return list(map(save, names))

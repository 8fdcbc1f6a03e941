"""Stands in for the VM's CUDA graph functions, since a snapshot's graph runs on the host."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from tvm import relax

from relaywatch.ir.compat.registry import find_function
from relaywatch.ir.relax.nodes import callee_name, op_name

RUN, ALLOCATE = "relaywatch.run_captured", "relaywatch.cached_allocation"
_REPLACEMENTS = {
    "vm.builtin.cuda_graph.run_or_capture": RUN,
    "vm.builtin.cuda_graph.get_cached_alloc": ALLOCATE,
}


def without_cuda_graph(call: Any) -> Any | None:
    """Return a call of `RUN` or `ALLOCATE` in place of a CUDA graph function's, or else None."""
    if op_name(call) != "relax.call_builtin_with_ctx":
        return None
    callee, *arguments = call.args
    if (name := _REPLACEMENTS.get(callee_name(callee))) is None:
        return None
    return relax.op.call_builtin_with_ctx(name, *arguments, ty_args=list(call.ty_args))


class CudaGraphs:
    """What one VM has allocated and captured."""

    def __init__(self) -> None:
        self._allocations: dict[int, Any] = {}
        self._captures: dict[Hashable, tuple[list[Any], Any]] = {}

    def allocate(self, machine: Any, function: Any, index: int) -> Any:
        """Return what the function returned when it was first called."""
        if index not in self._allocations:
            self._allocations[index] = _invoke()(machine, function)
        return self._allocations[index]

    def run(self, machine: Any, function: Any, arguments: Any, index: int, shape: Any = ()) -> Any:
        """Call the function. As with a captured graph, later calls use the first one's tensors."""
        key = index, tuple(shape)
        if key in self._captures:
            _invoke()(machine, function, *self._captures[key][0])
        else:
            self._captures[key] = list(arguments), _invoke()(machine, function, *arguments)
        return self._captures[key][1]


def _invoke() -> Callable[..., Any]:
    function: Callable[..., Any] | None = find_function("vm.builtin.invoke_closure")
    assert function is not None
    return function

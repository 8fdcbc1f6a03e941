"""Translates the loops and attributes that bind a variable to a thread, and the host's launches."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from .. import control, functions, nodes
from ..batch import uniform
from ..errors import Fault, NoOpinion
from ..machine import Machine, Thunk
from .launch import AXES, launch

_VIRTUAL = ("vthread", "cthread")
_DYNAMIC_SHARED = "use_dyn_shared_memory"


def bound(machine: Machine, tag: str, variable: Any, start: Any, extent: Any, body: Any) -> Thunk:
    """Translate a statement that runs `body` with `variable` as a thread's index along an axis.

    The outermost one launches all the threads that any within it name. The others only read the
    index, as they will once TVM has unified them.
    """
    gpu, key, size = machine.gpu, nodes.identity(variable), machine.translate(extent)
    offset = machine.translate(start) if start is not None else None
    first, is_virtual = len(gpu.extents), tag.startswith(_VIRTUAL)
    first_attribute = len(gpu.attribute_variables)
    if not is_virtual:
        gpu.tags[key] = tag
        gpu.extents.append((tag, size))
    with machine.translating(usual_scope="shared" if tag.startswith("blockIdx") else "local"):
        inner = machine.translate(body)
    if is_virtual:
        return _virtual(machine, tag, key, size, inner)
    axes = gpu.extents[first:]
    # TE schedules use an attribute's variable anywhere in the kernel, as generated code may.
    within = {
        k: gpu.tags[k] for k in gpu.attribute_variables[first_attribute:] if gpu.tags.get(k) in AXES
    }

    def in_thread() -> None:
        grid, batch = gpu.launch, machine.batch
        assert grid is not None
        assert batch is not None
        if tag not in AXES:
            raise NoOpinion(f"unsupported thread axis {tag}")
        index, count = grid.index(tag, batch), uniform(size(), f"the extent of {tag}")
        for other, axis in within.items():
            machine.variables.bind(other, grid.index(axis, batch))
        machine.variables.bind(key, index if offset is None else index + offset())
        if count >= grid.extents[tag]:
            inner()
        elif grid.is_fixed:
            raise Fault(f"{tag} is launched with {grid.extents[tag]}, but its extent is {count}")
        else:
            control.when(machine, index < count, inner)

    def run() -> None:
        if gpu.launch is not None:
            in_thread()
        else:
            launch(machine, _largest(axes), in_thread)

    return control.scoped(machine, key, run)


def _largest(axes: Sequence[tuple[str, Thunk]]) -> dict[str, int]:
    extents: dict[str, int] = {}
    for tag, size in axes:
        try:
            extents[tag] = max(extents.get(tag, 0), size())
        except Fault:
            raise NoOpinion(f"the extent of {tag} is not known at the launch") from None
    return extents


def _virtual(machine: Machine, tag: str, key: int, size: Thunk, body: Thunk) -> Thunk:
    """Virtual threads are independent, so each thread runs its own in turn."""
    running, values = machine.gpu.virtual_threads, machine.variables.values
    is_unified = "." in tag  # a plain `vthread` is a new axis each time

    def one() -> None:
        running[tag] = values[key]
        body()

    def run() -> None:
        if is_unified and tag in running:
            values[key] = running[tag]
            body()
            return
        try:
            control.in_order(machine, key, range(uniform(size(), f"the extent of {tag}")), one)
        finally:
            running.pop(tag, None)

    return control.scoped(machine, key, run)


def launch_by_name(machine: Machine, name: str, values: Sequence[Any]) -> int:
    """Launch a device kernel. `values` are its arguments, and then its launch parameters."""
    function = machine.functions[name]
    tags, count = nodes.launch_parameters(function), len(function.params)
    if tags is None:
        raise NoOpinion("the kernel makes a packed call")
    if unknown := [tag for tag in tags if tag not in AXES and not tag.endswith(_DYNAMIC_SHARED)]:
        raise NoOpinion(f"unsupported launch parameter {unknown[0]}")
    if len(values) != count + len(tags):
        raise Fault(f"{name} is launched with {len(values)} values, and takes {count + len(tags)}")
    given = dict(zip(tags, values[count:], strict=True))
    extents = {tag: given[tag] for tag in tags if tag in AXES}
    shared_bytes = next((given[tag] for tag in tags if tag not in AXES), 0)
    body = partial(functions.run_callee, machine, name, values[:count])
    functions.body_of(machine, name)
    launch(machine, extents, body, shared_bytes, is_fixed=True)
    return 0

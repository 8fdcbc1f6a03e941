"""Translates loops, branches, and the jumps out of them."""

from typing import Any, NoReturn

from . import nodes
from .errors import NoOpinion
from .machine import Machine, Thunk, always


class Return(Exception):
    """Leaves a PrimFunc. Its argument is the value returned."""


class Break(Exception):
    """Leaves the innermost loop."""


class Continue(Exception):
    """Starts the next iteration of the innermost loop."""


def jump(signal: type[Exception], value: Thunk | None = None) -> Thunk:
    """Return a thunk that raises `Return`, `Break` or `Continue`, with the value if any."""

    def leave() -> NoReturn:
        raise signal(value() if value else None)

    return leave


def counted_loop(
    machine: Machine, variable: Any, start: Thunk, extent: Thunk, step: Thunk, body: Thunk
) -> Thunk:
    """Return a thunk that runs `body` for each value of a loop variable."""
    values, key = machine.variables.values, nodes.identity(variable)
    highest = nodes.type_of(variable)[0].highest

    def run() -> None:
        first, count, stride = start(), extent(), step()
        if stride <= 0 or first + count > highest:
            raise NoOpinion(f"the loop over {variable.name} may not end")
        outer = values.get(key)
        for value in range(first, first + count, stride):
            values[key] = value
            machine.step()
            try:
                body()
            except Continue:
                continue
            except Break:
                break
        if outer is None:
            values.pop(key, None)
        else:
            values[key] = outer

    return run


def for_loop(machine: Machine, node: Any) -> Thunk:
    """Translate `For`. Parallel, vectorized and unrolled loops all run in order."""
    thread = node.thread_binding
    if thread is not None and not str(thread.thread_tag).startswith("vthread"):
        raise NoOpinion("the kernel uses GPU threads")
    step = nodes.optional(node, "step")
    return counted_loop(
        machine,
        node.loop_var,
        machine.translate(node.min),
        machine.translate(node.extent),
        always(1) if step is None else machine.translate(step),
        machine.translate(node.body),
    )


def while_loop(machine: Machine, node: Any) -> Thunk:
    """Translate `While`."""
    condition, body = machine.translate(node.condition), machine.translate(node.body)

    def run() -> None:
        while condition():
            machine.step()
            try:
                body()
            except Continue:
                continue
            except Break:
                break

    return run


def branch(machine: Machine, condition: Any, if_true: Any, if_false: Any) -> Thunk:
    """Translate a conditional that evaluates only the chosen side. `if_false` may be None."""
    test, a = machine.translate(condition), machine.translate(if_true)
    b = always(None) if if_false is None else machine.translate(if_false)
    return lambda: a() if test() else b()

"""Translates loops, branches, and the jumps out of them."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from . import nodes
from .batch import defined, spread, uniform
from .errors import NoOpinion
from .independent_loops import Loop, ran_together
from .jumps import Break, Continue, Jump
from .machine import Machine, Thunk, always

_UNKNOWN_TRIPS = 16


def jump(signal: type[Jump], value: Thunk | None = None) -> Thunk:
    """Return a thunk that raises `Return`, `Break` or `Continue`, with the value if any."""

    def leave() -> NoReturn:
        raise signal(value() if value else None)

    return leave


def for_loop(machine: Machine, node: Any) -> Thunk:
    """Translate `For`. Parallel, vectorized and unrolled loops all give their result in order."""
    variable, step = node.loop_var, nodes.optional(node, "step")
    start, extent = machine.translate(node.min), machine.translate(node.extent)
    stride = always(1) if step is None else machine.translate(step)
    outer_trips, machine.trips, launches = machine.trips, 1, len(machine.gpu.extents)
    body = machine.translate(node.body)
    loop = Loop(nodes.identity(variable), body, machine.trips, len(machine.gpu.extents) > launches)
    machine.trips = max(
        outer_trips, machine.trips * (nodes.constant(node.extent) or _UNKNOWN_TRIPS)
    )
    scalar = nodes.type_of(variable)[0]
    loop.is_serial |= scalar.array_type is object

    def run() -> None:
        first, count, by = defined(start()), defined(extent()), uniform(stride(), "a loop's step")
        end = first + count
        is_ragged = type(end) is np.ndarray
        if by <= 0 or (end.max() if is_ragged else end) > scalar.highest:
            raise NoOpinion(f"the loop over {variable.name} may not end")
        if is_ragged:
            _ragged_loop(machine, loop, first, end, by)
        elif loop.is_serial or not ran_together(machine, loop, range(first, end, by)):
            in_order(machine, loop.key, range(first, end, by), body)

    return scoped(machine, loop.key, run)


def scoped(machine: Machine, key: int, body: Thunk) -> Thunk:
    """Return a thunk that runs `body`, and then gives a variable its earlier value, or none."""
    values = machine.variables.values

    def run() -> None:
        outer = values.get(key)
        body()
        if outer is None:
            values.pop(key, None)
        else:
            values[key] = outer

    return run


def in_order(machine: Machine, key: int, iterations: range, body: Thunk) -> None:
    """Run `body` for each value of a loop variable."""
    values = machine.variables.values
    for value in machine.paced(iterations):
        values[key] = value
        if not _iteration(machine, body):
            break


def _iteration(machine: Machine, body: Thunk) -> bool:
    """Runs the body once, and returns whether the loop goes on."""
    machine.step()
    try:
        body()
    except Continue:
        pass
    except Break:
        return False
    return True


def _ragged_loop(machine: Machine, loop: Loop, first: Any, end: Any, step: int) -> None:
    """Runs a loop whose bounds differ between the members of a batch."""
    batch, variables = machine.batch, machine.variables
    assert batch is not None
    following = spread(first, batch.size, np.int64)

    def goes_on() -> Any:
        nonlocal following
        assert machine.batch is not None
        places, current, following = machine.batch.places_in(batch), following, following + step
        variables.bind(loop.key, current[places])
        return current[places] < end[places]

    _repeat(machine, goes_on, loop.body)


def while_loop(machine: Machine, node: Any) -> Thunk:
    """Translate `While`."""
    condition, body = machine.translate(node.condition), machine.translate(node.body)
    return lambda: _repeat(machine, condition, body)


def _repeat(machine: Machine, condition: Thunk, body: Thunk) -> None:
    """Runs `body` for the members whose condition holds, until there are none."""
    batch = machine.batch
    try:
        while True:
            flags = defined(condition())
            if not (flags.any() if type(flags) is np.ndarray else flags):
                return
            if type(flags) is np.ndarray and not flags.all():
                assert batch is not None
                assert machine.batch is not None
                machine.batch = machine.batch.subset(flags.nonzero()[0])
            if not _iteration(machine, body):
                return
    except Jump:
        if machine.batch is not batch:
            raise NoOpinion("only some of the threads return") from None
        raise
    finally:
        machine.batch = batch


def when(machine: Machine, flags: Any, if_true: Thunk, if_false: Thunk | None = None) -> None:
    """Run one statement for the members whose flag is set, and the other for the rest."""
    if type(defined(flags)) is not np.ndarray:
        chosen = if_true if flags else if_false
        _ = chosen and chosen()
        return
    machine.within(flags.nonzero()[0], if_true)
    if if_false is not None:
        machine.within((flags == 0).nonzero()[0], if_false)


def branch(machine: Machine, node: Any) -> Thunk:
    """Translate `IfThenElse`."""
    test, if_true = machine.translate(node.condition), machine.translate(node.then_case)
    if_false = None if node.else_case is None else machine.translate(node.else_case)
    return lambda: when(machine, test(), if_true, if_false)


def requirement(condition: Thunk, error: Callable[[], Exception]) -> Thunk:
    """Return a thunk that raises unless the condition holds for every member."""

    def check() -> None:
        flags = defined(condition())
        if not (flags.all() if type(flags) is np.ndarray else flags):
            raise error()

    return check

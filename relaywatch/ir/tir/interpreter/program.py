"""Runs one call of a kernel."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import calls, expressions, nodes, statements
from .dtypes import Scalar, parse
from .errors import NoOpinion
from .functions import run_entry
from .machine import GpuState, Machine
from .memory import Indices, Memory, Pointer, aligned, point_at_all
from .store_log import StoreLog

Argument = NDArray[Any] | int | float

_TRANSLATORS = {**expressions.TRANSLATORS, **statements.TRANSLATORS, "Call": calls.translate_call}


@dataclass
class Work:
    """How much a call took, in the count that `max_stores` limits."""

    stores: int = 0


def interpret(
    functions: Mapping[str, Any],
    entry: str,
    arguments: Sequence[Argument],
    *,
    poison_byte: int,
    wide: bool = False,
    max_stores: int = 20_000,
    log: StoreLog | None = None,
    unrounded: Mapping[int, NDArray[Any]] | None = None,
    synced: frozenset[str] = frozenset(),
    work: Work | None = None,
) -> list[Argument]:
    """Call `functions[entry]`, updating its arrays in place, and return the arguments.

    Arrays are C-contiguous and may overlap. Scratch memory starts filled with `poison_byte`, and so
    does anything that a CPU reads from outside an allocation. With `wide`, every float is computed
    in float64, starting from the `unrounded` values of the arguments at those places, and float
    arrays are returned as float64 copies. Each lane of a vector store counts towards `max_stores`,
    and a batch counts as `Machine.count_batch` says. `log` is filled with the stores, and `work`
    with their count. `synced` are the scopes of a GPU's memory whose barriers have been placed.

    Raises `Fault` if the kernel certainly misbehaves, and `NoOpinion` if there is no one right
    answer or it cannot be found. Either may leave the arrays partly written.
    """
    values, gpu = _values(arguments, wide), GpuState(synced)
    if (target := nodes.gpu_target(functions.values())) is not None:
        # Some targets give 1 for a size that is not known, and then use no warp intrinsic.
        size = int(target.attrs.get("thread_warp_size", 1))
        gpu.warp_size = size if size > 1 else gpu.warp_size
    machine = Machine(functions, _TRANSLATORS, poison_byte, wide, max_stores, log, gpu)
    if log is not None:
        log.arguments = values
    with np.errstate(all="ignore"):
        for place, exact in (unrounded or {}).items():
            memory, at, scalar = _elements(arguments[place], values[place])
            memory.write(at, scalar, exact.reshape(-1))
        try:
            run_entry(machine, entry, arguments, values)
        except RecursionError:
            raise NoOpinion("the kernel nests too deeply") from None
        if work is not None:
            work.stores = machine.stores
        if not wide:
            return list(arguments)
        return [_unrounded(*pair) for pair in zip(arguments, values, strict=True)]


def _values(arguments: Sequence[Argument], wide: bool) -> list[Any]:
    arrays = [argument for argument in arguments if isinstance(argument, np.ndarray)]
    for array in arrays:
        parse(array.dtype.name)  # Refuses a type that is not supported.
    pointers = iter(point_at_all(arrays, wide))
    return [next(pointers) if isinstance(each, np.ndarray) else _number(each) for each in arguments]


def _number(argument: Any) -> int | float:
    return int(argument) if isinstance(argument, int | np.integer | np.bool_) else float(argument)


def _elements(array: Any, pointer: Pointer) -> tuple[Memory, Indices, Scalar]:
    scalar, allocation = parse(array.dtype.name)[0], pointer.allocation
    return allocation.memory, np.arange(array.size) + aligned(allocation.origin, scalar), scalar


def _unrounded(argument: Argument, pointer: Pointer) -> Argument:
    if not (isinstance(argument, np.ndarray) and parse(argument.dtype.name)[0].is_float):
        return argument
    memory, at, scalar = _elements(argument, pointer)
    return memory.read(at, scalar).reshape(argument.shape)

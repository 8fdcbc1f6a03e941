"""Runs one call of a kernel."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import calls, expressions, statements
from .dtypes import parse
from .errors import NoOpinion
from .functions import run_entry
from .machine import Machine
from .memory import Pointer, Shadow, point_at
from .store_log import StoreLog

Argument = NDArray[Any] | int | float

_TRANSLATORS = {**expressions.TRANSLATORS, **statements.TRANSLATORS, "Call": calls.translate_call}


def interpret(
    functions: Mapping[str, Any],
    entry: str,
    arguments: Sequence[Argument],
    *,
    poison_byte: int,
    wide: bool = False,
    max_stores: int = 20_000,
    log: StoreLog | None = None,
) -> list[Argument]:
    """Call `functions[entry]`, updating its arrays in place, and return the arguments.

    Arrays are C-contiguous and may overlap. Scratch memory starts filled with `poison_byte`, and so
    does anything read from outside an allocation. With `wide`, every float is computed in float64
    and float arrays are returned as unrounded float64 copies. Each lane of a vector store counts
    towards `max_stores`. `log` is filled with the stores.

    Raises `Fault` if the kernel certainly misbehaves, and `NoOpinion` if there is no one right
    answer or it cannot be found. Either may leave the arrays partly written.
    """
    shadow: Shadow | None = {} if wide else None
    values = [_value(argument, shadow) for argument in arguments]
    machine = Machine(functions, _TRANSLATORS, poison_byte, wide, max_stores, log)
    if log is not None:
        log.arguments = values
    with np.errstate(all="ignore"):
        try:
            run_entry(machine, entry, arguments, values)
        except RecursionError:
            raise NoOpinion("the kernel nests too deeply") from None
        if not wide:
            return list(arguments)
        return [_unrounded(*pair) for pair in zip(arguments, values, strict=True)]


def _value(argument: Argument, shadow: Shadow | None) -> Any:
    if isinstance(argument, np.ndarray):
        parse(argument.dtype.name)  # Refuses a type that is not supported.
        return point_at(argument, shadow)
    return int(argument) if isinstance(argument, int | np.integer | np.bool_) else float(argument)


def _unrounded(argument: Argument, pointer: Pointer) -> Argument:
    if not isinstance(argument, np.ndarray):
        return argument
    scalar = parse(argument.dtype.name)[0]
    if not scalar.is_float:
        return argument
    result = argument.astype(np.float64)
    flat, cells = result.reshape(-1), pointer.view(scalar)[0]
    # A large argument is mostly unwritten, so visit only the cells that have a shadow.
    offsets = (address - pointer.origin for address in pointer.shadow or ())
    for index in {offset // scalar.size for offset in offsets if 0 <= offset < argument.nbytes}:
        flat[index] = cells[index]
    return result

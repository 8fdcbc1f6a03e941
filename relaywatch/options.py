"""The arguments of `RelayWatch`, checked."""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from relaywatch.data.device import DeviceChoice
from relaywatch.device_names import parse_device
from relaywatch.errors import UsageError
from relaywatch.execute.store import CachePlace
from relaywatch.judge.budget import Budget
from relaywatch.record.folder import require_usable
from relaywatch.resources import parse_cache, parse_memory

Mode = Literal["every", "bisect"]
OnDrift = Literal["warn", "raise"]
_MOST_DEFAULT_JOBS = 4


@dataclass(frozen=True)
class Options:
    inputs: Mapping[str, Any] | tuple[Any, ...] = ()
    reference: Callable[..., Any] | tuple[Any, ...] | None = None
    entry: str | None = None
    device: DeviceChoice = field(default_factory=DeviceChoice)
    budget: Budget | None = None
    mode: Mode = "every"
    on_drift: OnDrift = "warn"
    out: Path | None = None
    seed: int = 0
    timeout: float | None = None
    jobs: int = 1
    cache: CachePlace | None = None
    memory: int | None = None
    reference_budget: Budget | None = None  # for the `input` step alone
    sizes: Mapping[str, int] = field(default_factory=dict)  # of symbolic dimensions


def parse(
    *,
    inputs: Any = None,
    reference: Any = None,
    entry: Any = None,
    device: Any = None,
    rtol: Any = None,
    atol: Any = None,
    mode: Any = "every",
    on_drift: Any = "warn",
    out: Any = None,
    seed: Any = 0,
    timeout: Any = None,
    jobs: Any = None,
    cache: Any = None,
    memory: Any = None,
) -> Options:
    return Options(
        inputs=parse_inputs(inputs),
        reference=parse_reference(reference),
        entry=parse_entry(entry),
        device=parse_device(device),
        budget=parse_budget(rtol, atol),
        mode=parse_choice("mode", mode, get_args(Mode)),
        on_drift=parse_choice("on_drift", on_drift, get_args(OnDrift)),
        out=parse_out(out),
        seed=parse_count("seed", seed, 0),
        timeout=None if timeout is None else parse_number("timeout", timeout, 0.001),
        jobs=default_jobs() if jobs is None else parse_count("jobs", jobs, 1),
        cache=parse_cache(cache),
        memory=parse_memory(memory),
    )


def parse_inputs(inputs: Any) -> Mapping[str, Any] | tuple[Any, ...]:
    """Copies, so that running the model inside the block cannot change what is checked."""
    if inputs is None:
        return ()
    if isinstance(inputs, Mapping):
        names = {key: str(getattr(key, "name_hint", getattr(key, "name", key))) for key in inputs}
        return {names[key]: plain_value(inputs[key], f"inputs[{names[key]!r}]") for key in inputs}
    items = inputs if isinstance(inputs, list | tuple) else [inputs]
    return tuple(plain_value(item, f"inputs[{index}]") for index, item in enumerate(items))


def parse_reference(reference: Any) -> Callable[..., Any] | tuple[Any, ...] | None:
    if reference is None or callable(reference):
        return reference  # type: ignore[no-any-return]
    return flat_arrays(reference, "reference")


def flat_arrays(value: Any, where: str) -> tuple[Any, ...]:
    """Outputs as people have them: one array, or nested sequences or a dictionary of arrays."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple) and not (isinstance(value, list) and _is_literal(value)):
        return tuple(leaf for item in value for leaf in flat_arrays(item, where))
    if value is None:
        raise UsageError(f"{where} is None. Give the expected outputs as arrays.")
    return (np.asanyarray(plain_value(value, where)),)


def plain_value(value: Any, where: str) -> Any:
    """An array, a number, None, or a tuple of those."""
    if value is None or isinstance(value, bool | int | float):
        return value
    if isinstance(value, tuple | list) and not (isinstance(value, list) and _is_literal(value)):
        return tuple(plain_value(item, where) for item in value)
    if hasattr(value, "detach"):  # PyTorch
        value = value.detach().cpu()
    try:
        array = np.array(value.numpy() if hasattr(value, "numpy") else value, subok=True)
    except ValueError as error:
        raise UsageError(f"{where} is not an array: its rows differ in length.") from error
    if array.dtype.kind not in "biufV" or array.dtype.fields:
        raise UsageError(
            f"{where} is a {type(value).__name__} of {array.dtype}, not an array of numbers. "
            "Give a NumPy array; load a file with numpy.load first."
        )
    return array.astype(array.dtype.newbyteorder("=")) if not array.dtype.isnative else array


def _is_literal(items: list[Any]) -> bool:
    """Whether a list spells one array, as [[1, 2], [3, 4]] does."""
    return all(
        isinstance(item, numbers.Number) or (isinstance(item, list) and _is_literal(item))
        for item in items
    )


def parse_budget(rtol: float | None, atol: float | None) -> Budget | None:
    if rtol is None and atol is None:
        return None
    return Budget(parse_number("rtol", rtol or 0.0, 0), parse_number("atol", atol or 0.0, 0))


def parse_number(name: str, value: Any, least: float) -> float:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not is_number or not least <= value < math.inf:
        raise UsageError(f"{name} must be a finite number of at least {least:g}, not {value!r}.")
    return float(value)


def parse_count(name: str, value: Any, least: int) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < least:
        raise UsageError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def parse_choice(name: str, value: Any, choices: tuple[str, ...]) -> Any:
    if not isinstance(value, str) or value not in choices:
        raise UsageError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")
    return value


def parse_entry(entry: Any) -> str | None:
    entry = getattr(entry, "name_hint", entry)
    if entry is not None and not isinstance(entry, str):
        raise UsageError(f"entry must be the name of a function, such as 'main', not {entry!r}.")
    return None if entry is None else str(entry)


def parse_out(out: Any) -> Path | None:
    if out is None:
        return None
    if not isinstance(out, str | os.PathLike):
        raise UsageError(f"out must be the path of a folder, not {out!r}.")
    path = Path(out).expanduser().absolute()
    require_usable(path)
    return path


def default_jobs() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return min(_MOST_DEFAULT_JOBS, len(affinity(0)) if affinity else os.cpu_count() or 1)

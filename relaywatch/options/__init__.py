"""Parses and checks the arguments of `RelayWatch`. Every function here raises `UsageError`."""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

from relaywatch.data.cache import CachePlace
from relaywatch.data.device import DeviceChoice
from relaywatch.data.signature import NamedShape
from relaywatch.errors import UsageError
from relaywatch.frameworks.source import SourceModel
from relaywatch.judge.tolerance import Tolerance
from relaywatch.options.arrays import parse_inputs, parse_reference
from relaywatch.options.device import parse_device
from relaywatch.options.shapes import parse_shape_argument
from relaywatch.options.sizes import parse_cache, parse_memory
from relaywatch.process.limits import cores
from relaywatch.runfolder.folder import require_usable

Mode = Literal["every", "bisect"]
Effort = Literal["quick", "standard", "thorough"]
OnDrift = Literal["warn", "raise"]
_MOST_DEFAULT_JOBS = 8


@dataclass(frozen=True)
class Options:
    """The arguments of `RelayWatch`, in the one form that the stages use."""

    inputs: Mapping[str, Any] | tuple[Any, ...] = ()
    reference: Callable[..., Any] | tuple[Any, ...] | SourceModel | None = None
    entry: str | None = None
    device: DeviceChoice = field(default_factory=DeviceChoice)
    tolerance: Tolerance | None = None
    mode: Mode = "every"
    on_drift: OnDrift = "warn"
    out: Path | None = None
    seed: int = 0
    timeout: float | None = None
    jobs: int = 1
    cache: CachePlace | None = None
    memory: int | None = None
    reference_tolerance: Tolerance | None = None  # for the `input` step alone
    sizes: Mapping[str, int] = field(default_factory=dict)  # of symbolic dimensions
    default_sizes: frozenset[str] = frozenset()  # those of `sizes` that a search may change
    shapes: tuple[NamedShape, ...] = ()
    effort: Effort = "standard"
    uses_imports: bool = True  # whether an imported model is its module's reference
    driver: Callable[[Any], Any] | None = None
    intended: tuple[str, ...] = ()


def parse(
    *,
    inputs: Any = None,
    reference: Any = None,
    no_reference: bool = False,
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
    shape: Any = None,
    effort: Any = "standard",
    driver: Any = None,
    intended: Any = None,
) -> Options:
    """Return the options for the arguments of `RelayWatch`."""
    if no_reference and reference is not None:
        raise UsageError("`reference` and `no_reference` contradict each other. Give one.")
    if driver is not None and not callable(driver):
        raise UsageError(
            f'driver must be a function such as `lambda vm: vm["main"](x)`, not {driver!r}.'
        )
    return Options(
        inputs=parse_inputs(inputs),
        reference=parse_reference(reference),
        entry=parse_entry(entry),
        device=parse_device(device),
        tolerance=parse_tolerance(rtol, atol),
        mode=parse_choice("mode", mode, get_args(Mode)),
        on_drift=parse_choice("on_drift", on_drift, get_args(OnDrift)),
        out=parse_out(out),
        seed=parse_count("seed", seed, 0),
        timeout=None if timeout is None else parse_number("timeout", timeout, 0.001),
        jobs=min(_MOST_DEFAULT_JOBS, cores()) if jobs is None else parse_count("jobs", jobs, 1),
        cache=parse_cache(cache),
        memory=parse_memory(memory),
        shapes=parse_shape_argument(shape),
        effort=parse_choice("effort", effort, get_args(Effort)),
        uses_imports=not no_reference,
        driver=driver,
        intended=parse_intended(intended),
    )


def parse_tolerance(rtol: float | None, atol: float | None) -> Tolerance | None:
    """Return the tolerance for `rtol` and `atol`, or None if neither is given."""
    if rtol is None and atol is None:
        return None
    return Tolerance(parse_number("rtol", rtol or 0.0, 0), parse_number("atol", atol or 0.0, 0))


def parse_number(name: str, value: Any, least: float) -> float:
    """Return a finite number of at least `least`."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not is_number or not least <= value < math.inf:
        raise UsageError(f"{name} must be a finite number of at least {least:g}, not {value!r}.")
    return float(value)


def parse_count(name: str, value: Any, least: int) -> int:
    """Return a whole number of at least `least`."""
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < least:
        raise UsageError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def parse_choice(name: str, value: Any, choices: tuple[str, ...]) -> Any:
    """Return the value, if it is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise UsageError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")
    return value


def parse_entry(entry: Any) -> str | None:
    """Return a function's name, given that name or its `GlobalVar`."""
    entry = getattr(entry, "name_hint", entry)
    if entry is not None and not isinstance(entry, str):
        raise UsageError(f"entry must be the name of a function, such as 'main', not {entry!r}.")
    return None if entry is None else str(entry)


def parse_intended(intended: Any) -> tuple[str, ...]:
    """Return the names of passes, given one or several names or passes. Commas divide names."""
    is_many = isinstance(intended, list | tuple | set | frozenset)
    items = intended if is_many else [] if intended is None else [intended]
    names = [getattr(getattr(item, "info", None), "name", item) for item in items]
    if not all(isinstance(name, str) for name in names):
        raise UsageError(f"intended must name passes, as in ['Quantize'], not {intended!r}.")
    return tuple(part.strip() for name in names for part in name.split(",") if part.strip())


def parse_out(out: Any) -> Path | None:
    """Return the absolute path of a folder in which a run can be written."""
    if out is None:
        return None
    if not isinstance(out, str | os.PathLike):
        raise UsageError(f"out must be the path of a folder, not {out!r}.")
    path = Path(out).expanduser().absolute()
    require_usable(path)
    return path

"""Writes the arguments of passes and of pass contexts as Python source."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tvm

from relaywatch.data.literals import array_literal, float_literal, quoted
from relaywatch.ir.compat.arrays import TO_TENSOR, is_tvm_tensor, to_numpy
from relaywatch.ir.compat.nodes import variable_name
from relaywatch.ir.tir.nodes import kind_of

_NOT_FIELDS = ("handle", "span")


class NoSource(Exception):
    """A value cannot be written as source."""


def _refuse(value: Any) -> str:
    raise NoSource(f"a {kind_of(value)} cannot be written as source")


def as_source(value: Any, other: Callable[[Any], str] = _refuse) -> str:
    """Return an expression for a value. `other` is called for what is not plain data."""
    kind = kind_of(value)
    if isinstance(value, enum.Enum) or kind in ("IntImm", "FloatImm", "StringImm"):
        is_bool = "bool" in str(getattr(value, "dtype", None) or getattr(value, "ty", ""))
        return as_source(bool(value.value) if is_bool else value.value)
    if isinstance(value, str) or kind in ("DataType", "dtype"):
        return quoted(str(value))
    if isinstance(value, np.ndarray | np.generic):
        return array_literal(np.asarray(value)) or _refuse(value)
    if isinstance(value, float):
        return float_literal(value)
    if value is None or isinstance(value, int):
        return repr(value)
    if is_tvm_tensor(value):
        return f"{TO_TENSOR}({as_source(to_numpy(value))})"
    if kind == "Target":
        return f"tvm.target.Target({as_source(_without_defaults(value.export()))})"
    if isinstance(value, Mapping) or kind == "Map":
        pairs = (f"{as_source(_key(k), other)}: {as_source(v, other)}" for k, v in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, tuple):
        return f"({', '.join(as_source(item, other) for item in value)}{',' * (len(value) == 1)})"
    if isinstance(value, list | tvm.ir.Array):
        return f"[{', '.join(as_source(item, other) for item in value)}]"
    return other(value)


def _key(key: Any) -> Any:
    """Passes that take variables as keys take their names too."""
    if kind_of(key) in ("Var", "GlobalVar"):
        return variable_name(key)
    return key


def _without_defaults(settings: Any) -> dict[str, Any]:
    plain = {str(key): value for key, value in settings.items() if str(key) != "features"}
    if "host" in plain:
        plain["host"] = _without_defaults(plain["host"])
    implied = {"tag": ('""',), "keys": ('["cpu"]',)}
    return {k: plain[k] for k in sorted(plain) if as_source(plain[k]) not in implied.get(k, ())}


def context_arguments(context: Any) -> str:
    """Return the source of the arguments that make a `PassContext` like this one.

    Settings that are not data, such as extra passes to lower with, are left out.
    """
    arguments = [f"opt_level={int(context.opt_level)}"]
    for name in ("required_pass", "disabled_pass"):
        if names := sorted(str(item) for item in getattr(context, name)):
            arguments.append(f"{name}={as_source(names)}")
    settings = []
    for key, value in sorted((str(key), value) for key, value in context.config.items()):
        try:
            settings.append(f"{quoted(key)}: {as_source(value, _fields)}")
        except NoSource:
            continue
    if settings:
        arguments.append(f"config={{{', '.join(settings)}}}")
    return ", ".join(arguments)


def _fields(config: Any) -> str:
    """A context makes its configuration objects from dictionaries."""
    if isinstance(config, tvm.transform.Pass) or not isinstance(config, tvm.runtime.Object):
        return _refuse(config)
    names = (
        name for name in dir(config) if "_" not in (name[0], name[-1]) and name not in _NOT_FIELDS
    )
    fields = {name: getattr(config, name) for name in names}
    return as_source({name: value for name, value in fields.items() if not callable(value)})

"""The values that passes are given, as Python source."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tvm

from relaywatch.data.literals import array_literal, float_literal, quoted
from relaywatch.ir.compat.arrays import is_tvm_tensor, to_numpy
from relaywatch.ir.compat.features import has_tirx
from relaywatch.ir.tir.nodes import kind_of

TO_TENSOR = "tvm.runtime.tensor" if has_tirx() else "tvm.nd.array"
_NOT_FIELDS = ("handle", "span")


class Unspellable(Exception):
    pass


def _refuse(value: Any) -> str:
    raise Unspellable(f"a {kind_of(value)} cannot be written as source")


def spell(value: Any, other: Callable[[Any], str] = _refuse) -> str:
    """`other` spells what is not plain data."""
    kind = kind_of(value)
    if isinstance(value, enum.Enum) or kind in ("IntImm", "FloatImm", "StringImm"):
        is_bool = "bool" in str(getattr(value, "dtype", None) or getattr(value, "ty", ""))
        return spell(bool(value.value) if is_bool else value.value)
    if isinstance(value, str) or kind in ("DataType", "dtype"):
        return quoted(str(value))
    if isinstance(value, np.ndarray | np.generic):
        return array_literal(np.asarray(value)) or _refuse(value)
    if isinstance(value, float):
        return float_literal(value)
    if value is None or isinstance(value, int):
        return repr(value)
    if is_tvm_tensor(value):
        return f"{TO_TENSOR}({spell(to_numpy(value))})"
    if kind == "Target":
        return f"tvm.target.Target({spell(_without_defaults(value.export()))})"
    if isinstance(value, Mapping) or kind == "Map":
        pairs = (f"{spell(_key(k), other)}: {spell(v, other)}" for k, v in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, tuple):
        return f"({', '.join(spell(item, other) for item in value)}{',' * (len(value) == 1)})"
    if isinstance(value, list | tvm.ir.Array):
        return f"[{', '.join(spell(item, other) for item in value)}]"
    return other(value)


def _key(key: Any) -> Any:
    """Passes that take variables as keys take their names too."""
    if kind_of(key) in ("Var", "GlobalVar"):
        return str(getattr(key, "name_hint", None) or key.name)
    return key


def _without_defaults(settings: Any) -> dict[str, Any]:
    plain = {str(key): value for key, value in settings.items() if str(key) != "features"}
    if "host" in plain:
        plain["host"] = _without_defaults(plain["host"])
    implied = {"tag": ('""',), "keys": ('["cpu"]',)}
    return {k: plain[k] for k in sorted(plain) if spell(plain[k]) not in implied.get(k, ())}


def context_arguments(context: Any) -> str:
    """Settings that are not data, such as extra passes to lower with, are left out."""
    arguments = [f"opt_level={int(context.opt_level)}"]
    for name in ("required_pass", "disabled_pass"):
        if names := sorted(str(item) for item in getattr(context, name)):
            arguments.append(f"{name}={spell(names)}")
    settings = []
    for key, value in sorted((str(key), value) for key, value in context.config.items()):
        try:
            settings.append(f"{quoted(key)}: {spell(value, _fields)}")
        except Unspellable:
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
    return spell({name: value for name, value in fields.items() if not callable(value)})

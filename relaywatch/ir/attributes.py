"""An operator's attributes as plain Python values."""

from __future__ import annotations

from typing import Any

import tvm


def plain_attributes(attrs: Any) -> dict[str, object]:
    if attrs is None:
        return {}
    return {name: _plain(getattr(attrs, name)) for name in _field_names(attrs)}


def _field_names(attrs: Any) -> list[str]:
    info = getattr(type(attrs), "__tvm_ffi_type_info__", None)
    if info is not None:
        return [str(field.name) for field in info.fields]
    return [str(key) for key in attrs.keys()] if hasattr(attrs, "keys") else []  # noqa: SIM118


def _plain(value: Any) -> object:
    if value is None or isinstance(value, bool | int | float):
        return value
    if type(value).__name__ in ("IntImm", "FloatImm"):
        return value.value
    if isinstance(value, tvm.ir.Array):
        return tuple(map(_plain, value))
    return str(value)

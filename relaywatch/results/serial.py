"""`report.json`. Reading ignores keys that it does not know, so that a format can gain some."""

from __future__ import annotations

import dataclasses
import math
import types
import typing
from collections.abc import Mapping
from enum import Enum
from typing import Any

from relaywatch.results.types import Report

FORMAT = 1
_KEYS = {"pass_name": "pass"}


def report_to_json(report: Report) -> dict[str, Any]:
    body = _encode(report)
    del body["folder"]  # a run folder may be moved
    head = {"format": FORMAT, "verdict": body["verdict"], "culprit": _encode(report.culprit)}
    return {**head, **body}


def report_from_json(data: object) -> Report:
    """Raises ValueError, naming the key at fault, for anything that is not a report."""
    if not isinstance(data, dict) or not isinstance(data.get("format"), int):
        raise ValueError('it has no "format" number')
    if data["format"] > FORMAT:
        raise ValueError(f"it has format {data['format']}, which needs a newer RelayWatch")
    report: Report = _decode(Report, {**data, "folder": None}, "report")
    return report


def _encode(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
        return {_KEYS.get(name, name): _encode(getattr(value, name)) for name in names}
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, tuple):
        return [_encode(item) for item in value]
    if isinstance(value, Mapping):
        return {key: _encode(item) for key, item in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        return None  # JSON has no spelling for these
    return value


def _decode(kind: Any, value: Any, where: str) -> Any:
    origin, members = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:
        return None if value is None else _decode(members[0], value, where)
    if origin is tuple and isinstance(value, list):
        return tuple(_decode(members[0], item, f"{where}[{i}]") for i, item in enumerate(value))
    if origin is Mapping and isinstance(value, dict):
        return {key: _decode(members[1], item, f"{where}.{key}") for key, item in value.items()}
    if dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return _decode_fields(kind, value, where)
    if kind is float and isinstance(value, int | float):
        return float(value)
    if origin is None and issubclass(kind, Enum) and value in list(kind):
        return kind(value)
    if origin is None and isinstance(value, kind):
        return value
    raise ValueError(f"{where} cannot be {value!r:.40}")


def _decode_fields(kind: Any, data: dict[str, Any], where: str) -> Any:
    hints, values = typing.get_type_hints(kind), {}
    for field in dataclasses.fields(kind):
        key = _KEYS.get(field.name, field.name)
        if key in data:
            values[field.name] = _decode(hints[field.name], data[key], f"{where}.{key}")
        elif field.default is field.default_factory is dataclasses.MISSING:
            raise ValueError(f"{where} lacks {key!r}")
    return kind(**values)

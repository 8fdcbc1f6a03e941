"""Converts results to and from JSON. Reading ignores unknown keys, so a format can gain some.

A dataclass's field names are its saved keys, so renaming a field changes the format.
"""

from __future__ import annotations

import dataclasses
import math
import types
import typing
from collections.abc import Mapping
from enum import Enum
from functools import cache
from typing import Any

from relaywatch.results._enum import OpenEnum
from relaywatch.results.diffs import DiffNode, StepDiff
from relaywatch.results.report import Finding, Report

FORMAT = 1
_KEYS = {"pass_name": "pass"}
_DEFAULTS = {field.name: field.default for field in dataclasses.fields(DiffNode)}
_NOT_SAVED = ("folder", "diffs")  # a run folder may be moved, and diffs have files of their own
_ONLY_IF_TUNED = {Report: ("tuning",), Finding: ("record", "instruction")}


def report_to_json(report: Report) -> dict[str, Any]:
    """Return the content of `report.json`."""
    body = to_json(report)
    head = {"format": FORMAT, "verdict": body["verdict"], "culprit": to_json(report.culprit)}
    return {**head, **body}


def report_from_json(data: object) -> Report:
    """Return the report in this JSON. Raises `ValueError`, naming the key that is at fault."""
    if not isinstance(data, dict) or not isinstance(data.get("format"), int):
        raise ValueError('it has no "format" number')
    if data["format"] > FORMAT:
        raise ValueError(f"it has format {data['format']}, which needs a newer RelayWatch")
    report: Report = from_json(Report, data, "report")
    return report


def diff_to_json(diff: StepDiff) -> dict[str, Any]:
    """Return the content of a file under `diffs/`."""
    body = to_json(dataclasses.replace(diff, graph=None))
    if diff.graph is not None:
        sides = vars(diff.graph).items()
        body["graph"] = {side: [_brief_node(node) for node in nodes] for side, nodes in sides}
    return {"format": FORMAT, **body}


def result_to_json(result: object, **head: object) -> dict[str, Any]:
    """Return a result of `relaywatch tuning`, which is printed and never read back."""
    return {"format": FORMAT, **head, **to_json(result)}


def _brief_node(node: DiffNode) -> dict[str, Any]:
    """A node's fields without those that have their defaults, since nodes are many."""
    return {key: value for key, value in vars(node).items() if value != _DEFAULTS[key]}


def diff_from_json(data: object) -> StepDiff:
    """Return the diff in this JSON. Raises `ValueError`, as `report_from_json` does."""
    diff: StepDiff = from_json(StepDiff, data, "diff")
    return diff


@cache
def _saved_fields(kind: Any) -> list[tuple[dataclasses.Field[Any], str, Any]]:
    """The fields of a dataclass that are saved, each with its key and its type."""
    hints = typing.get_type_hints(kind)
    fields = [field for field in dataclasses.fields(kind) if field.name not in _NOT_SAVED]
    return [(field, _KEYS.get(field.name, field.name), hints[field.name]) for field in fields]


def to_json(value: Any) -> Any:
    """Return dataclasses, enums and tuples as plain JSON values. A NaN or infinity becomes null."""
    kind: Any = type(value)
    if value is None or kind in (str, int, bool):
        return value
    if dataclasses.is_dataclass(value):
        body = {key: to_json(getattr(value, field.name)) for field, key, _ in _saved_fields(kind)}
        return {
            k: item for k, item in body.items() if item or k not in _ONLY_IF_TUNED.get(kind, ())
        }
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, tuple):
        return [to_json(item) for item in value]
    if isinstance(value, Mapping):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        return None  # JSON has no spelling for these
    return value


def from_json(kind: Any, value: Any, where: str) -> Any:
    """Return a JSON value as the type `kind`. Raises `ValueError`, naming the place `where`."""
    origin, members = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:
        return None if value is None else from_json(members[0], value, where)
    if origin is tuple and isinstance(value, list):
        return tuple(from_json(members[0], item, f"{where}[{i}]") for i, item in enumerate(value))
    if origin is Mapping and isinstance(value, dict):
        return {key: from_json(members[1], item, f"{where}.{key}") for key, item in value.items()}
    if dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return _decode_fields(kind, value, where)
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{where} cannot be {value}")
    if kind is float and isinstance(value, int | float):
        return float(value)
    if origin is None and issubclass(kind, Enum) and _is_value_of(kind, value):
        return kind(value)
    if origin is None and isinstance(value, kind):
        return value
    raise ValueError(f"{where} cannot be {value!r:.40}")


def _is_value_of(kind: type[Enum], value: object) -> bool:
    return isinstance(value, str) if issubclass(kind, OpenEnum) else value in list(kind)


def _decode_fields(kind: Any, data: dict[str, Any], where: str) -> Any:
    values = {}
    for field, key, hint in _saved_fields(kind):
        if key in data:
            values[field.name] = from_json(hint, data[key], f"{where}.{key}")
        elif field.default is field.default_factory is dataclasses.MISSING:
            raise ValueError(f"{where} lacks {key!r}")
    return kind(**values)

"""Parses `shape` and `--shape`, which give sizes to the free dimensions of the inputs."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from relaywatch.data.signature import NamedShape
from relaywatch.errors import UsageError

_FREE = ("none", "?", "-1", "n", "batch")
EXAMPLE = "Write it as 2x224x224x3, or with the input's name as image=2x224x224x3."


def parse_shape_argument(shape: Any) -> tuple[NamedShape, ...]:
    """Parse a mapping from inputs to shapes or from symbols to sizes, or the texts of `--shape`."""
    if isinstance(shape, Mapping):
        shape = [f"{name}={value}" for name, value in map(_plain, shape.items())]
    texts = [shape] if isinstance(shape, str) else shape or []
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        raise UsageError(
            f"shape must map inputs to shapes or symbols to sizes, such as "
            f"{{'x': (2, 64)}} or {{'n': 64}}, not {shape!r}."
        )
    return tuple(parse_shapes(texts))


def _plain(item: tuple[Any, Any]) -> tuple[str, str]:
    name, value = item
    is_shape = isinstance(value, Iterable) and not isinstance(value, str)
    return getattr(name, "name", name), "x".join(map(str, value)) if is_shape else str(value)


def parse_shapes(texts: Iterable[str]) -> list[NamedShape]:
    """Parse each `[NAME=]SHAPE`. It also takes tvmc's form, `a:[1,2] b:[3]`."""
    pieces = [p for text in texts for p in re.split(r"(?<=[\])])[\s,;]+(?=\S)", text.strip())]
    return [_parse_shape(piece) for piece in pieces]


def _parse_shape(text: str) -> NamedShape:
    name, body = None, text
    if named := re.fullmatch(r"(.+)[=:]([^=:]*)", text):
        name, body = named[1].strip().strip("'\""), named[2]
    words = re.split(r"\s*[x×*,]\s*|\s+", body.strip().strip("[]()").strip(" ,").lower())
    dims = [int(word) if re.fullmatch(r"[0-9]{1,9}", word) else None for word in words]
    for word, dim in zip(words, dims, strict=True):
        if not dim and word not in _FREE:
            raise UsageError(f"Bad --shape {text!r}: {word!r} is not a size above 0. {EXAMPLE}")
    return name, tuple(dims)

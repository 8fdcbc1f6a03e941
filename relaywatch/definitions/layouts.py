"""Moves tensors between TVM's layouts, such as `NHWC` and `NCHW4c`, and lines up axes."""

from __future__ import annotations

import re

import numpy as np

from relaywatch.definitions.registry import Ints, Values, require


def spatial_axes(count: int) -> str:
    """Return the letters of one, two or three spatial axes."""
    return "DHW"[-count:]


def to_plain(x: Values, layout: str, plain: str) -> Values:
    """Return a tensor in `layout` as one in `plain`, a layout without blocks such as `NCHW`."""
    axes = _parse(layout, plain)
    require(x.ndim == len(axes), f"{x.ndim} axes in the layout {layout}")
    sizes = dict(zip(axes, x.shape, strict=True))
    require(
        all(block in (0, sizes[letter]) for letter, block in axes.items()),
        f"the shape {x.shape} in the layout {layout}",
    )
    moved = x.transpose([list(axes).index(letter) for letter in _split(plain, axes)])
    return moved.reshape([sizes[letter] * sizes.get(letter.lower(), 1) for letter in plain])


def from_plain(x: Values, plain: str, layout: str) -> Values:
    """Return a tensor in `plain`, a layout without blocks, as one in `layout`."""
    axes = _parse(layout, plain)
    sizes = dict(axes)
    for letter, size in zip(plain, x.shape, strict=True):
        sizes[letter], rest = divmod(size, axes.get(letter.lower(), 1))
        require(rest == 0, f"an axis of {size} that does not fill the blocks of {layout}")
    split = _split(plain, axes)
    blocked = x.reshape([sizes[letter] for letter in split])
    return blocked.transpose([split.index(letter) for letter in axes])


def _parse(layout: str, plain: str) -> dict[str, int]:
    """Return the size of each block by its letter, and 0 for each other axis, in order."""
    parts = re.findall(r"[A-Z]|[1-9]\d*[a-z]", layout)
    axes = {part[-1]: int(part[:-1] or 0) for part in parts}
    is_known = "".join(parts) == layout and len(axes) == len(parts)
    has_the_axes = set(plain) <= set(axes) <= set(plain + plain.lower())
    require(is_known and has_the_axes, f"the layout {layout}")
    return axes


def _split(plain: str, axes: dict[str, int]) -> list[str]:
    return [each for letter in plain for each in (letter, letter.lower()) if each in axes]


def positive_axes(axes: Ints, rank: int) -> tuple[int, ...]:
    """Return the axes counted from the front."""
    require(all(-rank <= axis < rank for axis in axes), f"the axes {tuple(axes)} of {rank}")
    return tuple(axis % rank for axis in axes)


def along(values: Values, axes: Ints, rank: int) -> Values:
    """Return `values` with axes of size 1 added, so that its own become `axes` of `rank`."""
    axes = positive_axes(axes, rank)
    require(list(axes) == sorted(axes), "axes that are out of order")
    sizes = dict(zip(axes, np.shape(values), strict=True))
    return np.reshape(values, [sizes.get(axis, 1) for axis in range(rank)])

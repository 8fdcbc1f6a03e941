"""Infers each tensor's layout, starting from the operators that declare one."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from relaywatch.data.signature import Dim
from relaywatch.explain.diff.flow import Flow, Vertex

_AXIS = re.compile(r"[A-Z]|\d+[a-z]")
_MIXES_AXES = re.compile(r"reshape|matmul|dense|einsum|attention|take|gather|^fused|^if$")


def infer_layouts(flow: Flow) -> None:
    """Fill in missing layouts by propagating the declared ones forwards and then backwards."""
    declaring = [vertex for vertex in flow.vertices.values() if vertex.attrs]
    for vertex in declaring:
        _set(vertex, _declared_result(vertex))
    for vertex in declaring:
        for read, layout in zip(vertex.inputs, _declared_inputs(vertex), strict=False):
            if read.port == 0:
                _set(flow[read.vertex], layout)
    if not any(vertex.layout for vertex in flow.vertices.values()):
        return
    for vertex in flow.vertices.values():
        for source in _feeding(flow, vertex) if vertex.layout is None else ():
            _set(vertex, _carried(vertex, source, vertex))
    for vertex in reversed(list(flow.vertices.values())):
        for source in _feeding(flow, vertex) if vertex.layout else ():
            if source.layout is None:
                _set(source, _carried(vertex, vertex, source))


def inherit_layouts(old: Flow, new: Flow, partners: Mapping[int, int]) -> None:
    """Give vertices of `new` their partners' layouts, since kernels declare none."""
    for was, now in partners.items():
        before, after = old[was], new[now]
        if before.layout and after.layout is None:
            _set(after, _by_shape(before.layout, before.dims, after.dims))
    infer_layouts(new)


def plain_order(layout: str) -> tuple[str, tuple[int, ...]]:
    """Return a layout's primal axes in sorted order, and the permutation that sorts its axes.

    Two layouts of one tensor have the same flat order once each is transposed by its permutation.
    """
    axes = _AXIS.findall(layout)
    order = sorted(range(len(axes)), key=lambda i: (axes[i][-1].upper(), axes[i][-1].islower()))
    return "".join(axes[i] for i in order if axes[i].isupper()), tuple(order)


def _set(vertex: Vertex, layout: str | None) -> None:
    if vertex.layout is None and layout and len(_AXIS.findall(layout)) == len(vertex.dims) > 0:
        vertex.layout = layout


def _first(vertex: Vertex, *names: str) -> str | None:
    values = (vertex.attrs.get(name) for name in names)
    return next((value for value in values if isinstance(value, str) and value), None)


def _declared_result(vertex: Vertex) -> str | None:
    return _first(vertex, "dst_layout", "out_layout", "data_layout", "layout")


def _declared_inputs(vertex: Vertex) -> tuple[str | None, ...]:
    data = _first(vertex, "src_layout", "data_layout", "layout")
    return data, _first(vertex, "kernel_layout", "weight_layout")


def _feeding(flow: Flow, vertex: Vertex) -> list[Vertex]:
    if not vertex.computes or _MIXES_AXES.search(vertex.family) or "conv" in vertex.family:
        return []
    return [flow[source] for source, _ in vertex.inputs]


def _carried(through: Vertex, known: Vertex, unknown: Vertex) -> str | None:
    """Return the layout on one side of the operator `through`, given that on its other side."""
    if known.layout is None:
        return None
    if not through.is_transform:
        return known.layout
    axes = _AXIS.findall(known.layout)
    order = through.attrs.get("axes", ()) if through.family == "transpose" else ()
    order = tuple(reversed(range(len(axes)))) if order is None else order
    if isinstance(order, tuple) and len(order) == len(axes):
        places = [place % len(axes) for place in order]
        if known is through:
            places = sorted(range(len(axes)), key=places.__getitem__)
        return "".join(axes[place] for place in places)
    if known.dims == unknown.dims:
        return None  # the transform does something that the shapes do not show
    return _by_shape(known.layout, known.dims, unknown.dims)


def _by_shape(layout: str, dims: Sequence[Dim], other: Sequence[Dim]) -> str | None:
    """Return the layout in which the tensor has shape `other`, or None if that is ambiguous."""
    axes = _AXIS.findall(layout)
    if tuple(dims) == tuple(other):
        return layout
    if len(other) == len(dims):
        return _reordered(axes, dims, other)
    if len(other) < len(dims):
        sizes = {axis: dim for axis, dim in zip(axes, dims, strict=True) if axis.isupper()}
        for axis in (axis for axis in axes if not axis.isupper()):
            whole = sizes.get(axis[-1].upper())
            if isinstance(whole, int):
                sizes[axis[-1].upper()] = whole * int(axis[:-1])
        return _reordered(list(sizes), list(sizes.values()), other)
    split = [i for i, dim in enumerate(dims) if dim != other[i]]
    if len(other) == len(dims) + 1 and len(split) == 1:
        outer, inner = other[split[0]], other[-1]
        if isinstance(outer, int) and isinstance(inner, int) and outer * inner == dims[split[0]]:
            return f"{layout}{inner}{axes[split[0]][-1].lower()}"
    return None


def _reordered(axes: Sequence[str], dims: Sequence[Dim], other: Sequence[Dim]) -> str | None:
    if list(dims) == list(other):
        return "".join(axes)
    by_size: dict[Dim, list[str]] = {}
    for axis, dim in zip(axes, dims, strict=True):
        by_size.setdefault(dim, []).append(axis)
    # Spatial axes of one size are taken to stay in their order. Any other tie is ambiguous.
    has_tie = any(len(same) > 1 and set(same) - set("DHW") for same in by_size.values())
    if has_tie or sorted(map(str, dims)) != sorted(map(str, other)):
        return None
    return "".join(by_size[dim].pop(0) for dim in other)

"""Weights that auto_scheduler has laid out for a tuned kernel.

The operator holds the layout in an attribute that TVM neither saves nor lets Python set. So it is
saved apart, and the weight is put back in its plain layout before the operator is evaluated.
"""

from __future__ import annotations

import math
import re
from typing import Any

from relaywatch.data.tensors import Array
from relaywatch.errors import Unsupported
from relaywatch.ir.compat.registry import find_function
from relaywatch.ir.relay.nodes import op_name

_BY_META_SCHEDULE = "MetaSchedule"
# The names that each operator's compute rule gives to the axes of its weight.
_WEIGHT_AXES = {
    "nn.dense": ["j", "k"],
    "nn.matmul": ["j", "k"],
    "nn.batch_matmul": ["b", "j", "k"],
    "nn.conv2d": ["ry", "rx", "rc", "ff"],
    "nn.conv3d": ["rd", "rh", "rw", "rc", "cc"],
    "nn.contrib_conv2d_winograd_without_weight_transform": ["eps", "nu", "co", "ci"],
}


def hidden_layout(call: Any) -> str:
    """Return the layout that a tuner gave to a call's weight, or "" if it is plain."""
    if op_name(call) not in _WEIGHT_AXES or call.attrs is None:
        return ""
    original_shape = find_function("relay.attrs.get_meta_schedule_original_shape")
    if original_shape is not None and len(original_shape(call.attrs)):
        return _BY_META_SCHEDULE
    layout = find_function("relay.attrs.get_auto_scheduler_rewritten_layout")
    return "" if layout is None else str(layout(call.attrs))


def plain_weight(call: Any, layout: str, weight: Array) -> Array:
    """Undo a tuned layout. One such as "4j8k2j" lists each axis's factors, outermost first."""
    if layout == _BY_META_SCHEDULE:
        raise Unsupported("MetaSchedule has rewritten the layout of a Relay weight")
    axes = list(_WEIGHT_AXES[op_name(call) or ""])
    if not getattr(call.attrs, "transpose_b", True):
        axes[-2:] = axes[:-3:-1]
    parts = [(name, int(size)) for size, name in re.findall(r"(\d+)(\D+)", layout)]
    order = [index for axis in axes for index, (name, _) in enumerate(parts) if name == axis]
    if len(order) != len(parts):
        raise Unsupported(f"the tuned weight layout {layout} is not understood")
    shape = [math.prod(size for name, size in parts if name == axis) for axis in axes]
    return weight.reshape([size for _, size in parts]).transpose(order).reshape(shape).copy()

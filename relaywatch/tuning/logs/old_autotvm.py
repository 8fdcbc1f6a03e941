"""Upgrades records of AutoTVM's format 0.1.

That format named an operator, where 0.2 names a template. The template is worked out from the
operator, the target and the record's template key.
"""

from __future__ import annotations

from typing import Any

from relaywatch.data.tuning import target_settings

_X86_CONVOLUTIONS = {
    "topi_x86_conv2d_NCHWc": "conv2d_NCHWc.x86",
    "topi_x86_conv2d_NCHWc_int8": "conv2d_NCHWc_int8.x86",
    "topi_x86_depthwise_conv2d_NCHWc_from_nchw": "depthwise_conv2d_NCHWc.x86",
}
_CONVOLUTIONS = {
    ("topi_nn_conv2d", "cuda", "direct"): "conv2d_nchw.cuda",
    ("topi_nn_conv2d", "cuda", "winograd"): "conv2d_nchw_winograd.cuda",
    ("topi_nn_conv2d", "arm_cpu", "direct"): "conv2d_nchw_spatial_pack.arm_cpu",
    ("topi_nn_conv2d", "arm_cpu", "winograd"): "conv2d_nchw_winograd.arm_cpu",
    ("topi_nn_conv2d", "mali", "direct"): "conv2d_nchw_spatial_pack.mali",
    ("topi_nn_conv2d", "mali", "winograd"): "conv2d_nchw_winograd.mali",
    ("topi_nn_depthwise_conv2d_nchw", "cuda", "direct"): "depthwise_conv2d_nchw.cuda",
    ("topi_nn_depthwise_conv2d_nchw", "arm_cpu", "direct"): "depthwise_conv2d_nchw.arm_cpu",
    ("topi_nn_depthwise_conv2d_nchw", "mali", "direct"): "depthwise_conv2d_nchw.mali",
}


def upgraded(row: dict[str, Any]) -> dict[str, Any]:
    """Return the same record in format 0.2. A name that is not TVM's own is kept."""
    target, name, arguments, keywords, _, config = row["i"]
    entities = config["e"] if "e" in config else config["entity"]
    settings = target_settings(target)
    machine = settings.get("device") or settings["kind"]
    if name in _X86_CONVOLUTIONS:
        layouts = [item for item in arguments[5:-1] if isinstance(item, str)] or ["NCHW"]
        name, arguments = _X86_CONVOLUTIONS[name], _padded(arguments, layouts[0], layouts[-1])
    elif template := _CONVOLUTIONS.get((name, machine, config.get("t"))):
        name, arguments = template, _padded(arguments)
    elif name == "topi_nn_dense" and machine == "llvm":
        is_packed = any(knob == "tile_y" and len(sizes) == 3 for knob, _, sizes in entities)
        name = "dense_pack.x86" if is_packed else "dense_nopack.x86"
    return {
        "input": [target, name, arguments, keywords],
        "config": {"entity": entities},
        "result": row["r"],
    }


def _padded(arguments: list[Any], *layouts: str) -> list[Any]:
    """Return a convolution's arguments with padding for all four sides, as Relay now gives it."""
    data, kernel, strides, padding, dilation = arguments[:5]
    sides = padding * (4 // len(padding)) if isinstance(padding, list) else padding
    return [data, kernel, strides, sides, dilation, *layouts, arguments[-1]]

"""Upgrades records of AutoTVM's format 0.1.

That format named an operator, where 0.2 names a template. The template is worked out from the
operator, the target and the record's template key.
"""

from __future__ import annotations

from typing import Any

from relaywatch.data.tuning import target_settings

# These take channels in blocks, and their templates are also told the layouts.
_BLOCKED_CONVOLUTIONS = {
    "topi_x86_conv2d": "conv2d_NCHWc.x86",
    "topi_x86_conv2d_NCHWc": "conv2d_NCHWc.x86",
    "topi_x86_conv2d_NCHWc_int8": "conv2d_NCHWc_int8.x86",
    "topi_x86_depthwise_conv2d_NCHWc_from_nchw": "depthwise_conv2d_NCHWc.x86",
    "topi_intel_graphics_conv2d_NCHWc": "conv2d_NCHWc.intel_graphics",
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
_WITH_CUDAS_TEMPLATES = ("opencl", "rocm")


def upgraded(row: dict[str, Any]) -> dict[str, Any]:
    """Return the same record in format 0.2. One that fits no known template keeps its name."""
    target, name, arguments, keywords, workload, config = row["i"]
    entities = config["e"] if "e" in config else config["entity"]
    settings = target_settings(target)
    machine = settings.get("device") or settings["kind"]
    machine = "cuda" if machine in _WITH_CUDAS_TEMPLATES else machine
    # A task's arguments may also hold the filter's count and size, and their order varies. The
    # workload, by which TVM looked a record up, always starts with an operator and two tensors.
    options = workload[3:] if workload else arguments[2:]
    layouts = [item for item in options[:-1] if isinstance(item, str)] or ["NCHW"]
    if name in _BLOCKED_CONVOLUTIONS:
        name = _BLOCKED_CONVOLUTIONS[name]
        arguments = [*arguments[:2], *_window(options), layouts[0], layouts[-1], options[-1]]
    elif (template := _CONVOLUTIONS.get((name, machine, config.get("t")))) and layouts == ["NCHW"]:
        name, arguments = template, [*arguments[:2], *_window(options), options[-1]]
    elif name == "topi_nn_dense" and machine == "llvm":
        is_packed = any(knob == "tile_y" and len(sizes) == 3 for knob, _, sizes in entities)
        name = "dense_pack.x86" if is_packed else "dense_nopack.x86"
    return {
        "input": [target, name, arguments, keywords],
        "config": {"entity": entities},
        "result": row["r"],
    }


def _window(options: list[Any]) -> list[Any]:
    """Return a convolution's strides, padding on all four sides, and dilation, as Relay gives them.

    The oldest records have no dilation. Raises `ValueError` if there are other numbers than these.
    """
    numbers = [item for item in options if not isinstance(item, str)]
    strides, padding, dilation = [*numbers, [1, 1]] if len(numbers) == 2 else numbers
    sides = padding * (4 // len(padding)) if isinstance(padding, list) else padding
    return [strides, sides, dilation]

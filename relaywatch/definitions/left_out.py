"""The Relax operators that have no definition, and why."""

from __future__ import annotations

from fnmatch import fnmatchcase

# Names are as TVMScript prints them, and may have a wildcard.
LEFT_OUT: dict[tuple[str, ...], str] = {
    ("call_*", "invoke_closure", "invoke_pure_closure", "make_closure"): (
        "They call a function, which says what they compute"
    ),
    ("builtin.alloc_tensor", "memory.*", "vm.*"): "They manage memory, or instruct the VM",
    ("ccl.*", "dist.*"): "Their results depend on other workers",
    ("inspect.*", "null_value", "shape_of", "tensor_to_shape"): "Their results are not tensors",
    ("assert_op", "print"): "They have an effect, and no result",
    ("builtin.stop_lift_params", "hint_on_device", "to_vdevice"): (
        "They mark a tensor for a pass, or move it to a device"
    ),
}


def why_left_out(name: str) -> str | None:
    """Return why the operator with this name in TVM has no definition, if that is on purpose."""
    for patterns, reason in LEFT_OUT.items():
        if any(fnmatchcase(name, f"relax.{pattern}") for pattern in patterns):
            return reason
    return None

"""Makes one call of a kernel on a TVM device, copying its tensors there and back."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Any

import numpy as np

from relaywatch.data.dtypes import numpy_dtype
from relaywatch.data.execution import KernelCall, KernelResult
from relaywatch.data.tensors import Array, Tensor
from relaywatch.errors import brief
from relaywatch.execute.failure import Failed, Failure, FailureKind
from relaywatch.execute.worker.guarded_memory import GUARD_BYTES, guard_size
from relaywatch.ir.compat.arrays import tvm_dtype_name
from relaywatch.ir.compat.devices import upload, view_of
from relaywatch.ir.compat.errors import is_driver_refusal, is_machines_trouble
from relaywatch.ir.compat.values import to_tvm_value

# After a fault, CUDA fails every call, and TVM aborts if it cannot free a tensor. The worker is
# replaced, so these are left to the system.
_NEVER_FREED: list[Any] = []


def launch(function: Any, device: Any, name: str, call: KernelCall) -> KernelResult:
    """Call a built kernel on a device. Raises `Failed` if it writes past the end of an argument.

    There is no guard zone before an argument, since kernels refuse a tensor with an offset.
    """
    groups = _groups(call, name)
    memories = {group: upload(content, device) for group, (content, _) in groups.items()}
    arguments = [
        view_of(memories[place[0]], value.shape, tvm_dtype_name(numpy_dtype(value.dtype)))
        if isinstance(value, Tensor) and place is not None
        else to_tvm_value(value)
        for value, place in zip(call.arguments, call.places, strict=True)
    ]
    started = time.perf_counter()
    try:
        returned = function(*arguments)
        device.sync()
    except Exception as error:
        if _is_working(device):
            raise
        _NEVER_FREED.extend(memories.values())
        failure = failure_of(error, name)
        is_kernels = failure.kind is FailureKind.DEVICE_FAULT
        raise Failed(
            failure if is_kernels else replace(failure, kind=FailureKind.DEVICE_LOST)
        ) from error
    seconds = time.perf_counter() - started
    after = {group: memory.numpy() for group, memory in memories.items()}
    for group, (before, size) in groups.items():
        if count := np.count_nonzero(after[group][size:] != before[size:]):
            reason = f"writes out of bounds: {count} bytes past the end of argument {group}"
            raise Failed(Failure(FailureKind.OUT_OF_BOUNDS, reason, name))
    written: list[Tensor | None] = []
    for old, place in zip(call.arguments, call.places, strict=True):
        new = None
        if isinstance(old, Tensor) and place is not None:
            content = after[place[0]][: old.blob.data.size]
            new = Tensor.of(content.view(numpy_dtype(old.dtype)).reshape(old.shape))
        written.append(None if new == old else new)
    return KernelResult(tuple(written), returned, seconds)


def _is_working(device: Any) -> bool:
    try:
        device.sync()
    except Exception:  # TVM raises many kinds
        return False
    return True


def failure_of(error: Exception, name: str) -> Failure:
    """Return the failure for an error in a launch. Only a `DEVICE_FAULT` is the kernel's doing."""
    if is_driver_refusal(error):
        return Failure(FailureKind.NOT_BUILT, brief(error), name)
    if is_machines_trouble(error):
        reason = f"the device would not run kernel {name}: {brief(error)}"
        return Failure(FailureKind.DEVICE_TROUBLE, reason, name)
    return Failure.raised(FailureKind.DEVICE_FAULT, error, name)


def _groups(call: KernelCall, name: str) -> dict[int, tuple[Array, int]]:
    """The bytes of each piece of memory, and how many come before its guard zone."""
    largest: dict[int, Array] = {}
    for value, place in zip(call.arguments, call.places, strict=True):
        if isinstance(value, Tensor) and place is not None:
            if place[1]:
                reason = "a kernel's arguments overlap in part, which a device cannot be given"
                raise Failed(Failure(FailureKind.UNSUPPORTED, reason, name))
            largest[place[0]] = max(
                largest.get(place[0], value.blob.data), value.blob.data, key=len
            )
    poison_byte = GUARD_BYTES[call.poison_byte]
    return {
        group: (
            np.concatenate([data, np.full(guard_size(data.size), poison_byte, np.uint8)]),
            data.size,
        )
        for group, data in largest.items()
    }

"""Devices and targets, as plain values."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from typing import Any

CPU, SIMULATOR = "cpu", "sim"
GPUS = ("cuda", "opencl", "metal", "vulkan", "rocm")
GPU_LIBRARY = re.compile(
    r"tvm\.contrib\.(cublas|cudnn|curand|cutlass|thrust|rocblas|hipblas|miopen|mps)\b"
)
_OTHER_NAMES = {"llvm": CPU, "c": CPU, "nvptx": "cuda", "gpu": "cuda", "cl": "opencl"}


def device_kind(name: str) -> str:
    """Return `CPU` or one of `GPUS`, given any name that TVM has for a device or a target kind."""
    return _OTHER_NAMES.get(name, name)


@dataclass(frozen=True)
class TargetText:
    """A TVM target, as JSON."""

    text: str

    @property
    def device_kind(self) -> str:
        """The kind of device that it compiles for."""
        return device_kind(json.loads(self.text)["kind"])


@dataclass(frozen=True)
class Remote:
    """An RPC server or tracker, or else a session that the user has opened."""

    host: str = ""
    port: int = 0
    key: str = ""
    is_tracker: bool = False
    session: Any = field(default=None, compare=False)

    def __str__(self) -> str:
        if not self.host:
            return "the RPC session"
        return f"the RPC {'tracker' if self.is_tracker else 'server'} at {self.host}:{self.port}"


@dataclass(frozen=True)
class DeviceChoice:
    """The user's `device` argument. Without a kind, the device follows the target."""

    kind: str | None = None
    index: int = 0
    remote: Remote | None = None


@dataclass(frozen=True)
class Device:
    """The GPU, the simulator or the remote machine on which a check runs its kernels."""

    kind: str
    index: int = 0
    is_remote: bool = False
    target: TargetText | None = None  # the user's, if it is known
    libraries: tuple[str, ...] = ()  # what the user loaded to give TVM this device
    takes_unscheduled: bool = True  # whether kernels with no GPU schedule get a fallback one
    most_stores: int = 60_000_000  # in one call of a kernel, on the simulator

    @property
    def is_gpu(self) -> bool:
        """Whether it is anything but a remote machine's CPU."""
        return self.kind != CPU

    @property
    def is_simulated(self) -> bool:
        """Whether it is the GPU simulator. Kernels with no threads then run on this CPU."""
        return self.kind == SIMULATOR

    def __str__(self) -> str:
        if self.is_simulated:
            return SIMULATOR
        return f"{'remote ' if self.is_remote else ''}{self.kind}:{self.index}"


SIMULATED = Device(SIMULATOR, takes_unscheduled=False)


def real(device: Device | None) -> Device | None:
    """Return the device, unless it is the simulator, whose runs repeat as the CPU's do."""
    return None if device is None or device.is_simulated else device

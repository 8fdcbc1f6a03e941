"""Chooses where one call of a GPU's kernel runs: on the simulator, the device or the CPU."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from relaywatch.data.device import Device
from relaywatch.data.execution import KernelResult
from relaywatch.data.snapshot import Engine, Kernel
from relaywatch.data.tensors import Value
from relaywatch.execute.failure import Failed, Failure, FailureKind
from relaywatch.ir.tir.kernel import load
from relaywatch.ir.tir.lowering.cpu import needs_gpu
from relaywatch.judge.distance import relative_l2

Wide = tuple[Value, ...] | None  # a float64 run's own arguments
_FARTHEST_ROUNDING = 0.05  # as a relative L2
_NOT_COMPILED = "the kernels were simulated, so the device's compiler was not run"


@dataclass(frozen=True)
class GpuCall:
    """The two ways to make the call. `compiled` takes a device, or None for the CPU."""

    name: str
    kernel: Kernel
    simulated: Callable[[Wide], KernelResult]
    compiled: Callable[[Device | None, Wide], KernelResult]

    def without_a_gpu(self, wide: Wide) -> KernelResult:
        """Simulate it, or else run its threads in turn if that is sound. Raises `Failed`."""
        try:
            result = self.simulated(wide)
        except Failed as refusal:
            if refusal.failure.kind is not FailureKind.NEEDS_GPU:
                raise
            return self._on_the_cpu(wide, refusal)
        if self.kernel.engine is Engine.CODEGEN:  # it can show only a fault in what it was given
            raise Failed(Failure(FailureKind.CANNOT_RUN_HERE, _NOT_COMPILED, self.name))
        return result

    def _on_the_cpu(self, wide: Wide, refusal: Failed) -> KernelResult:
        if self.kernel.engine is Engine.INTERPRETER or needs_gpu(load(self.kernel).contents):
            raise refusal
        try:
            return self.compiled(None, wide)
        except Failed as error:
            if error.failure.kind is FailureKind.NOT_BUILT:
                raise refusal from error
            raise

    def widened_on(self, device: Device, wide: Wide) -> KernelResult:
        """Run it in float64 on a GPU, or simulate it if it cannot be built so, as wmma cannot.

        That stands for the device only if it is near what the device gives.
        """
        with suppress(Failed):
            if (result := self.compiled(device, wide)).is_widened:
                return result
        narrow = self.compiled(device, None)
        with suppress(Failed):
            if self.kernel.engine is not Engine.CODEGEN:
                result = self.simulated(wide)
                pairs = zip(narrow.written, result.written, strict=True)
                gaps = (relative_l2(a.array, b.array) for a, b in pairs if a and b)
                if all(gap is not None and gap < _FARTHEST_ROUNDING for gap in gaps):
                    return result
        return narrow

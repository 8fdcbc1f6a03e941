"""Builds and runs kernels for a device, from a worker."""

from __future__ import annotations

from relaywatch.data.device import CPU, Device
from relaywatch.data.execution import KernelCall, KernelResult
from relaywatch.data.snapshot import Engine, Kernel
from relaywatch.execute.device.launch import failure_of, launch
from relaywatch.execute.failure import Failed, Failure
from relaywatch.execute.jobs import RemoteLaunch
from relaywatch.execute.messages import Activity, UsersProcess
from relaywatch.execute.worker.callbacks import UserFunctions
from relaywatch.ir.compat.devices import local_device
from relaywatch.ir.tir.kernel import LoadedKernel
from relaywatch.ir.tir.lowering.device_builds import DeviceBuild, build_for_device

_DRIVER_COMPILE_SECONDS = 120.0


class Offloader:
    """Sends kernels to a local GPU, or through the user's process to a remote device."""

    def __init__(self, user: UsersProcess, user_functions: UserFunctions) -> None:
        self._user, self._user_functions = user, user_functions

    def build(self, loaded: LoadedKernel, kernel: Kernel, device: Device) -> DeviceBuild | None:
        """Return the kernel built for the device, or None if it is better run on the CPU.

        The user's hook on the generated source is part of `codegen`, and of no other step.
        """
        hooks = [f"tvm_callback_{device.kind}_postproc"] if kernel.engine is Engine.CODEGEN else []
        with self._user_functions.lent(hooks):
            build = build_for_device(loaded, kernel, device)
        if build is not None:
            _ = build.file if device.is_remote else build.function
        return build

    def call(self, name: str, build: DeviceBuild, call: KernelCall, device: Device) -> KernelResult:
        """Run a build on its device. Raises `Failed`."""
        index = 0 if build.memory == CPU else device.index
        if device.is_remote:
            suffix, library = build.file
            request = RemoteLaunch(name, library, suffix, build.symbol, build.memory, index, call)
            result: KernelResult | Failure = self._user.ask(request)
            if isinstance(result, Failure):
                raise Failed(result)
            return result
        grace = 0.0 if build.has_run else _DRIVER_COMPILE_SECONDS
        self._user.tell(Activity(is_running=True, kernel=name, grace=grace))
        try:
            result = launch(build.function, local_device(build.memory, index), name, call)
        except Failed:
            raise
        except Exception as error:
            raise Failed(failure_of(error, name)) from error
        build.has_run = True
        return result

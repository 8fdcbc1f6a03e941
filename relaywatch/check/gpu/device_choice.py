"""Chooses the device that a module's kernels run on."""

from __future__ import annotations

from relaywatch.check.context import Context
from relaywatch.data.device import CPU, GPUS, SIMULATED, Device
from relaywatch.data.recording import RecordedModule
from relaywatch.errors import UsageError
from relaywatch.execute.failure import Failure
from relaywatch.execute.jobs import FindDevice
from relaywatch.ir.compat.devices import has_runtime, libraries_providing
from relaywatch.results import WarningCode

_SEARCH_SECONDS = 60.0


def choose_device(context: Context, module: RecordedModule) -> tuple[Device | None, str | None]:
    """Return the device, or None for this machine's CPU; and why a wanted device is not used.

    Kernels with threads are simulated if there is no GPU for them, unless the user chose the CPU.
    Raises `UsageError` if the user named a local device that is not there.
    """
    choice = context.options.device
    device, problem = _find(context, module)
    if device is not None or choice.remote or choice.kind == CPU or not _has_threads(module):
        return device, problem
    if problem is not None and module.target and has_runtime(module.target.device_kind):
        context.warnings.add(WarningCode.RAN_ON_CPU, f"Kernels were simulated, since {problem}.")
    return SIMULATED, problem


def _has_threads(module: RecordedModule) -> bool:
    snapshots = (module.original, *(getattr(step, "snapshot", None) for step in module.steps))
    return any(k.has_threads for each in snapshots if each for k in each.kernels.values())


def _find(context: Context, module: RecordedModule) -> tuple[Device | None, str | None]:
    choice = context.options.device
    kind = choice.kind or (module.target.device_kind if module.target else CPU)
    if kind not in (CPU, *GPUS) or (kind == CPU and choice.remote is None):
        return None, None
    libraries = libraries_providing(kind)
    device = Device(kind, choice.index, choice.remote is not None, module.target, libraries)
    if not device.is_remote and has_runtime(kind):
        context.pool.prepare_for_gpu()
    asked = context.pool if choice.remote is None else context.pool.rpc_owner(choice.remote)
    answer = asked.ask(FindDevice(device), _SEARCH_SECONDS)
    problem = answer.reason if isinstance(answer, Failure) else answer
    if problem is not None and choice.kind is not None and choice.remote is None:
        raise UsageError(f"Bad `device`: {problem}. Leave it out, or see `relaywatch doctor`.")
    return (device, None) if problem is None else (None, problem)

"""Builds and times the kernels and models of a tuning log. This runs in a child process."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import tvm

from relaywatch.data.device import CPU, DeviceChoice, device_kind
from relaywatch.data.dtypes import is_float, numpy_dtype
from relaywatch.data.tuning import target_settings
from relaywatch.errors import Unsupported
from relaywatch.ir.building import parse_target
from relaywatch.ir.compat import devices, targets
from relaywatch.ir.compat.arrays import aligned_copy, to_tvm
from relaywatch.ir.compat.registry import find_function
from relaywatch.ir.dialects import dialect_of_module
from relaywatch.ir.editing.listing import to_json
from relaywatch.ir.importers import from_json
from relaywatch.ir.passes.observer import Hook, observer
from relaywatch.ir.tir.lowering.targets import require_this_machine
from relaywatch.ir.tir.nodes import buffer_type, kind_of, parameter_buffers, tir
from relaywatch.ir.tuners import ENTRY

Timer = Callable[[], float]
_LEAST_MILLISECONDS = 20
_SESSION_SECONDS = 4 * 3600
_NOT_FROM_A_LOG = ("cl-opt", "host", "features")  # LLVM's own options can write files


def logged_target(text: str) -> Any:
    """Return a log's target without options that this TVM lacks, or this machine's for "".

    What it leaves to LLVM's default is taken to be this machine, since a vendor's default is not.
    """
    settings = target_settings(text) if text else {}
    if not settings:
        return parse_target(None)
    known = {*targets.option_types(settings["kind"]), "kind"}
    kept = {k: v for k, v in settings.items() if k in known and k not in _NOT_FROM_A_LOG}
    triple, host = targets.host_triple(), None
    if triple and kept["kind"] != "llvm":
        host = parse_target(None)
    elif triple and _is_for_this_architecture(kept):
        kept["mtriple"] = triple
    if text.startswith("{"):
        return tvm.target.Target(kept, host)
    kind = kept.pop("kind")
    flags = (f"-{key}={value}" if value else f"-{key}" for key, value in kept.items())
    return tvm.target.Target(" ".join([kind, *flags]), host)


def _is_for_this_architecture(settings: Mapping[str, Any]) -> bool:
    """Whether an LLVM target names neither a triple, an ABI nor a CPU of another architecture."""
    if settings.get("mtriple") or settings.get("mabi"):
        return False
    list_cpus = find_function("target.llvm_get_cpu_archlist")
    if list_cpus is None or not settings.get("mcpu"):
        return True
    return settings["mcpu"] in map(str, list_cpus(parse_target(None)))


@contextmanager
def observed(before: Hook, after: Hook, settings: Mapping[str, Any]) -> Iterator[None]:
    """Open a level-3 `PassContext` with this config, and call the hooks around each pass."""
    with tvm.transform.PassContext(3, instruments=[observer(before, after)], config=dict(settings)):
        yield


def build_kernel(module: Any, target: Any) -> Any:
    """Build a module of the kernel `ENTRY` with TVM's whole pipeline."""
    return targets.build_kernel(module, ENTRY, target)


class Bench:
    """Times kernels and models on a device, which may be remote."""

    def __init__(self, choice: DeviceChoice) -> None:
        self._choice, self._uploads = choice, 0
        self._session: Any = choice.remote and devices.connect(choice.remote, _SESSION_SECONDS)

    def load(self, library: Any, target: Any) -> tuple[Any, Any]:
        """Upload the library if the device is remote. Return the loaded library and the device."""
        kind, index = device_kind(target.kind.name), self._choice.index
        if self._choice.kind not in (None, kind):
            raise Unsupported(f"it is for {target.kind.name}, not for {self._choice.kind}")
        if self._session is None:
            if kind != CPU and not (devices.has_runtime(kind) and tvm.device(kind, index).exist):
                raise Unsupported(f"this machine has no {kind} device. See --device")
            return library, tvm.device(kind, index)
        suffix, content = devices.exported(library)
        self._uploads += 1
        name = f"timed{self._uploads}{suffix}"
        self._session.upload(bytearray(content), name)
        return self._session.load_module(name), self._session.device(kind, index)

    def require_runnable(self, target: Any) -> None:
        """Raise `CannotRunHere` if the device is this CPU, and the target is another."""
        if self._session is None and target.kind.name == "llvm":
            empty = tir.PrimFunc([], tir.Evaluate(0)).with_attr("global_symbol", ENTRY)
            require_this_machine(build_kernel(tvm.IRModule({ENTRY: empty}), target), target)

    def kernel_timer(self, module: Any, target: Any) -> Timer:
        """Build a kernel, and return a function that measures its seconds per call."""
        self.require_runnable(target)
        with tvm.transform.PassContext(3):
            library, device = self.load(build_kernel(module, target), target)
        buffers = parameter_buffers(module[ENTRY])
        if any(buffer is None for buffer in buffers):
            raise Unsupported("it takes a scalar, whose value is not known")
        kinds = map(buffer_type, buffers)
        return _timer(library, ENTRY, device, [_sample(k.shape, k.dtype, device) for k in kinds])

    def model_timer(self, built: Any, module: Any, target: Any) -> Timer:
        """Return a function that measures the seconds per run of `build_model`'s result."""
        self.require_runnable(target)
        build = dialect_of_module(module).build
        library, device = self.load(built if self._session else build.local_library(built), target)
        call = build.timed_call(library, device, module[ENTRY], partial(_sample, device=device))
        return _timer(call.module, call.name, device, call.arguments)


def _timer(library: Any, name: str, device: Any, arguments: list[Any]) -> Timer:
    evaluate = library.time_evaluator(name, device, 1, 1, _LEAST_MILLISECONDS)
    return lambda: float(evaluate(*arguments).mean)


def _sample(shape: Any, dtype: Any, device: Any) -> Any:
    """Return a random tensor on the device. Integers are zero, since they may be indices."""
    if any(kind_of(size) not in ("int", "IntImm") for size in shape):
        raise Unsupported("its shapes are not fixed")
    values = np.random.default_rng(0).random([int(size) for size in shape]) * is_float(str(dtype))
    return to_tvm(aligned_copy(np.asarray(values).astype(numpy_dtype(str(dtype))))).copyto(device)


def build_model(module: Any, target: Any) -> tuple[Any, Counter[str]]:
    """Compile a model. Return what was built, and how often it calls each kernel."""
    return dialect_of_module(module).build.compile_to_time(module, target)


def module_to_text(module: Any) -> str:
    """Serialise a module, to send it to a child process."""
    return to_json(module)


def module_from_text(text: str) -> Any:
    """Read what `module_to_text` wrote."""
    return from_json(text)

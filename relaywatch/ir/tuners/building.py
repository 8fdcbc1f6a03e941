"""Building and timing what a log describes. This runs in a helper process."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np
import tvm

from relaywatch.data.device import CPU, DeviceChoice, device_kind
from relaywatch.data.dtypes import is_float, numpy_dtype
from relaywatch.data.tuning import target_settings
from relaywatch.errors import Unsupported
from relaywatch.ir.building import parse_target
from relaywatch.ir.compat import devices
from relaywatch.ir.compat.arrays import aligned_copy, to_tvm
from relaywatch.ir.compat.features import has_tirx
from relaywatch.ir.modules import ModuleView
from relaywatch.ir.tir.lowering.targets import require_this_machine
from relaywatch.ir.tir.nodes import buffer_type, kind_of, parameter_buffers, tir
from relaywatch.ir.tuners import ENTRY

Timer = Callable[[], float]
_Hook = Callable[[Any, Any], None]
_LEAST_MILLISECONDS = 20
_SESSION_SECONDS = 4 * 3600
_NOT_FROM_A_LOG = ("cl-opt", "host", "features")  # LLVM's own options can write files


def logged_target(text: str) -> Any:
    """Without the options that this TVM does not know. With no text, this machine."""
    settings = target_settings(text) if text else {}
    if not settings:
        return parse_target(None)
    known = {*map(str, tvm.target.TargetKind.options_from_name(settings["kind"])), "kind"}
    kept = {k: v for k, v in settings.items() if k in known and k not in _NOT_FROM_A_LOG}
    if text.startswith("{"):
        return tvm.target.Target(kept)
    kind = kept.pop("kind")
    flags = (f"-{key}={value}" if value else f"-{key}" for key, value in kept.items())
    return tvm.target.Target(" ".join([kind, *flags]))


@contextmanager
def observed(before: _Hook, after: _Hook, settings: Mapping[str, Any]) -> Iterator[None]:
    @tvm.ir.instrument.pass_instrument
    class Observer:
        def run_before_pass(self, module: Any, info: Any) -> None:
            before(module, info)

        def run_after_pass(self, module: Any, info: Any) -> None:
            after(module, info)

    with tvm.transform.PassContext(3, instruments=[Observer()], config=dict(settings)):
        yield


def build_kernel(module: Any, target: Any) -> Any:
    if not has_tirx():
        return tvm.build(module, target=target)
    return tir.build(tvm.IRModule({ENTRY: module[ENTRY].with_attr("global_symbol", ENTRY)}), target)


class Bench:
    """The device that things are timed on."""

    def __init__(self, choice: DeviceChoice) -> None:
        self._choice, self._uploads = choice, 0
        self._session: Any = choice.remote and devices.connect(choice.remote, _SESSION_SECONDS)

    def load(self, library: Any, target: Any) -> tuple[Any, Any]:
        """The library as the device has it, and the device."""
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
        if self._session is None and target.kind.name == "llvm":
            empty = tir.PrimFunc([], tir.Evaluate(0)).with_attr("global_symbol", ENTRY)
            require_this_machine(build_kernel(tvm.IRModule({ENTRY: empty}), target), target)

    def kernel_timer(self, module: Any, target: Any) -> Timer:
        self.require_runnable(target)
        with tvm.transform.PassContext(3):
            library, device = self.load(build_kernel(module, target), target)
        buffers = parameter_buffers(module[ENTRY])
        if any(buffer is None for buffer in buffers):
            raise Unsupported("it takes a scalar, whose value is not known")
        kinds = map(buffer_type, buffers)
        return _timer(library, ENTRY, device, [_sample(k.shape, k.dtype, device) for k in kinds])

    def model_timer(self, built: Any, module: Any, target: Any) -> Timer:
        self.require_runnable(target)
        if has_tirx():
            library, device = self.load(built if self._session else built.jit(), target)
            machine = import_module("tvm.relax").VirtualMachine(library, device)
            kinds = [getattr(p, "struct_info", None) or p.ty for p in module[ENTRY].params]
            machine.set_input(ENTRY, *(_sample(k.shape.values, k.dtype, device) for k in kinds))
            return _timer(machine.module, "invoke_stateful", device, [ENTRY])
        library, device = self.load(built, target)
        executor = library["default"](device)
        for parameter in module[ENTRY].params:
            kind = parameter.type_annotation
            executor["set_input"](parameter.name_hint, _sample(kind.shape, kind.dtype, device))
        return _timer(executor, "run", device, [])


def _timer(library: Any, name: str, device: Any, arguments: list[Any]) -> Timer:
    evaluate = library.time_evaluator(name, device, 1, 1, _LEAST_MILLISECONDS)
    return lambda: float(evaluate(*arguments).mean)


def _sample(shape: Any, dtype: Any, device: Any) -> Any:
    """Integers are zero, since they may be indices."""
    if any(kind_of(size) not in ("int", "IntImm") for size in shape):
        raise Unsupported("its shapes are not fixed")
    values = np.random.default_rng(0).random([int(size) for size in shape]) * is_float(str(dtype))
    return to_tvm(aligned_copy(np.asarray(values).astype(numpy_dtype(str(dtype))))).copyto(device)


def build_model(module: Any, target: Any) -> tuple[Any, Counter[str]]:
    """What was built, and how often it calls each kernel."""
    if not has_tirx():
        built = import_module("tvm.relay").build(module, target=target)
        nodes = json.loads(built.get_graph_json())["nodes"]
        return built, Counter(n["attrs"]["func_name"] for n in nodes if n["op"] == "tvm_op")
    relax, calls = import_module("tvm.relax"), Counter[str]()

    def count(node: Any) -> None:
        if kind_of(node) == "Call" and node.args and kind_of(node.args[0]) == "GlobalVar":
            calls[str(node.args[0].name_hint)] += 1

    with target:
        module = relax.get_pipeline("zero")(module)
        if not import_module("tvm.s_tir.meta_schedule").Database.current():
            # The pipeline skips an empty database, but its misses are the untuned kernels.
            module = relax.transform.MetaScheduleApplyDatabase()(module)
    for function in ModuleView.of(module).graph.values():
        relax.analysis.post_order_visit(function, count)
    pipeline = relax.get_default_pipeline(target) if "gpu" in target.keys else "default"
    return tvm.compile(module, target, relax_pipeline=pipeline), calls


def module_to_text(module: Any) -> str:
    return str(tvm.ir.save_json(module))


def module_from_text(text: str) -> Any:
    import_module("tvm.relax" if has_tirx() else "tvm.relay")
    return tvm.ir.load_json(text)

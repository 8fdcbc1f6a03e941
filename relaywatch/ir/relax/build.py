"""Compiles a Relax module with TVM's own pipelines."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from importlib import import_module
from typing import Any

import tvm
from tvm import relax
from tvm.relax import vm_build

from relaywatch.ir.modules import ModuleView
from relaywatch.ir.protocol import TimedCall
from relaywatch.ir.relax.external import MODULES
from relaywatch.ir.relax.lowering import has_lowered_shapes
from relaywatch.ir.tir.nodes import kind_of

_KERNEL_LAYOUTS = {"NHWC": "OHWI", "NCHW": "OIHW"}


class RelaxBuilder:
    """The `Builder` of Relax."""

    pipelines = ("zero", "default", "target")
    pipelines_text = ", ".join(pipelines)

    def conv_layouts(self, layout: str) -> dict[str, list[str]]:
        """Return the data layout, with the kernel layout that suits it."""
        return {"relax.nn.conv2d": [layout, _KERNEL_LAYOUTS[layout]]}

    def compile(self, module: Any, target: Any, pipeline: str | None, *, is_tuned: bool) -> None:
        """Apply the `zero` pipeline or the open database if they are wanted, then `tvm.compile`."""
        has_graph = bool(ModuleView.of(module).graph)
        with target:
            if has_graph and (pipeline in (None, "zero") or (is_tuned and pipeline == "target")):
                module = relax.get_pipeline("zero")(module)  # which applies an open database
            elif is_tuned:
                module = relax.transform.LegalizeOps()(module) if has_graph else module
                module = relax.transform.MetaScheduleApplyDatabase()(module)
        chosen = relax.get_default_pipeline(target) if pipeline == "target" else "default"
        tvm.compile(module, target, relax_pipeline=chosen)

    def stock_functions(self, module: Any, target: Any) -> Callable[[str], Callable[..., Any]]:
        """Build with the default pipeline, or with none if the module is too far lowered for it."""
        pipeline = None if has_lowered_shapes(module) else "default"
        built = relax.build(module, target, relax_pipeline=pipeline)
        linked = built if module.attrs and MODULES in module.attrs else built.mod
        lookup: Callable[[str], Any] = relax.VirtualMachine(linked, tvm.cpu()).__getitem__
        return lookup

    def executor_errors(self, module: Any) -> list[Exception]:
        """Try the VM's code generator for each `exec_mode`."""
        errors = []
        for mode in ("bytecode", "compiled"):
            try:
                vm_build._vmcodegen(relax.ExecBuilder(), module, mode)
            except Exception as error:  # TVM raises many kinds
                errors.append(error)
        return errors

    def compile_to_time(self, module: Any, target: Any) -> tuple[Any, Counter[str]]:
        """Return the executable, and the calls of each kernel after fusion."""
        calls = Counter[str]()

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

    def local_library(self, built: Any) -> Any:
        """Link the executable into this process."""
        return built.jit()

    def timed_call(
        self, library: Any, device: Any, function: Any, sample: Callable[[Any, Any], Any]
    ) -> TimedCall:
        """Return a stateful call of the VM, which also works over RPC."""
        machine = relax.VirtualMachine(library, device)
        machine.set_input("main", *(sample(p.ty.shape.values, p.ty.dtype) for p in function.params))
        return TimedCall(machine.module, "invoke_stateful", ["main"])

"""Compiles a Relay module with `relay.build`."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import tvm
from tvm import relay

from relaywatch.ir.modules import ModuleView
from relaywatch.ir.protocol import TimedCall


class RelayBuilder:
    """The `Builder` of Relay."""

    pipelines = ("default",)
    pipelines_text = "only default, which is relay.build"

    def conv_layouts(self, layout: str) -> dict[str, list[str]]:
        """Return the data layout, and leave the kernel's to Relay."""
        return {name: [layout, "default"] for name in ("nn.conv2d", "qnn.conv2d")}

    def compile(self, module: Any, target: Any, pipeline: str | None, *, is_tuned: bool) -> None:
        """Call `relay.build`, which consults an open log by itself, or `tvm.build` for kernels."""
        os.environ.setdefault("TOPHUB_LOCATION", "NONE")  # or it downloads tuning logs
        build = relay.build if ModuleView.of(module).graph else tvm.build
        build(module, target=target)

    def stock_functions(self, module: Any, target: Any) -> Callable[[str], Callable[..., Any]]:
        """Build for Relay's VM, which takes control flow and dynamic shapes too."""
        os.environ.setdefault("TOPHUB_LOCATION", "NONE")
        machine = tvm.runtime.vm.VirtualMachine(relay.vm.compile(module, target), tvm.cpu())
        return lambda name: partial(machine.invoke, name)

    def executor_errors(self, module: Any) -> list[Exception]:
        """Return none, since Relay's executors cannot be generated apart from its passes."""
        return []

    def compile_to_time(self, module: Any, target: Any) -> tuple[Any, Counter[str]]:
        """Return the executor's factory, and the calls of each kernel in its graph."""
        built = relay.build(module, target=target)
        nodes = json.loads(built.get_graph_json())["nodes"]
        return built, Counter(n["attrs"]["func_name"] for n in nodes if n["op"] == "tvm_op")

    def local_library(self, built: Any) -> Any:
        """Return the factory as it is, since it needs no linking."""
        return built

    def timed_call(
        self, library: Any, device: Any, function: Any, sample: Callable[[Any, Any], Any]
    ) -> TimedCall:
        """Return a run of the graph executor."""
        executor = library["default"](device)
        for parameter in function.params:
            kind = parameter.type_annotation
            executor["set_input"](parameter.name_hint, sample(kind.shape, kind.dtype))
        return TimedCall(executor, "run", [])

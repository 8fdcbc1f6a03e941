"""Builds a snapshot with TVM's own pipelines, to confirm a crash that RelayWatch has seen."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tvm

from relaywatch.data.snapshot import Snapshot
from relaywatch.errors import SnapshotRaised
from relaywatch.ir.compat.registry import runtime_function
from relaywatch.ir.compat.values import from_tvm_value, to_tvm_value
from relaywatch.ir.dialects import dialect_of_snapshot
from relaywatch.ir.editing.rebuild import restore
from relaywatch.ir.protocol import Runtime
from relaywatch.ir.tir.lowering.cpu import SYMBOL
from relaywatch.ir.tir.lowering.targets import host_target
from relaywatch.ir.tir.nodes import is_packed, tir

_OPT_LEVEL = 2


class StockProgram:
    """Implements `Program` with TVM's own executor, which uses no runtime of ours."""

    calls_out = True  # unknown, so its results are never kept

    def __init__(self, snapshot: Snapshot) -> None:
        builder = dialect_of_snapshot(snapshot).build
        self._functions = builder.stock_functions(restore(snapshot), host_target(_OPT_LEVEL))

    def call(self, function: str, arguments: Sequence[Any], runtime: Runtime) -> Any:
        """Run a function."""
        try:
            found = runtime_function(function) or self._functions(function)
            return from_tvm_value(found(*map(to_tvm_value, arguments)))
        except Exception as error:
            raise SnapshotRaised(error) from error


def stock_kernel(function: Any, callees: dict[Any, Any]) -> Any:
    """Return a kernel as TVM's default TIR pipeline compiles it for this machine."""
    if is_packed(function):
        raise ValueError("TVM cannot build a packed kernel again")
    entry = {tvm.ir.GlobalVar(SYMBOL): function.with_attr("global_symbol", SYMBOL)}
    build = getattr(tir, "build", None) or tvm.build
    return build(tvm.IRModule({**callees, **entry}), target=host_target(_OPT_LEVEL))[SYMBOL]

"""A small pruned network that Relay miscompiles at `opt_level=3`."""

from __future__ import annotations

from typing import Any

import numpy as np
import tvm
from tvm import relay

from relaywatch.ir.protocol import Demo
from relaywatch.ir.tir.lowering.targets import host_target

_DESCRIPTION = (
    "Compiling a batch-2 network (batch norm with one pruned channel, relu, conv2d) at level 3."
)


def _network() -> Any:
    random = np.random.default_rng(0)
    scale, shift, mean, variance = random.uniform(0.5, 1.5, (4, 8)).astype("float32")
    scale[5] = 0
    image = relay.var("image", shape=(2, 8, 6, 6))
    x = relay.nn.batch_norm(image, *map(relay.const, (scale, shift, mean, variance)))[0]
    kernel = relay.const(random.normal(0, 0.25, (4, 8, 3, 3)).astype("float32"))
    x = relay.nn.conv2d(relay.nn.relu(x), kernel, channels=4, kernel_size=(3, 3))
    return tvm.IRModule.from_expr(x)


def _compile(module: Any) -> None:
    # Relay warns of every kernel that has no tuning log, and would download logs if it could.
    with tvm.autotvm.apply_history_best([]):
        was_silent, tvm.autotvm.GLOBAL_SCOPE.silent = tvm.autotvm.GLOBAL_SCOPE.silent, True
        relay.build(module, host_target(3))
        tvm.autotvm.GLOBAL_SCOPE.silent = was_silent


DEMO = Demo(_DESCRIPTION, _network, _compile)

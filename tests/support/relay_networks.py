"""Small Relay networks, and a pass that plants a fault in a Relay kernel."""

import numpy as np
import tvm
from tvm import relay, tir

from relaywatch.ir.tir.lowering.targets import host_target

HOST = host_target(3)  # on some builds a bare "llvm" is another machine


def module_of(*outputs):
    body = outputs[0] if len(outputs) == 1 else relay.Tuple(list(outputs))
    return tvm.IRModule.from_expr(relay.Function(relay.analysis.free_vars(body), body))


def weight(*shape, seed=0):
    values = np.random.default_rng(seed).standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
    return relay.const(values.astype("float32"))


def convolution():
    x = relay.var("x", shape=(2, 8, 6, 6))
    y = relay.nn.conv2d(x, weight(8, 8, 3, 3), channels=8, kernel_size=(3, 3), padding=(1, 1))
    return module_of(relay.nn.relu(y))


def scaling_stores(kernel, phase=1):
    """A context's config under which each kernel with `kernel` in its name stores too much."""

    def scale(store):
        if store.value.dtype != "float32" or isinstance(store.value, tir.FloatImm):
            return None
        return tir.BufferStore(store.buffer, store.value * 1.5, store.indices)

    @tir.transform.prim_func_pass(opt_level=0, name="Planted")
    def plant(function, _module, _context):
        if kernel not in function.attrs["global_symbol"]:
            return function
        return function.with_body(
            tir.stmt_functor.ir_transform(function.body, None, scale, ["tir.BufferStore"])
        )

    return {"tir.add_lower_pass": [(phase, plant)]}

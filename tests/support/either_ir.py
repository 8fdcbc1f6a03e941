"""A small module, a few passes and a build, on whichever IR this TVM has."""

from importlib import import_module
from importlib.util import find_spec

import numpy as np
import tvm

IS_RELAY = find_spec("tvm.relay") is not None
tensor = tvm.nd.array if IS_RELAY else tvm.runtime.tensor


def adding(weight):
    """A module that adds a TVM tensor to its input. The constant shares the tensor's memory."""
    shape = tuple(weight.shape)
    if IS_RELAY:
        from tvm import relay

        x = relay.var("x", shape=shape)
        return native_pass()(tvm.IRModule.from_expr(x + relay.const(weight)))
    from support.relax_networks import function, op, relax

    return function({"x": shape}, lambda emit, x: op.add(x, relax.const(weight)))


def ones(size=300):
    return tensor(np.ones(size, "float32"))


def small():
    return adding(ones())


def native_pass():
    """One of TVM's C++ passes, which rewrites the function."""
    if IS_RELAY:
        return import_module("tvm.relay").transform.InferType()
    return import_module("tvm.relax").transform.ToNonDataflow()


def python_pass(name, action=lambda module: None):
    """A pass that returns what `action` returns, or else the module that it was given."""

    def run(module, _):
        result = action(module)
        return result if isinstance(result, tvm.IRModule) else module

    return tvm.transform.module_pass(run, opt_level=0, name=name)


def build(module, **options):
    if IS_RELAY:
        from support.relay_networks import HOST, relay

        return relay.build(module, HOST, **options)
    return tvm.compile(module, "llvm", **options)

"""Injected. A pass rebuilds main with its two parameters' names swapped. The graph executor takes
inputs by name, so x - y becomes y - x."""

import numpy as np
import tvm
from tvm import relay

EXPECT = {"verdict": "drift", "pass": "Rename", "tvm": ["0.16"]}


def build(first, second):
    a, b = relay.var(first, shape=(4,)), relay.var(second, shape=(4,))
    return tvm.IRModule.from_expr(relay.Function([a, b], a - b))


def module():
    return build("x", "y")


@tvm.transform.module_pass(opt_level=0, name="Rename")
def rename(mod, _):
    return build("y", "x")


def compile(mod):
    return relay.build(rename(mod), "llvm -mtriple=x86_64-linux-gnu")


def inputs():
    return [np.arange(4, dtype="float32"), np.full(4, 9, "float32")]

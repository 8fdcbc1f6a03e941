"""For the C target, round becomes roundf, which takes halves away from zero. Everywhere else in TVM
they go to the even neighbour. Reported as apache/tvm#20131.
"""

import numpy as np
import tvm
from tvm import te

EXPECT = {"verdict": "drift", "pass": "tirx.LowerIntrin", "tvm": ["0.26"]}


def module() -> tvm.IRModule:
    a = te.placeholder((8,), name="a")
    out = te.compute((8,), lambda i: te.round(a[i]), name="out")
    return tvm.IRModule({"main": te.create_prim_func([a, out])})


def compile(mod):
    return tvm.compile(mod, "c")


def inputs() -> list[np.ndarray]:
    return [np.arange(-4, 4, dtype="float32") + 0.5]

"""The lowered gather_nd does not wrap a negative index, so it reads before the start of its table.
Here the index is a constant, so any input shows it. Reported as apache/tvm#20297.
"""

import numpy as np
import tvm
from tvm import relax
from tvm.relax import op
from tvm.script import relax as R

EXPECT = {
    "verdict": "drift",
    "pass": ["input", "LegalizeOps"],
    "needs": "reference",
    "tvm": ["0.27", "0.26"],
}


def module() -> tvm.IRModule:
    x = relax.Var("x", R.Tensor((5, 4), "float32"))
    rows = relax.const(np.array([[0], [-1], [2]]), "int64")
    bb = relax.BlockBuilder()
    with bb.function("main", [x]):
        with bb.dataflow():
            result = bb.emit_output(op.gather_nd(op.tanh(x), rows))
        bb.emit_func_output(result)
    return bb.finalize()


def compile(mod):
    return tvm.compile(mod, "llvm")


def reference(x):
    return np.tanh(x)[[0, -1, 2]]

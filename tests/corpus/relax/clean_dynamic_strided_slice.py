"""A slice whose bounds arrive at run time, compiled correctly. LegalizeOps names one of its kernels
shape_func, as VMShapeLower later names a helper of its own. Met while trying apache/tvm#20263.
"""

import numpy as np
import tvm
from tvm import relax
from tvm.relax import op
from tvm.script import relax as R

EXPECT = {"verdict": "clean", "pass": None, "tvm": ["0.27", "0.26"]}


def module() -> tvm.IRModule:
    x = relax.Var("x", R.Tensor((7, 3), "float32"))
    begin = relax.Var("begin", R.Tensor((2,), "int64"))
    end, steps = relax.const([7, 3], "int64"), relax.const([1, 1], "int64")
    bb = relax.BlockBuilder()
    with bb.function("main", [x, begin]):
        with bb.dataflow():
            result = bb.emit_output(op.dynamic_strided_slice(x, begin, end, steps))
        bb.emit_func_output(result)
    return bb.finalize()


def compile(mod):
    return tvm.compile(mod, "llvm")


def inputs() -> list[np.ndarray]:
    return [np.linspace(-1, 1, 21, dtype="float32").reshape(7, 3), np.array([2, 1], "int64")]

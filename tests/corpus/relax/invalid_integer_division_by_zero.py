"""An integer divisor holds a zero, and the process dies of SIGFPE whichever passes run. The input
is invalid, and no pass is at fault. Reported as apache/tvm#20400.
"""

import numpy as np
import tvm
from tvm import relax
from tvm.relax import op
from tvm.script import relax as R

EXPECT = {"verdict": "inconclusive", "pass": None, "tvm": ["0.27", "0.26"]}


def module() -> tvm.IRModule:
    a, b = (relax.Var(name, R.Tensor((6,), "int64")) for name in "ab")
    bb = relax.BlockBuilder()
    with bb.function("main", [a, b]):
        with bb.dataflow():
            result = bb.emit_output(op.floor_divide(a, b))
        bb.emit_func_output(result)
    return bb.finalize()


def compile(mod):
    return tvm.compile(mod, "llvm")


def inputs() -> list[np.ndarray]:
    return [np.arange(10, 16, dtype="int64"), np.array([3, 2, 0, 5, -4, 1], "int64")]

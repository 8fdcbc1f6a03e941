"""LLVM's vectorizer turns this pooling kernel into invalid IR, and the build raises after the
last pass. Reported as apache/tvm#20015.
"""

import tvm
from tvm import relax
from tvm.relax import op
from tvm.script import relax as R

EXPECT = {"verdict": "crash", "pass": "codegen", "tvm": ["0.27", "0.26"]}


def module() -> tvm.IRModule:
    x = relax.Var("x", R.Tensor((1, 4, 6, 3), "float32"))
    bb = relax.BlockBuilder()
    with bb.function("main", [x]):
        with bb.dataflow():
            result = bb.emit_output(op.nn.avg_pool2d(x, (2, 2), strides=(1, 1)))
        bb.emit_func_output(result)
    return bb.finalize()


def compile(mod):
    return tvm.compile(mod, "llvm")

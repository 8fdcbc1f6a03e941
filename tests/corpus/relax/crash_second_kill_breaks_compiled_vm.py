"""KillAfterLastUse, run on a module that is already lowered, kills a null value. The bytecode VM
tolerates that, and the code generator of exec_mode="compiled" raises. Reported as apache/tvm#20200.
"""

import tvm
from tvm import relax
from tvm.relax import op
from tvm.script import relax as R

EXPECT = {"verdict": "crash", "pass": ["KillAfterLastUse", "codegen"], "tvm": ["0.26"]}


def module() -> tvm.IRModule:
    x = relax.Var("x", R.Tensor((3, 4), "float32"))
    bb = relax.BlockBuilder()
    with bb.function("main", [x]):
        with bb.dataflow():
            result = bb.emit_output(op.add(op.tanh(x), x))
        bb.emit_func_output(result)
    return bb.finalize()


def compile(mod):
    target = tvm.target.Target("llvm")
    with target:
        mod = relax.get_default_pipeline(target)(mod)
    mod = relax.transform.KillAfterLastUse()(mod)
    return relax.build(mod, target, relax_pipeline=None, exec_mode="compiled")

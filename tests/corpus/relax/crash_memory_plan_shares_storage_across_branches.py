"""Memory planning gives the else branch a storage that only the then branch allocates, so the
build succeeds and the VM dies when the flag is false. Reported as apache/tvm#20191.
"""

import tvm
from tvm import relax
from tvm.script import ir as I
from tvm.script import relax as R

EXPECT = {"verdict": "crash", "pass": "StaticPlanBlockMemory", "tvm": ["0.27", "0.26"]}


def module() -> tvm.IRModule:
    @I.ir_module
    class Module:
        @R.function
        def main(flag: R.Tensor((), "bool"), x: R.Tensor((3, 6), "float32")):
            if flag:
                a = R.exp(x)
                y = R.add(a, x)
            else:
                b = R.tanh(x)
                y = R.multiply(b, x)
            return y

    return Module


def compile(mod):
    target = tvm.target.Target("llvm")
    return tvm.compile(mod, target, relax_pipeline=relax.get_default_pipeline(target))

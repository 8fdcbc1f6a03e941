"""The sum runs over 40 elements of a 4-element producer. Inlining the producer removes the stray
reads and so changes the result, but the program was undefined to begin with. No pass is at fault.
Reported as apache/tvm#15205.
"""

import tvm
from tvm import s_tir, te

EXPECT = {"verdict": "inconclusive", "pass": None, "tvm": ["0.27", "0.26"]}


def module() -> tvm.IRModule:
    a = te.placeholder((2,), name="a")
    filled = te.compute((4,), lambda i: a[0] * 2, name="filled")
    k = te.reduce_axis((0, 40), name="k")
    out = te.compute((2,), lambda i: te.sum(filled[k] * a[i], axis=k), name="out")
    return tvm.IRModule({"main": te.create_prim_func([a, out])})


@tvm.transform.module_pass(opt_level=0, name="InlineProducer")
def schedule(mod, ctx):
    sch = s_tir.Schedule(mod)
    sch.compute_inline("filled")
    return sch.mod


def compile(mod):
    return tvm.compile(schedule(mod), "llvm")

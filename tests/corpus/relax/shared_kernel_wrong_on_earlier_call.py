"""Injected. One ReLU6 kernel is called twice, and a pass drops its upper bound. Only the first call
has values over 6. The program takes over 0.3 s, so the kernel is first checked on its last call."""

import numpy as np
import tvm
from tvm import relax
from tvm.relax import op
from tvm.script import relax as R
from tvm.script import tirx as T

EXPECT = {"verdict": "drift", "pass": "DropUpperBound", "tvm": ["0.27"]}

N = 640


def relu6(top):
    @T.prim_func(private=True, s_tir=True)
    def relu6(a: T.Buffer((N, N), "float32"), out: T.Buffer((N, N), "float32")):
        for i, j in T.grid(N, N):
            with T.sblock("relu6"):
                vi, vj = T.axis.remap("SS", [i, j])
                out[vi, vj] = T.min(T.max(a[vi, vj], T.float32(0)), T.float32(top))

    return relu6


def module():
    x, w = (relax.Var(name, R.Tensor((N, N), "float32")) for name in "xw")
    bb = relax.BlockBuilder()
    kernel = bb.add_func(relu6(6), "relu6")
    with bb.function("main", [x, w]):
        first = bb.emit(relax.call_tir(kernel, (x,), x.ty))
        hidden = bb.emit(op.matmul(first, w))
        bb.emit_func_output(bb.emit(relax.call_tir(kernel, (hidden,), x.ty)))
    return bb.finalize()


@tvm.transform.module_pass(opt_level=0, name="DropUpperBound")
def drop(mod, _):
    mod = mod.clone()
    mod["relu6"] = relu6(1e30)
    return mod


def compile(mod):
    return tvm.compile(drop(mod), "llvm")


def inputs():
    random = np.random.default_rng(0)
    x, w = random.standard_normal((N, N)) * 10, random.standard_normal((N, N)) / 8 / N**0.5
    return [x.astype("float32"), w.astype("float32")]

"""Injected. A pruning pass overwrites a constant's tensor with copyfrom, and zeroes the large
weights where it meant the small ones."""

import numpy as np
import tvm
from tvm import relax
from tvm.relax import op
from tvm.script import relax as R

EXPECT = {"verdict": "drift", "pass": "Prune", "tvm": ["0.27"]}

W = np.random.default_rng(0).standard_normal((32, 32)).astype("float32")


def build(body):
    params = [relax.Var("x", R.Tensor((2, 32), "float32"))]
    bb = relax.BlockBuilder()
    with bb.function("main", params):
        bb.emit_func_output(bb.emit(body(*params)))
    return bb.finalize()


def module():
    return build(lambda x: op.matmul(x, relax.const(W.copy())))


@tvm.transform.module_pass(opt_level=0, name="Prune")
def prune(mod, _):
    data = mod["main"].body.blocks[0].bindings[0].value.args[1]
    data = data.data if hasattr(data, "data") else data.value
    weight = data.numpy()
    data.copyfrom(np.where(abs(weight) > 0.5, 0, weight).astype("float32"))
    return mod


def compile(mod):
    return tvm.compile(prune(mod), "llvm")


def inputs():
    return [np.ones((2, 32), "float32")]

"""FuseOps moves a kernel call above the match_cast that defines the size of its output, which
leaves the module ill-formed. Reported as apache/tvm#20195.
"""

import tvm
from tvm import relax, te, tirx
from tvm.relax import op
from tvm.script import relax as R

EXPECT = {"verdict": "crash", "pass": "FuseOps", "tvm": ["0.27", "0.26"]}


def module() -> tvm.IRModule:
    n, m = tirx.Var("n", "int64"), tirx.Var("m", "int64")
    x = relax.Var("x", R.Tensor((n,), "float32"))
    bb = relax.BlockBuilder()
    p, q = tirx.Var("p", "int64"), tirx.Var("q", "int64")
    source = te.placeholder((p,), name="source")
    spread = te.compute((q,), lambda i: source[0] + i.astype("float32"), name="spread")
    kernel = bb.add_func(
        te.create_prim_func([source, spread]).without_attr("global_symbol"), "spread"
    )
    with bb.function("main", [x]):
        with bb.dataflow():
            early = bb.emit(op.exp(x))
            bb.match_cast(bb.emit(op.shape_of(x)), R.Shape([m]))
            ramp = bb.emit(relax.call_tir(kernel, [x], R.Tensor((m,), "float32")))
            total = bb.emit(op.sum(ramp))
            result = bb.emit_output(op.add(early, total))
        bb.emit_func_output(result)
    return bb.finalize()


def compile(mod):
    target = tvm.target.Target("llvm")
    return tvm.compile(mod, target, relax_pipeline=relax.get_default_pipeline(target))

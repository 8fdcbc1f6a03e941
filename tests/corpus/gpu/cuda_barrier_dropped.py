"""Injected. Each thread reads what its neighbour put in shared memory, and a pass removes the
barrier between. The threads are one warp, so a real GPU would usually hide the race.
"""

from unittest import mock

import tvm
import tvm_ffi
from tvm import s_tir, te, tirx

EXPECT = {"verdict": "drift", "pass": "DropBarrier", "names": ["race"], "tvm": ["0.27"]}
TARGET = {"kind": "cuda", "arch": "sm_80", "max_threads_per_block": 1024}


def module() -> tvm.IRModule:
    a = te.placeholder((3, 32), name="a")
    staged = te.compute(a.shape, lambda i, j: a[i, j] * 3, name="staged")
    out = te.compute(a.shape, lambda i, j: staged[i, (j + 1) % 32] - a[i, j], name="out")
    sch = s_tir.Schedule(te.create_prim_func([a, out]))
    row, column = sch.get_loops("out")
    sch.compute_at("staged", row)
    sch.set_scope("staged", 0, "shared")
    sch.bind(row, "blockIdx.x")
    sch.bind(column, "threadIdx.x")
    sch.bind(sch.get_loops("staged")[-1], "threadIdx.x")
    return sch.mod


@tirx.transform.prim_func_pass(opt_level=0, name="DropBarrier")
def drop_barrier(function, mod, ctx):
    def drop(statement):
        name = getattr(getattr(statement.value, "op", None), "name", "")
        return tirx.Evaluate(0) if name.endswith("storage_sync") else statement

    return function.with_body(tvm_ffi.structural_map(function.body, (tirx.Evaluate, drop)))


def compile(mod):
    stock = s_tir.transform.InferFragment  # the pass that follows ThreadSync
    planted = tvm.transform.Sequential([drop_barrier, stock()])
    with mock.patch.object(s_tir.transform, "InferFragment", lambda: planted):
        return tvm.compile(mod, tvm.target.Target(TARGET, host="llvm"))


def reference(a):
    return 3 * a[:, [*range(1, 32), 0]] - a

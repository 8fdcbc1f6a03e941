"""A two-stage software pipeline passes values through a buffer that the loop does not own. The pass
overlaps the stages without doubling that buffer, so stage two reads the next iteration's value.
Reported in a review of apache/tvm#10066.
"""

import tvm
from tvm.script import tirx as T

EXPECT = {"verdict": "drift", "pass": "s_tir.InjectSoftwarePipeline", "tvm": ["0.27", "0.26"]}
STAGES = {"software_pipeline_stage": [0, 1], "software_pipeline_order": [0, 1]}


def module() -> tvm.IRModule:
    @T.prim_func(s_tir=True)
    def main(a: T.Buffer((12,), "float32"), out: T.Buffer((12,), "float32")):
        held = T.alloc_buffer((1,), "float32")
        for i in T.serial(12, annotations=STAGES):
            with T.sblock("load"):
                held[0] = a[i] * T.float32(3)
            with T.sblock("store"):
                out[i] = held[0] - T.float32(1)

    return tvm.IRModule({"main": main})


def compile(mod):
    return tvm.compile(mod, "llvm")

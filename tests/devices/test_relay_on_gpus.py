"""`relay.build` for a GPU, on PoCL."""

import numpy as np
import pytest
import tvm
from opencl_kit import load_opencl
from support.watching import blame, statuses, watched
from tvm import relay, te, tir

from relaywatch.ir.tir.lowering.targets import host_target
from relaywatch.ir.tir.nodes import rewrite

pytestmark = pytest.mark.opencl


@pytest.fixture
def target():
    load_opencl()
    return tvm.target.Target("opencl -max_num_threads=16", host_target(3))


@pytest.mark.parametrize("device", ["opencl:0", "sim"])
def test_a_network_with_a_scalar_tensor_ends_clean(target, device):
    x = relay.var("x", shape=(2, 24))
    weight = relay.const(np.random.default_rng(0).normal(0, 0.3, (8, 24)).astype("float32"))
    scores = relay.nn.softmax(relay.nn.dense(x, weight))
    module = tvm.IRModule.from_expr(
        relay.sum(scores * scores * relay.var("scale", shape=()), axis=0)
    )
    report = watched(relay.build, module, target, device=device)
    ran = statuses(report)
    assert (report.verdict, report.environment["device"]) == ("clean", device)
    assert [name for name in ran if ran[name] not in ("exact", "rounding")] == ["codegen"] * (
        device == "sim"
    )
    assert {"schedule", "tir.LowerThreadAllreduce", "tir.SplitHostDevice", "codegen"} <= set(ran)


def mirror():
    data = te.placeholder((4, 16), name="data")
    staged = te.compute(data.shape, lambda i, j: data[i, j] * 2)
    result = te.compute(data.shape, lambda i, j: staged[i, 15 - j] + 1)
    schedule, thread = te.create_schedule(result.op), te.thread_axis("threadIdx.x")
    schedule[result].bind(result.op.axis[0], te.thread_axis("blockIdx.x"))
    schedule[result].bind(result.op.axis[1], thread)
    schedule[staged].set_scope("shared")
    schedule[staged].compute_at(schedule[result], result.op.axis[0])
    schedule[staged].bind(staged.op.axis[1], thread)
    return tvm.lower(schedule, [data, result])


def planted(kind, change):
    def plant(function, module, context):
        return function.with_body(rewrite(function.body, [kind], change))

    return tir.transform.prim_func_pass(plant, opt_level=0, name="Planted")


def one_block_fewer(node):
    if node.attr_key != "thread_extent" or node.node.thread_tag != "blockIdx.x":
        return node
    return tir.AttrStmt(node.node, node.attr_key, node.value - 1, node.body)


def without_barrier(node):
    return tir.Evaluate(0) if "storage_sync" in str(node.value) else node


@pytest.mark.parametrize("fault", [("AttrStmt", one_block_fewer), ("Evaluate", without_barrier)])
def test_a_wrong_extent_and_a_dropped_barrier_are_blamed(target, fault):
    passes = [tir.transform.BindTarget(target), tir.transform.ThreadSync("shared"), planted(*fault)]
    report = watched(tvm.transform.Sequential(passes), mirror())
    assert blame(report) == ("drift", "Planted")
    assert statuses(report)["tir.ThreadSync"] == "exact"

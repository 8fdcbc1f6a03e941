"""Calls on Relay's graph executor and VM, and on a built PrimFunc."""

from pathlib import Path

import numpy as np
import pytest
import tvm
from support.relay_networks import HOST, module_of
from support.watching import blame, watched
from tvm import relay, te
from tvm.contrib.graph_executor import GraphModule

LARGE = np.full((2, 4), 5000, "float32")
WEIGHTS = {"w": np.ones((2, 4), "float32")}


def model():
    return module_of(relay.var("x", shape=(2, 4)) + relay.var("w", shape=(2, 4)))


@relay.transform.function_pass(opt_level=0, name="Planted")
def wrong_above_1000(function, *_):
    return relay.Function(function.params, relay.minimum(function.body, relay.const(1000.0)))


def on_the_graph_executor(module):
    executor = GraphModule(relay.build(module, HOST, params=WEIGHTS)["default"](tvm.cpu()))
    executor.set_input("x", LARGE)
    executor.run()


def after_export(module):
    path = str(Path("built.so").absolute())
    relay.build(module, HOST).export_library(path)
    GraphModule(tvm.runtime.load_module(path)["default"](tvm.cpu())).run(x=LARGE, **WEIGHTS)


def on_the_vm(module):
    tvm.runtime.vm.VirtualMachine(relay.vm.compile(module, HOST), tvm.cpu()).run(LARGE, **WEIGHTS)


@pytest.mark.parametrize("call", [on_the_graph_executor, after_export, on_the_vm])
def test_a_fault_that_only_a_real_call_shows_is_blamed(call):
    report = watched(lambda: call(wrong_above_1000(model())))
    assert (*blame(report), report.culprit.call) == ("drift", "Planted", "main, call 1")


def test_a_built_primfunc_is_replayed_and_clean():
    x = te.placeholder((2, 4))
    kernel = te.create_prim_func([x, te.compute(x.shape, lambda i, j: x[i, j] + 1)])
    result = tvm.nd.empty((2, 4))
    report = watched(lambda: tvm.build(kernel, target=HOST)(tvm.nd.array(LARGE), result))
    assert (report.verdict, report.coverage.functions[0].replayed) == ("clean", 1)
    assert (result.numpy() == 5001).all()


def test_a_driver_calls_a_relay_module_as_it_would_a_relax_one():
    report = watched(wrong_above_1000, model(), driver=lambda vm: vm["main"](LARGE, LARGE))
    assert blame(report) == ("drift", "Planted")

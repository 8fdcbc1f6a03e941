"""Failing runs to reduce, and a way to run their scripts without RelayWatch."""

import os
import runpy
import subprocess
import sys

import numpy as np
import tvm

from relaywatch import RelayWatch

_WITHOUT_RELAYWATCH = """
import runpy, sys
sys.modules["relaywatch"] = None
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def run_alone(script, python=sys.executable):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    command = [python, "-c", _WITHOUT_RELAYWATCH, str(script)]
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)


def run_here(script):
    """Its exit code, without the seconds that a new process takes."""
    return runpy.run_path(str(script))["main"]()


def watch_pass(make_pass, module, out="run", **options):
    """The pass is made once the watch exists."""
    watch = RelayWatch(out=out, jobs=1, **options)
    made = make_pass()
    try:
        with tvm.transform.PassContext(opt_level=3, instruments=[watch]):
            made(module)
    except Exception:
        if watch.report.verdict != "crash":
            raise
    return watch.report


def buried(operators):
    """Residual blocks of five operators, and in their middle a pattern that TVM gets wrong."""
    is_relay = not hasattr(tvm, "tirx")
    random = np.random.default_rng(0)

    def weight(*shape):
        return (random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype("float32")

    def network(op, constant, emit, x, fault):
        blocks = (operators - 5) // 5
        for block in range(blocks):
            y = emit(op.nn.conv2d(x, constant(weight(8, 8, 3, 3)), padding=(1, 1)))
            y = emit(op.nn.relu(emit(op.add(y, constant(weight(8, 1, 1))))))
            x = emit(op.sin(emit(op.subtract(x, y))))
            x = fault(x) if block == blocks // 2 else x
        return x

    if is_relay:
        from tvm import relay

        def floors(x):  # EliminateCommonSubexpr takes the two bounds for one
            return relay.log(relay.clip(x, 1e-10, 1)) - relay.log(relay.clip(x, 1e-12, 1))

        x = relay.var("x", shape=(2, 8, 12, 12))
        module = tvm.IRModule.from_expr(network(relay, relay.const, lambda y: y, x, floors))
        return watch_pass(
            relay.transform.EliminateCommonSubexpr, relay.transform.InferType()(module)
        )

    from support.relax_networks import function
    from tvm import relax

    def body(emit, x):
        def repeat(x):  # ConvertLayout flattens it in the new layout
            x = emit(relax.op.nn.conv2d(x, relax.const(weight(8, 8, 1, 1))))
            x = emit(relax.op.reshape(emit(relax.op.repeat(x, 2)), (2, 8, 12, 24)))
            return emit(relax.op.nn.avg_pool2d(emit(relax.op.sigmoid(x)), (1, 2), (1, 2)))

        return network(relax.op, relax.const, emit, x, repeat)

    layouts = {"relax.nn.conv2d": ["NHWC", "OHWI"]}
    module = function({"x": (2, 8, 12, 12)}, body)
    return watch_pass(lambda: relax.transform.ConvertLayout(layouts), module)


def folding_network(layers):
    """Each layer has a constant of its own size to fold, and so a helper module to compile."""
    from support.relax_networks import function
    from tvm import relax

    def body(emit, x):
        for layer in range(layers):
            scale = relax.op.sum(relax.op.sqrt(relax.const(np.ones(layer + 2, "float32"))))
            x = emit(relax.op.tanh(relax.op.multiply(x, scale)))
        return x

    return function({"x": (2, 8)}, body)

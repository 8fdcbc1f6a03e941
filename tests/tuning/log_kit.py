"""AutoTVM and auto_scheduler logs, written by TVM's own encoders."""

import json
from functools import cache
from pathlib import Path

from support.relay_networks import HOST, module_of, weight
from tvm import auto_scheduler, autotvm, relay


def network(batch, layout="NCHW"):
    """Two convolutions. In NCHW their workloads differ."""
    if layout == "NHWC":
        x = relay.var("x", shape=(batch, 6, 6, 8))
        layouts = {"data_layout": "NHWC", "kernel_layout": "HWIO", "padding": (1, 1)}
        for seed in range(2):
            kernel = weight(3, 3, 8, 8, seed=seed)
            x = relay.nn.relu(relay.nn.conv2d(x, kernel, channels=8, kernel_size=(3, 3), **layouts))
        return module_of(x)
    x = relay.var("x", shape=(batch, 4, 4, 4))
    for shape in ((8, 4, 1, 1), (4, 8, 1, 1)):
        x = relay.nn.relu(relay.nn.conv2d(x, weight(*shape), channels=shape[0], kernel_size=(1, 1)))
    return module_of(x)


def encoded(task, config, seconds, error=0):
    tried = autotvm.MeasureInput(task.target, task, config)
    return autotvm.record.encode(tried, autotvm.MeasureResult((seconds,), error, 0, 0))


@cache
def autotvm_lines(batch, block=2, seconds=1e-5, error=0):
    """One for each convolution, in order."""
    lines = []
    for task in autotvm.task.extract_from_program(network(batch), {}, HOST):
        configs = (task.config_space.get(index) for index in range(len(task.config_space)))
        config = next(c for c in configs if c["tile_ic"].size[-1] == c["tile_oc"].size[-1] == block)
        lines.append(encoded(task, config, seconds, error))
    return tuple(lines)


def in_old_format(line):
    """As TVM 0.6 wrote an x86 convolution."""
    row = json.loads(line)
    target, _, (data, kernel, strides, padding, dilation, layout, _, dtype), _ = row["input"]
    arguments = [data, kernel, strides, padding[:2], dilation, layout, dtype]
    workload = ["conv2d", [*data[1], data[2]], [*kernel[1], kernel[2]], *arguments[2:]]
    config = {"i": row["config"]["index"], "t": "direct", "c": None, "e": row["config"]["entity"]}
    tried = [target, "topi_x86_conv2d_NCHWc", arguments, {}, workload, config]
    return json.dumps({"i": tried, "r": row["result"], "v": 0.1})


def sampled_line(task, seconds=1e-5):
    few = {"sample_init_min_population": 2, "evolutionary_search_population": 8}
    policy = auto_scheduler.SketchPolicy(task, seed=1, verbose=0, params=few)
    tried = auto_scheduler.MeasureInput(task, policy.sample_initial_population()[0])
    result = auto_scheduler.MeasureResult([seconds], 0, "", 0, 0)
    return auto_scheduler.measure_record.dump_record_to_string(tried, result).strip()


@cache
def auto_scheduler_lines(batch):
    return tuple(
        map(sampled_line, auto_scheduler.extract_tasks(network(batch, "NHWC"), {}, HOST)[0])
    )


def write(name, *lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines))
    return name

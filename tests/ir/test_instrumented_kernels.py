"""Kernels with checks or a branch log compute what they did, however deeply operations nest."""

import numpy as np
import pytest
import tvm
from support.either_ir import tensor
from tvm import te

from relaywatch.data.execution import UndefinedKind
from relaywatch.ir.tir.analysis.contents import KernelContents
from relaywatch.ir.tir.instrumenting.branches import EMPTY_LOG, gaps_in, with_branch_log
from relaywatch.ir.tir.instrumenting.checks import empty_log, undefined_in, with_checks
from relaywatch.ir.tir.lowering.cpu import SYMBOL, flatten, pack
from relaywatch.ir.tir.lowering.targets import compile_function, host_target
from relaywatch.ir.tir.nodes import tir

DEPTH = 12


def nested(step, x, y):
    """Both sides of the subtraction are deep, so one is kept while the other is computed."""
    left, right = x, y
    for _ in range(DEPTH):
        left, right = step(left, y), step(right, x)
    return left - right


def kernel(step, dtype):
    x, y = (te.placeholder((3,), dtype, name) for name in "xy")
    return te.create_prim_func([x, y, te.compute((3,), lambda i: nested(step, x[i], y[i]))])


def run(function, x, y, log):
    contents, target = KernelContents(tvm.ir.save_json(function)), host_target(0)
    module = pack(flatten(function, {}, contents, target), contents)
    result, log = tensor(np.zeros_like(x)), tensor(np.array(log))
    compile_function(module, target, SYMBOL)(tensor(x), tensor(y), result, log)
    return result.numpy(), log.numpy()


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_an_overflow_deep_in_an_expression_spoils_only_its_element(dtype):
    def step(value, other):
        return value * other + other

    function, cells = with_checks(kernel(step, dtype), is_strict=False)
    x, y = np.array([-3, 2, 1], dtype), np.array([2, -1, 3], dtype)
    result, log = run(function, x, y, empty_log((1e4, 1)))
    assert result.tolist() == nested(step, x, y).tolist()
    assert undefined_in(log, cells, "main") == []
    y[2] = 1000
    spoiled, log = run(function, x, y, empty_log((1e4, 1)))
    assert spoiled[:2].tolist() == result[:2].tolist()
    assert [each.kind for each in undefined_in(log, cells, "main")] == [UndefinedKind.OVERFLOW]


def test_every_one_of_nested_clamps_is_logged_and_the_result_is_the_same():
    function, branches = with_branch_log(kernel(lambda a, b: tir.Max(a * 2.0, b), "float32"))
    x, y = np.float32([-3.1, 0.7, 1e-9]), np.float32([2.3, -1, -5])
    result, log = run(function, x, y, EMPTY_LOG)
    assert result.tolist() == nested(lambda a, b: np.maximum(a * 2, b), x, y).tolist()
    assert len(gaps_in(log, branches)) == 2 * DEPTH

"""Relax graphs that reach a registered function in other ways than by calling it directly."""

import numpy as np
import pytest
import tvm
from support.watching import watched
from tvm import relax
from tvm.ir.transform import module_pass

from relaywatch.ir.compat.registry import register_function

TYPE = relax.TensorType([4], "float32")


def doubling(external=None):
    builder, x = relax.BlockBuilder(), relax.Var("x", TYPE)
    with builder.function("main", [x], pure=False):
        if external is None:
            result = relax.op.add(x, x)
        else:
            result = relax.Call(
                external(builder, relax.ExternFunc("test.scaled")), [x], None, [TYPE]
            )
        builder.emit_func_output(builder.emit(result))
    return builder.get()


@pytest.mark.parametrize(
    "external",
    [lambda builder, f: builder.emit(f), lambda builder, f: builder.add_func(f, "scaled")],
    ids=["through a variable", "as a function of the module"],
)
def test_the_function_is_asked_again_by_the_next_check(external):
    outline, verdicts = module_pass(lambda m, _: doubling(external), 0, "Outline"), []
    for factor in np.float32([2, 3]):
        register_function("test.scaled", lambda x, k=factor: tvm.runtime.tensor(x.numpy() * k))
        verdicts.append(watched(outline, doubling()).verdict)
    assert verdicts == ["clean", "drift"]

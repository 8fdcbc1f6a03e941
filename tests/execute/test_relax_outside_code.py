"""Relax modules that call a function which the user has registered."""

import numpy as np
import pytest
import tvm
from support import relax_faults as faults
from support.watching import watched
from tvm import relax
from tvm.ir.transform import Sequential, module_pass

from relaywatch.ir.compat.registry import register_function
from relaywatch.ir.tir.nodes import tir
from relaywatch.reduce.case import Symptom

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


def asking_in_a_kernel():
    def ask(store):
        answer = tir.Cast("float32", tir.call_packed("test.scaled"))
        return tir.BufferStore(store.buffer, store.value + answer, store.indices)

    return Sequential([relax.transform.LegalizeOps(), faults.in_kernel("add", "BufferStore", ask)])


@pytest.mark.parametrize(
    "make_pass",
    [lambda: module_pass(lambda m, _: doubling(lambda _, f: f), 0, "Outline"), asking_in_a_kernel],
    ids=["from the graph", "from a kernel"],
)
def test_two_errors_of_a_registered_function_are_two_symptoms(make_pass):
    symptoms = set()
    for message in ("no such table", "device is busy"):

        def fail(*_, message=message):
            raise ValueError(message)

        register_function("test.scaled", fail)
        report = watched(make_pass(), doubling())
        assert report.culprit.error_text == f"ValueError: {message}"
        symptoms.add(Symptom.of(report, report.culprit))
    assert len(symptoms) == 2

"""A pass author's tests, some meant to fail. `test_pytest_plugin.py` runs a copy."""

from importlib.util import find_spec

import numpy as np
import pytest
import tvm


def model(operator="tanh", shape=(2, 3)):
    if find_spec("tvm.relay"):
        from tvm import relay

        return tvm.IRModule.from_expr(getattr(relay, operator)(relay.var("x", shape=shape)))
    from tvm import relax

    x, builder = relax.Var("x", relax.TensorType(shape, "float32")), relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit(getattr(relax.op, operator)(x)))
    return builder.get()


def a_pass(name, action):
    return tvm.transform.module_pass(lambda module, _: action(module), opt_level=0, name=name)


RIGHT = a_pass("Right", lambda module: module)
WRONG = a_pass("Wrong", lambda _: model("sigmoid"))


@pytest.fixture(scope="module")
def context():
    with tvm.transform.PassContext(instruments=tvm.transform.PassContext.current().instruments):
        yield


def test_right_pass():
    RIGHT(model())


def test_wrong_pass():
    WRONG(model())


def test_without_passes():
    assert model() is not None


def test_expected_exception():
    with pytest.raises(Exception, match="division"):
        a_pass("Raises", lambda _: 1 / 0)(model())


@pytest.mark.no_relaywatch
def test_opted_out():
    WRONG(model())


def test_own_failure():
    WRONG(model())
    raise AssertionError("its own assertion")


def test_uncheckable():
    RIGHT(model(shape=(0, 3)))


def test_fixture_with_its_own_judgement(relaywatch):
    WRONG(model())
    assert relaywatch.check().culprit.pass_name == "Wrong"
    RIGHT(model())
    assert relaywatch.check().verdict == "clean"


def test_fixture_with_a_reference(relaywatch):
    relaywatch.configure(reference=np.cos)
    RIGHT(model())


def test_fixture_without_passes(relaywatch):
    model()


@pytest.mark.relaywatch(atol=2.0)
def test_marker_with_a_budget():
    WRONG(model())


@pytest.mark.relaywatch(rtoll=0.1)
def test_marker_with_a_typo():
    RIGHT(model())


def test_wrong_pass_in_a_fixtures_context(context):
    WRONG(model())


def wrong_for_large_values(module):
    if find_spec("tvm.relay"):
        from tvm import relay

        x = relay.var("x", shape=(2, 3))
        return tvm.IRModule.from_expr(relay.minimum(relay.abs(x), relay.const(1e30)))
    from tvm import relax

    x, builder = relax.Var("x", relax.TensorType((2, 3), "float32")), relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(relax.op.minimum(relax.op.abs(x), relax.const(1e30)))
    return builder.get()


LARGE = np.full((2, 3), 1e35, "float32")


@pytest.mark.relaywatch(effort="quick", driver=lambda vm: vm["main"](LARGE))
def test_marker_with_a_driver():
    a_pass("Caps", wrong_for_large_values)(model("abs"))


@pytest.mark.relaywatch(effort="quick")
def test_own_call():
    module = a_pass("Caps", wrong_for_large_values)(model("abs"))
    if find_spec("tvm.relay"):
        from relaywatch.ir.tir.lowering.targets import host_target

        tvm.relay.create_executor("graph", module, tvm.cpu(), host_target(3)).evaluate()(LARGE)
    else:
        vm = tvm.relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
        vm["main"](tvm.runtime.tensor(LARGE))

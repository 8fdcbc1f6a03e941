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

"""A function, kernel or operator that cannot be run costs only itself."""

import pytest
import tvm
from support import relax_faults as faults
from support.relax_networks import compile_llvm, function
from support.watching import blame, statuses, watched
from tvm import relax, te
from tvm.relax import op

CALLS = {
    "destination": lambda x, *rest: relax.call_dps_packed("not.here", (x, *rest), x.ty),
    "result": lambda x, *rest: op.call_pure_packed("not.here", x, *rest, ty_args=x.ty),
}


def around(middle):
    def body(emit, x):
        return op.sin(emit(middle(emit(op.tanh(x), "before")), "middle"))

    return function({"x": (2, 4)}, body)


@pytest.mark.parametrize("kind", CALLS)
def test_every_step_is_checked_but_the_run_is_not_clean(kind):
    report = watched(compile_llvm, around(CALLS[kind]), reference=lambda x: x)
    ran = statuses(report)
    assert (report.verdict, ran.pop("input")) == ("inconclusive", "skipped")
    assert set(ran.values()) == {"exact"}
    assert "not.here is not registered" in report.reason


@pytest.mark.parametrize("tensor", ["before", "middle"])
def test_a_fault_on_either_side_of_it_is_blamed(tensor):
    report = watched(faults.on_tensor(tensor, faults.scaled(1.01)), around(CALLS["destination"]))
    assert blame(report) == ("drift", faults.PLANTED)


@pytest.mark.parametrize("middle", [op.exp, lambda x: CALLS["destination"](x, relax.const(1))])
def test_a_pass_that_implements_it_or_calls_it_otherwise_is_not_blamed(middle):
    rewrite = tvm.transform.module_pass(lambda *_: around(middle), 0, "Rewrite")
    report = watched(rewrite, around(CALLS["destination"]))
    assert (report.verdict, statuses(report)["Rewrite"]) == ("inconclusive", "skipped")


def test_the_steps_after_one_that_implements_it_are_checked():
    rewrite = tvm.transform.module_pass(lambda *_: around(op.exp), 0, "Rewrite")
    wrong = faults.on_tensor("before", faults.scaled(1.01))
    report = watched(lambda mod: wrong(rewrite(mod)), around(CALLS["destination"]))
    assert blame(report) == ("drift", faults.PLANTED)


def with_a_kernel_that_cannot_be_built(x):
    def compute(a):
        return te.compute(a.shape, lambda *i: tvm.tirx.call_llvm_pure_intrin("float32", 1, a[i]))

    return relax.BlockBuilder.current().call_te(compute, x, primfunc_name_hint="odd")


def with_an_undefined_operator(x):
    mesh = relax.distributed.device_mesh((2,), [0, 1])
    return op.distributed.annotate_sharding(x, mesh, relax.distributed.Placement.from_text("R"))


@pytest.mark.parametrize("middle", [with_a_kernel_that_cannot_be_built, with_an_undefined_operator])
def test_a_kernel_or_an_operator_that_cannot_be_run_hides_no_fault_beside_it(middle):
    right = watched(relax.transform.LegalizeOps(), around(middle))
    assert (right.verdict, statuses(right)["LegalizeOps"]) == ("inconclusive", "exact")
    assert "made-up results" in right.reason
    wrong = watched(faults.on_tensor("before", faults.scaled(1.01)), around(middle))
    assert (*blame(wrong), wrong.culprit.suspects) == ("drift", faults.PLANTED, ())

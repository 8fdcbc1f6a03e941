"""An external function that is not registered costs only itself."""

import pytest
import tvm
from support import relax_faults as faults
from support.relax_networks import compile_llvm, function
from support.watching import blame, statuses, watched
from tvm import relax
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

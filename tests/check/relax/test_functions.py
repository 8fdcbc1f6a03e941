"""Every public function that a pass changes is run, and the report says what was covered."""

import json
from pathlib import Path

import numpy as np
import pytest
import tvm
from support import relax_faults as faults
from support.relax_networks import compile_llvm, function, tiny
from support.watching import blame, watched
from tvm import relax, te, tirx
from tvm.ir.transform import Sequential
from tvm.relax import op, transform

from relaywatch import open_run


def unary(name, operator, shape=(2, 4)):
    return function({"x": shape}, lambda emit, x: operator(x), name)[name]


def setting(name="Edit", **functions):
    """A pass that sets these functions, or removes those that are None."""

    @tvm.transform.module_pass(opt_level=0, name=name)
    def edit(module, _):
        module = module.clone()
        for key, value in functions.items():
            if value is None:
                del module[key]
            else:
                module[key] = value
        return module

    return edit


def two_functions():
    return tvm.IRModule({"main": unary("main", op.tanh), "decode": unary("decode", op.exp)})


def test_a_pass_that_breaks_a_function_beside_main_is_blamed_and_the_function_named(capsys):
    report = watched(setting(decode=unary("decode", op.sin)), two_functions(), out="run")
    assert (*blame(report), report.culprit.function) == ("drift", "Edit", "decode")
    assert report.coverage.functions_run == ("main", "decode")
    assert "function" in (line := capsys.readouterr().err.splitlines()[2]) and "decode" in line
    assert json.loads(Path("run/report.json").read_text())["culprit"]["function"] == "decode"


def test_a_public_function_that_becomes_a_kernel_is_then_checked_through_its_caller():
    steps = [transform.LegalizeOps(), transform.AnnotateTIROpPattern(), transform.FuseOps()]
    module = Sequential(steps)(function({"x": (2, 4)}, lambda emit, x: op.exp(emit(op.tanh(x)))))
    [name] = [each.name_hint for each in module.functions if each.name_hint.startswith("fused")]
    module[name] = module[name].with_attr("global_symbol", name)
    assert watched(transform.FuseTIR(), module).verdict == "clean"
    fault = faults.in_kernel("fused", "BufferStore", faults.store_scaled(1.5))
    report = watched(Sequential([transform.FuseTIR(), fault]), module)
    assert blame(report) == ("drift", faults.PLANTED)


@pytest.mark.slow
def test_reduce_shrinks_the_function_that_is_wrong():
    @tvm.transform.module_pass(opt_level=0, name="Oops")
    def oops(module, _):
        @relax.expr_functor.mutator
        class Rewrite(relax.PyExprMutator):
            def visit_call_(self, call):
                return op.sin(call.args[0]) if call.op.name == "relax.exp" else call

        return tvm.IRModule({v: Rewrite().visit_expr(f) for v, f in module.functions.items()})

    assert watched(oops, two_functions(), out="run").reduce(seconds=5).ops == ("relax.exp",)


def test_a_kernel_that_only_another_function_calls_is_checked():
    fault = faults.in_kernel("exp", "BufferStore", faults.store_scaled(2))
    report = watched(fault, transform.LegalizeOps()(two_functions()))
    assert (*blame(report), report.culprit.function) == ("drift", faults.PLANTED, "decode")


def test_a_public_kernel_that_no_function_calls_is_run_by_itself():
    a = te.placeholder((4,), name="a")
    kernel = te.create_prim_func([a, te.compute((4,), lambda i: a[i] + 1)])
    module = tvm.IRModule(
        {"main": tiny()["main"], "plus": kernel.with_attr("global_symbol", "plus")}
    )
    report = watched(faults.in_kernel("plus", "Add", faults.term_dropped), module)
    assert (*blame(report), report.culprit.function) == ("drift", faults.PLANTED, "plus")
    assert watched(compile_llvm, module).verdict == "clean"


def test_a_function_that_one_pass_adds_is_checked_through_the_next():
    passes = [setting("Add", extra=unary("extra", op.exp)), setting(extra=unary("extra", op.sin))]
    report = watched(Sequential(passes), tiny())
    assert (*blame(report), report.culprit.function) == ("drift", "Edit", "extra")


def test_functions_that_are_not_run_are_named_with_the_reason():
    edit = setting(main=unary("main", lambda x: op.tanh(op.negative(op.negative(x)))))
    runs = {
        "not changed": watched(edit, two_functions()),
        "removed": watched(setting(decode=None), two_functions()),
        "not chosen": watched(
            setting(decode=unary("decode", op.sin)), two_functions(), entry="main"
        ),
    }
    for code, report in runs.items():
        assert (report.verdict, report.coverage.functions_not_run) == ("clean", ("decode",))
        assert report.coverage.functions[1].skip_code == code


def test_a_changed_function_that_cannot_be_run_is_inconclusive_and_makes_no_suspects():
    module = two_functions()
    state, x = relax.Var("state", relax.AnyType()), relax.Var("x", relax.TensorType([4], "float32"))
    builder = relax.BlockBuilder(module)
    with builder.function("stateful", [state, x]):
        builder.emit_func_output(builder.emit(op.exp(x)))
    report = watched(transform.LegalizeOps(), builder.get())
    assert (report.verdict, report.reason_code) == ("inconclusive", "no inputs")
    assert report.reason.endswith("or a `driver`, would add stateful")
    assert report.coverage.functions_not_run == ("stateful",)

    fault = faults.in_kernel("tanh", "BufferStore", faults.store_scaled(2))
    report = watched(Sequential([transform.LegalizeOps(), fault]), builder.get())
    assert (*blame(report), report.culprit.suspects) == ("drift", faults.PLANTED, ())


def test_a_clean_summary_says_what_it_covered_and_what_checked_the_original(capsys):
    shapes = {"x": (tirx.Var("n", "int64"), 4), "w": (4,)}
    module = function(shapes, lambda emit, x, w: op.add(op.tanh(x), w))
    report = watched(transform.LegalizeOps(), module, inputs={"w": np.ones(4)}, out="run")
    assert capsys.readouterr().err.splitlines()[:5] == [
        "✓ clean: 1 of 1 steps changed the module, and none changed the result",
        "",
        "  functions   main; 2 of 2 kernels ran",
        "  inputs      2 calls: w given; x generated; n = 3, 17",
        "  original    all 2 operators agree with their definitions; with no reference, a wrong "
        "import would not show",
    ]
    assert report.coverage.sizes == {"n": (3, 17)}
    assert report.coverage.functions[0].inputs == {"x": "generated", "w": "given"}
    assert open_run("run").coverage == report.coverage
    page = Path("run/report.html").read_text()
    assert "2 of 2 kernels ran" in page and "agree with their definitions" in page


@pytest.mark.parametrize(
    ("masked", "words"),
    [
        (0, "agrees with the reference"),
        (2, "agrees with the reference on the 75% of its results that were compared"),
        (8, "with no reference"),
    ],
)
def test_agreement_with_a_reference_is_claimed_only_for_what_was_compared(masked, words, capsys):
    def reference(x):
        return np.ma.masked_array(np.tanh(x), np.arange(8).reshape(2, 4) < masked)

    report = watched(transform.LegalizeOps(), tiny(), reference=reference)
    assert words in capsys.readouterr().err
    assert report.coverage.functions[0].compared_share == ((8 - masked) / 8 or None)
    assert ("reference not used" in report.warning_codes) == (masked == 8)


def test_a_kernel_that_these_inputs_never_call_is_named(capsys):
    module = transform.LegalizeOps()(two_functions())
    report = watched(transform.ToNonDataflow(), module, entry="main")
    assert (report.coverage.kernels_run, report.coverage.kernels_not_run) == (
        ("tir_tanh",),
        ("tir_exp",),
    )
    assert "kernel tir_exp" in capsys.readouterr().err


def test_a_pass_that_exchanges_two_like_parameters_of_a_kernel_is_blamed():
    a, b = te.placeholder((4,), name="a"), te.placeholder((4,), name="b")
    out = te.compute((4,), lambda i: a[i] - b[i], name="out")
    module = tvm.IRModule({"main": te.create_prim_func([a, b, out])})
    report = watched(setting(main=te.create_prim_func([b, a, out])), module)
    assert blame(report) == ("drift", "Edit")

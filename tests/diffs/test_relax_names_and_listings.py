"""A tensor's one name, and the IR that is kept beside the diffs."""

import re

import pytest
import tvm
from support.either_ir import python_pass
from support.relax_networks import function
from support.watching import watched
from tvm import relax
from tvm.relax import op, transform
from tvm.script import ir as I
from tvm.script import relax as R

import relaywatch
from relaywatch import RelayWatch
from relaywatch.data.snapshot import Snapshot
from relaywatch.explain.diff.listings import module_listing
from relaywatch.ir.editing.rebuild import restore
from relaywatch.ir.modules import ModuleView
from relaywatch.ir.printing import module_text
from relaywatch.ir.relax.dialect import RelaxDialect
from relaywatch.report.html.page import render_page
from relaywatch.report.text.wording import tally


def chain(*operators, hints=("lv", "lv", "a.b", "cls")):
    """Its variables have these hints as they are, which a `BlockBuilder` would make unique."""
    x = last = relax.Var("input.1", relax.TensorType((2, 4), "float32"))
    bindings = []
    for operator, hint in zip(operators, hints, strict=False):
        bindings.append(relax.VarBinding(relax.Var(hint, x.ty), operator(last)))
        last = bindings[-1].var
    body = relax.SeqExpr([relax.BindingBlock(bindings)], last)
    main = relax.BlockBuilder().normalize(relax.Function([x], body, x.ty))
    return tvm.IRModule({"main": main.with_attr("global_symbol", "main")})


def printed(module):
    return re.findall(r"(\w+): .* = R\.(\w+)\(", module_text(module))


def becoming(before, after):
    return watched(python_pass("Rewrite", lambda _: after), before)


def test_the_verdict_the_graph_and_tvms_printer_agree_on_repeated_and_odd_names():
    after = chain(op.tanh, op.cos, op.exp, op.negative)
    report = becoming(chain(op.tanh, op.sin, op.exp, op.negative), after)
    nodes, tensor = report.diff().graph.after, report.culprit.tensor
    assert [(node.name, node.op) for node in nodes if node.computes] == printed(after)
    assert nodes[0].name == "input_1"
    assert (tensor.name, tensor.expression) == ("lv_1", "cos(lv)")
    assert [node.name for node in nodes if node.is_first_wrong] == ["lv_1"]


def test_a_name_that_the_printer_would_use_in_both_branches_is_made_unique():
    @I.ir_module
    class Module:
        @R.function
        def main(x: R.Tensor((4,), "float32"), c: R.Tensor((), "bool")):
            if c:
                t = R.exp(x)
                r = R.sin(t)
            else:
                t = R.cos(x)
                r = R.tanh(t)
            return r

    source = RelaxDialect().save(ModuleView.of(Module), None)
    restored = restore(Snapshot(source, {}))
    nodes = RelaxDialect().load(source).dataflow("main", {}).nodes
    tvm.ir.assert_structural_equal(restored, Module)
    assert [(n.name, n.op.removeprefix("relax.")) for n in nodes[2:-1]] == printed(restored)
    assert len({node.name for node in nodes}) == len(nodes)


def test_a_tensor_of_a_fused_function_is_named_with_that_function():
    def fused(last):
        module = function({"x": (2, 4)}, lambda emit, x: last(emit(op.exp(x))))
        for step in (transform.LegalizeOps, transform.AnnotateTIROpPattern, transform.FuseOps):
            module = step()(module)
        return module

    tensor = becoming(fused(op.sin), fused(op.cos)).culprit.tensor
    assert (tensor.name, tensor.expression) == ("gv", "tir_cos(lv) in fused_tir_exp_tir_cos")


@pytest.fixture(scope="module")
def crash(tmp_path_factory):
    def fail(_):
        raise ValueError("no")

    def drop_kernels(module):
        return original

    original = chain(op.tanh, op.sin, op.exp)
    watch = RelayWatch(effort="quick", out=tmp_path_factory.mktemp("run"))
    legalize = transform.LegalizeOps()
    passes = [legalize, python_pass("Undo", drop_kernels), legalize, python_pass("Fails", fail)]
    with pytest.raises(ValueError, match="no"), tvm.transform.PassContext(instruments=[watch]):
        tvm.transform.Sequential(passes)(original)
    return relaywatch.open_run(watch.report.folder)


def test_a_saved_run_has_the_module_of_step_0_and_of_a_pass_that_raised(crash):
    first, last = ("\n".join(crash.diffs[step].given.lines) for step in (0, 4))
    assert "R.tanh(input_1)" in first
    assert "R.call_tir(" in last
    assert "@@ kernel tir_tanh" in last
    assert "The module that the step was given" in render_page(crash)


def test_a_pass_that_raised_did_not_change_the_module(crash):
    assert [step.index for step in crash.steps if step.changes] == [1, 2, 3]
    assert tally(crash) == "3 of 4 steps changed the module: 3 exact, 0 skipped; 1 did not finish"


def test_removed_kernels_are_named(crash):
    assert sorted(crash.diff("Undo").kernels_removed) == ["tir_exp", "tir_sin", "tir_tanh"]
    assert re.search(r"3 kernels removed</summary>[^/]*tir_sin", render_page(crash))


def test_a_listing_says_how_many_lines_and_kernels_it_leaves_out():
    source = RelaxDialect().save(ModuleView.of(chain(op.tanh)), None)
    snapshot = Snapshot(source, dict.fromkeys("ab"))
    listing = module_listing(snapshot, lambda _: "1\n2\n3", 2)
    assert (listing.lines, listing.omitted) == ((" 1", " 2", "@@ not kept: 2 kernels"), 1)

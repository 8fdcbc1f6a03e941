"""`reduce` keeps only the calls that a failure needs, and imports the user's own pass."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import tvm
from replay_kit import doubling, filled, machine, memory, store_and_recall, wrong_above, wrong_store
from support import relax_faults as faults
from support.watching import watched
from tvm import relax, te

from relaywatch.ir.editing.listing import listing
from relaywatch.models.named_passes import pass_maker

pytestmark = pytest.mark.slow


def exit_code(script):
    return runpy.run_path(str(script))["main"]()


def test_a_failure_on_a_real_call_is_shrunk_from_that_calls_inputs():
    report = watched(lambda: machine(wrong_above()(doubling()))["main"](filled(5000)), out="run")
    reduction = report.reduce()
    assert (reduction.reproduces, reduction.calls) == (True, None)
    assert "5000" in reduction.script.read_text()


def test_a_wrong_value_on_its_way_into_a_cache_needs_no_state():
    reduction = watched(wrong_store, memory(), driver=store_and_recall, out="run").reduce()
    assert (reduction.reproduces, reduction.calls, reduction.ops) == (True, (6, 1), ("relax.add",))


@tvm.transform.module_pass(opt_level=0, name="AppendsTwice")
def appends_twice(module, _):
    @relax.expr_functor.mutator
    class Twice(relax.PyExprMutator):
        def visit_call_(self, call):
            call = self.visit_expr_post_order(call)
            if "append" not in getattr(call.args[0], "global_symbol", ""):
                return call
            arguments = [call.args[0], self.builder_.emit(call), *call.args[2:]]
            return relax.Call(call.op, arguments, call.attrs, call.ty_args)

    module = module.clone()
    module["store"] = Twice(module).visit_expr(module["store"])
    return module


def test_only_the_calls_that_make_the_wrong_state_are_kept():
    def driver(vm):
        unused = vm["_initialize_effect"]()
        for value in range(5):
            _, unused = vm["store"](filled(value, (1, 4)), *unused)
        store_and_recall(vm, [1])

    reduction = watched(appends_twice, memory(), driver=driver, out="run").reduce()
    assert reduction.reproduces
    assert reduction.called == ("_initialize_effect", "store", "recall")
    assert reduction.calls == (9, 3)


MY_PASS = """
import tvm
from tvm import relax

@tvm.transform.module_pass(opt_level=0, name="Mine")
class Mine:
    def transform_module(self, module, _):
        @relax.expr_functor.mutator
        class Rewrite(relax.PyExprMutator):
            def visit_call_(self, call):
                return relax.op.multiply(call.args[0], relax.const(3.0))

        return tvm.IRModule({"main": Rewrite(module).visit_expr(module["main"])})
"""


def test_the_script_follows_edits_to_the_users_pass_and_the_issue_has_a_copy():
    (file := Path("passes/mine.py").absolute()).parent.mkdir()
    file.write_text(MY_PASS)
    make = pass_maker(f"{file}:Mine")
    reduction = watched(lambda: make()(doubling()), out="run").reduce()
    issue = reduction.issue.read_text()
    assert (reduction.reproduces, "class Mine" in issue, "sys.path" in issue) == (True, True, False)
    file.write_text(MY_PASS.replace("3.0", "2.00"))
    fixed = subprocess.run([sys.executable, reduction.script], cwd="/", capture_output=True)
    assert (fixed.returncode, exit_code(reduction.standalone_script)) == (0, 1)


def test_a_kernel_whose_signature_has_a_formula_is_written_as_text_that_runs():
    size = tvm.tirx.Var("size", "int32")
    x = te.placeholder((size,))
    y = te.compute((size + 1,), lambda i: x[i % size] + 1)
    fault = faults.in_kernel("main", "BufferStore", faults.store_scaled(2))
    module = tvm.IRModule({"main": te.create_prim_func([x, y])})
    reduction = watched(fault, module, out="run").reduce()
    assert (reduction.reproduces, "load_json" in reduction.script.read_text()) == (True, False)


def test_a_function_with_a_symbolic_size_is_listed_as_text():
    found = listing(tvm.IRModule({"recall": memory()["recall"]}))
    assert found.source.startswith('length = TypeVar("length")') == ("TypeVar" in memory().script())
    assert "def recall" in found.source

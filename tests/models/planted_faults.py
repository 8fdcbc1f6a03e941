"""Passes with a bug in them, for Relax or Relay: `--passes planted_faults.py:NAME`."""

import ctypes
from importlib.util import find_spec

import tvm

IS_RELAY = find_spec("tvm.relay") is not None


def _rewrite_one(module, operators, change):
    """Applies `change` to the middle one of the calls to these operators."""
    if IS_RELAY:
        from tvm import relay as ir

        mutator, hook = ir.ExprMutator, "visit_call"
    else:
        from tvm import relax as ir

        mutator, hook = ir.PyExprMutator, "visit_call_"

    def matches(node):
        return isinstance(node, ir.Call) and getattr(node.op, "name", "").endswith(operators)

    calls = []
    ir.analysis.post_order_visit(module["main"], lambda n: calls.append(n) if matches(n) else None)
    victim = calls[len(calls) // 2]

    def visit(self, call):
        new = mutator.visit_call(self, call) if IS_RELAY else self.visit_expr_post_order(call)
        return change(ir, new) if call.same_as(victim) else new

    rewriter = type("Rewriter", (mutator,), {hook: visit})
    if IS_RELAY:
        return ir.transform.InferType()(tvm.IRModule.from_expr(rewriter().visit(module["main"])))
    result = module.clone()
    result["main"] = ir.expr_functor.mutator(rewriter)().visit_expr(module["main"])
    return result


def MixBatchOnce(module):
    """One convolution reads its batch backwards, which changes nothing at batch 1."""

    def change(ir, call):
        data = (ir.reverse if IS_RELAY else ir.op.flip)(call.args[0], 0)
        return ir.Call(call.op, [data, *call.args[1:]], call.attrs)

    return _rewrite_one(module, "nn.conv2d", change)


def SoftmaxOverQueries(module):
    """One softmax normalises the last axis but one."""

    def change(ir, call):
        return ir.op.nn.softmax(call.args[0], axis=-2)

    return _rewrite_one(module, "nn.softmax", change)


def Segfault(module):
    return ctypes.string_at(0)


def Raise(module):
    raise RuntimeError("this pass gives up")

"""The rewrite behind `sweep_faults.MixBatch`."""

from importlib.util import find_spec

import tvm


def reverse_batch(module):
    """Of the operand of each softmax."""
    if find_spec("tvm.relay"):
        from tvm import relay

        class Rewriter(relay.ExprMutator):
            def visit_call(self, call):
                call = super().visit_call(call)
                is_softmax = call.op.name == "nn.softmax"
                return relay.nn.softmax(relay.reverse(call.args[0], 0)) if is_softmax else call

        return relay.transform.InferType()(tvm.IRModule.from_expr(Rewriter().visit(module["main"])))
    from tvm import relax

    @relax.expr_functor.mutator
    class Mutator(relax.PyExprMutator):
        def visit_call_(self, call):
            call = self.visit_expr_post_order(call)
            is_softmax = call.op.name == "relax.nn.softmax"
            return relax.op.nn.softmax(relax.op.flip(call.args[0], 0)) if is_softmax else call

    result = module.clone()
    result["main"] = Mutator().visit_expr(module["main"])
    return result

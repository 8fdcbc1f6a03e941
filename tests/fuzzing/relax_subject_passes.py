"""Passes to fuzz. Each acts on `relax.subtract` alone."""

import signal

import tvm
from tvm import relax


def on_subtract(name, rewrite):
    @relax.expr_functor.mutator
    class Rewriter(relax.PyExprMutator):
        def visit_call_(self, call):
            call = self.visit_expr_post_order(call)
            is_match = getattr(call.op, "name", None) == "relax.subtract"
            return rewrite(*call.args) if is_match else call

    @tvm.transform.module_pass(opt_level=0, name=name)
    def apply(module, _):
        module = module.clone()
        if isinstance(module["main"], relax.Function):
            module["main"] = Rewriter(module).visit_expr(module["main"])
        return module

    return apply


def swapped(a, b):
    return relax.op.subtract(b, a)


def negated(a, b):
    return relax.op.negative(relax.op.subtract(b, a))


def refusing(a, b):
    raise ValueError("only sums are supported")


def Mine():
    return on_subtract("Mine", swapped)


def Right():
    return on_subtract("Right", negated)


def Refuses():
    return on_subtract("Refuses", refusing)


def Mistyped():
    return on_subtract("Mistyped", lambda a, b: a if a and b else b)


def Dies():
    # To this thread, as a real segfault is. After `os.kill`, the pass may run on for a while.
    return on_subtract("Dies", lambda a, b: signal.raise_signal(signal.SIGSEGV))


def idle(module):
    return module

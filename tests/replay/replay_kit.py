"""Relax programs with faults that only certain calls show."""

import numpy as np
import tvm
from support import relax_faults as faults
from support.relax_networks import function
from tvm import relax
from tvm.relax import op
from tvm.relax.frontend import nn

PLANTED = ("drift", faults.PLANTED)


def filled(value, shape=(2, 4)):
    return tvm.runtime.tensor(np.full(shape, value, "float32"))


def doubling():
    return function({"x": (2, 4)}, lambda emit, x: op.add(x, x))


def wrong_above(limit=1000):
    """No generated input of a quick check is so large."""
    return faults.on_tensor(0, lambda y: op.minimum(y, faults.constant_for(y, 2 * limit)))


def machine(module):
    return relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())


def replayed(report):
    """For each function, how many calls were replayed and how many were made."""
    functions = report.coverage.functions
    return {each.name: (each.replayed, each.calls_made) for each in functions if each.calls_made}


class Memory(nn.Module):
    """Keeps rows in an `nn.KVCache`."""

    def __init__(self):
        self.cache = nn.KVCache(4, [4])

    def store(self, x: nn.Tensor):
        self.cache.append(x + x)
        return x

    def recall(self, length: tvm.tirx.Var):
        return nn.op.sum(self.cache.view(length), axis=0)


def memory():
    specification = {"store": {"x": nn.spec.Tensor([1, 4], "float32")}, "recall": {"length": int}}
    return Memory().export_tvm(specification, debug=False)[0]


def store_and_recall(vm, values=(1, 2, 3000, 4)):
    effects = vm["_initialize_effect"]()
    for value in values:
        _, effects = vm["store"](filled(value, (1, 4)), *effects)
    return vm["recall"](tvm.runtime.ShapeTuple([len(values)]), *effects)[0].numpy()


@tvm.transform.module_pass(opt_level=0, name="Planted")
def wrong_store(module, _):
    """`store` returns the right result, but caps what it puts in the cache."""

    @relax.expr_functor.mutator
    class Cap(relax.PyExprMutator):
        def visit_call_(self, call):
            call = self.visit_expr_post_order(call)
            is_add = call.op == tvm.ir.Op.get("relax.add")
            return op.minimum(call, relax.const(2000.0)) if is_add else call

    module = module.clone()
    module["store"] = Cap(module).visit_expr(module["store"])
    return module

"""Passes that plant a fault in a Relax graph or in a kernel."""

from contextlib import contextmanager

import numpy as np
import tvm
from tvm import relax
from tvm.relax import op

from relaywatch.intercept.patches import patched
from relaywatch.ir.tir.nodes import dtype_of, kind_of, rewrite, tir

PLANTED = "Planted"
FIRST_OPERAND_ONLY = object()


def on_tensor(target, corrupt, name=PLANTED):
    """Uses of a tensor of `main` get `corrupt(tensor)`. `target` is its name or its position."""

    @relax.expr_functor.mutator
    class Corrupter(relax.PyExprMutator):
        position = -1

        def visit_var_binding_(self, binding):
            self.position += 1
            if target not in (self.position, binding.var.name):
                return super().visit_var_binding_(binding)
            value = self.visit_expr(binding.value)
            is_dropped = corrupt is FIRST_OPERAND_ONLY
            right = self.builder_.emit(value.args[0] if is_dropped else value, binding.var.name)
            is_output = not isinstance(binding.var, relax.DataflowVar)
            in_dataflow = self.builder_.current_block_is_dataflow()
            emit = self.builder_.emit_output if is_output and in_dataflow else self.builder_.emit
            return self.set_var_remap(
                binding.var, emit(right if is_dropped else corrupt(right), "corrupted")
            )

    @tvm.transform.module_pass(opt_level=0, name=name)
    def plant(module, _):
        module = module.clone()
        module["main"] = Corrupter(module).visit_expr(module["main"])
        return module

    return plant


def shape_of(tensor):
    return tuple(int(dim) for dim in tensor.ty.shape)


def constant_for(tensor, values):
    return relax.const(np.asarray(values).astype(str(tensor.ty.dtype)))


def scaled(factor):
    return lambda tensor: op.multiply(tensor, constant_for(tensor, factor))


def offset_at(index, amount=1.0):
    def corrupt(tensor):
        offsets = np.zeros(shape_of(tensor))
        offsets[index] = amount
        return op.add(tensor, constant_for(tensor, offsets))

    return corrupt


def reversed_batch(tensor):
    return op.flip(tensor, axis=0)


def swapped_last_axes(tensor):
    axes = list(range(tensor.ty.ndim))
    swapped = op.permute_dims(tensor, [*axes[:-2], *axes[:-3:-1]])
    rows, columns = shape_of(tensor)[-2:]
    return swapped if rows == columns else op.reshape(swapped, shape_of(tensor))


def shifted_by_one(tensor):
    axis, length = tensor.ty.ndim - 1, shape_of(tensor)[-1]
    indices = np.minimum(np.arange(length) + 1, length - 1)
    return op.take(tensor, relax.const(indices), axis=axis, mode="clip")


def in_kernel(kernel, kind, change, name=PLANTED, which=lambda count: 0):
    """`change` is offered each node of `kind`; `which` picks among those that it accepts."""

    @tvm.transform.module_pass(opt_level=0, name=name)
    def plant(module, _):
        module = module.clone()
        names = sorted(
            v.name_hint for v, f in module.functions.items() if isinstance(f, tir.PrimFunc)
        )
        target = (
            kernel(names) if callable(kernel) else next((n for n in names if kernel in n), None)
        )
        if target is None:
            return module
        function, accepted = module[target], []

        def visit(node, chosen=None):
            changed = change(node)
            accepted.extend([] if changed is None else [node])
            return changed if changed is not None and len(accepted) - 1 == chosen else node

        rewrite(function.body, [kind], visit)
        if accepted:
            chosen = which(len(accepted))
            accepted.clear()
            body = rewrite(function.body, [kind], lambda node: visit(node, chosen))
            module[target] = function.with_body(body)
        return module

    return plant


def _is_float(expr):
    return dtype_of(expr) in ("float16", "float32", "float64")


def store_scaled(factor):
    def change(store):
        if not _is_float(store.value) or kind_of(store.value) == "FloatImm":
            return None
        value = store.value * tir.const(factor, dtype_of(store.value))
        return tir.BufferStore(store.buffer, value, store.indices)

    return change


def extent_changed(by):
    def change(loop):
        if kind_of(loop.extent) != "IntImm" or int(loop.extent) < 2:
            return None
        extent = tir.const(int(loop.extent) + by, dtype_of(loop.extent))
        return tir.For(loop.loop_var, loop.min, extent, loop.kind, loop.body)

    return change


def term_dropped(addition):
    return addition.a if _is_float(addition) else None


def indices_swapped(store):
    """Of two axes of one length, so that the store stays in bounds."""
    shape, indices = [str(dim) for dim in store.buffer.ty.shape], list(store.indices)
    if len(shape) < 2 or shape[-1] != shape[-2] or shape[-1] == "1":
        return None
    return tir.BufferStore(store.buffer, store.value, [*indices[:-2], indices[-1], indices[-2]])


@contextmanager
def planted_after(pass_name, fault):
    """In the first pipeline built in Python, TVM's own included, that has a pass of that name."""
    waiting = [fault]

    def initialise(original, self, passes=None, *arguments, **keywords):
        names = [str(item.info.name) for item in passes or ()]
        if waiting and pass_name in names:
            place = names.index(pass_name) + 1
            passes = [*passes[:place], waiting.pop(), *passes[place:]]
        original(self, passes, *arguments, **keywords)

    with patched(tvm.transform.Sequential, "__init__", initialise):
        yield

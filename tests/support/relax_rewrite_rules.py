"""A simplifier with sound rewrite rules, to which one of twenty wrong rules can be added.

Each wrong rule holds in the usual case, and lacks a condition. `--passes FILE:simplify('NAME')`
applies it. A rule returns the replacement of a call, or None.
"""

import numpy as np
import tvm
from tvm import relax
from tvm.relax import op
from tvm_ffi import structural_equal

SOUND, WRONG = [], {}


class Match:
    """A call that a rule looked for. TVM's own expressions have no truth value."""

    def __init__(self, call):
        self.args, self.attrs, self.ty = call.args, call.attrs, call.ty


def sound(rule):
    SOUND.append(rule)
    return rule


def wrong(rule):
    WRONG[rule.__name__] = rule
    return rule


def simplify(name=None):
    rules = [*SOUND, *([WRONG[name]] if name else [])]

    @relax.expr_functor.mutator
    class Simplifier(relax.PyExprMutator):
        def visit_call_(self, call):
            call = self.visit_expr_post_order(call)
            for rule in rules:
                if (new := rule(call, self.producer)) is not None:
                    return new
            return call

        def producer(self, value, *names):
            is_bound = isinstance(value, relax.Var)
            found = self.lookup_binding(value) if is_bound else value
            is_call = isinstance(found, relax.Call) and isinstance(found.op, tvm.ir.Op)
            return Match(found) if is_call and found.op.name in names else None

    @tvm.transform.module_pass(opt_level=0, name="Simplify")
    def apply(module, _):
        module = module.clone()
        if isinstance(module["main"], relax.Function):
            module["main"] = Simplifier(module).visit_expr(module["main"])
        return module

    return apply


def values(expr):
    data = getattr(expr, "data", getattr(expr, "value", None))
    return data.numpy() if hasattr(data, "numpy") else None


def is_all(expr, number):
    return values(expr) is not None and (values(expr) == number).all()


def same_type(first, second):
    return structural_equal(first.ty, second.ty)


def is_float(expr):
    return "float" in str(expr.ty.dtype)


def ints(items):
    return [int(item) for item in items]


def order(call):
    rank, axes = call.ty.ndim, call.attrs.axes
    return list(range(rank))[::-1] if axes is None else [axis % rank for axis in ints(axes)]


@sound
def plus_zero(call, of):
    if of(call, "relax.add") and is_all(call.args[1], 0) and same_type(call, call.args[0]):
        return call.args[0]
    return None


@sound
def times_one(call, of):
    if of(call, "relax.multiply") and is_all(call.args[1], 1) and same_type(call, call.args[0]):
        return call.args[0]
    return None


@sound
def relu_twice(call, of):
    return call.args[0] if of(call, "relax.nn.relu") and of(call.args[0], "relax.nn.relu") else None


@sound
def reshape_twice(call, of):
    if of(call, "relax.reshape") and (inner := of(call.args[0], "relax.reshape")):
        return op.reshape(inner.args[0], call.args[1])
    return None


@wrong
def transposes_in_the_wrong_order(call, of):
    if of(call, "relax.permute_dims") and (inner := of(call.args[0], "relax.permute_dims")):
        new = op.permute_dims(inner.args[0], [order(call)[axis] for axis in order(inner)])
        return new if same_type(call, relax.BlockBuilder().normalize(new)) else None
    return None


@wrong
def cast_and_back(call, of):
    if of(call, "relax.astype") and (inner := of(call.args[0], "relax.astype")):
        return inner.args[0] if same_type(call, inner.args[0]) else None
    return None


@wrong
def root_of_square(call, of):
    if of(call, "relax.sqrt") and (inner := of(call.args[0], "relax.multiply")):
        return inner.args[0] if inner.args[0].same_as(inner.args[1]) else None
    return None


@wrong
def scale_through_relu(call, of):
    inner = of(call, "relax.nn.relu") and of(call.args[0], "relax.multiply")
    if inner and values(inner.args[1]) is not None:
        return op.multiply(op.nn.relu(inner.args[0]), inner.args[1])
    return None


@wrong
def scale_through_max_pool(call, of):
    inner = of(call, "relax.nn.max_pool2d") and of(call.args[0], "relax.multiply")
    if inner and values(inner.args[1]) is not None and inner.args[1].ty.ndim == 0:
        return op.multiply(relax.Call(call.op, [inner.args[0]], call.attrs), inner.args[1])
    return None


@wrong
def pad_of_any_value_into_convolution(call, of):
    pad = of(call, "relax.nn.conv2d") and of(call.args[0], "relax.nn.pad")
    if not pad or call.attrs.data_layout != "NCHW" or pad.attrs.pad_mode != "constant":
        return None
    width, attrs = ints(pad.attrs.pad_width), call.attrs
    if any(width[:4]):
        return None
    padding = np.add(ints(attrs.padding), [width[4], width[6], width[5], width[7]]).tolist()
    geometry = ints(attrs.strides), padding, ints(attrs.dilation), attrs.groups
    layouts = "NCHW", attrs.kernel_layout, None, str(call.ty.dtype)
    return op.nn.conv2d(pad.args[0], call.args[1], *geometry, *layouts)


@wrong
def bias_through_padded_average(call, of):
    inner = of(call, "relax.nn.avg_pool2d") and of(call.args[0], "relax.add")
    if inner and inner.args[1].ty.ndim == 0 and is_float(call):
        return op.add(relax.Call(call.op, [inner.args[0]], call.attrs), inner.args[1])
    return None


@wrong
def softmax_ignores_any_bias(call, of):
    inner = of(call, "relax.nn.softmax") and of(call.args[0], "relax.add")
    if inner and values(inner.args[1]) is not None and same_type(inner, inner.args[0]):
        return op.nn.softmax(inner.args[0], call.attrs.axis)
    return None


@wrong
def integer_division_as_shift(call, of):
    if of(call, "relax.divide") and not is_float(call) and is_all(call.args[1], 2):
        return op.right_shift(call.args[0], relax.const(values(call.args[1]) // 2))
    return None


@wrong
def quotient_times_divisor(call, of):
    inner = of(call, "relax.multiply") and of(call.args[0], "relax.divide")
    if inner and structural_equal(inner.args[1], call.args[1]):
        return inner.args[0] if same_type(call, inner.args[0]) else None
    return None


@wrong
def difference_of_difference(call, of):
    if of(call, "relax.subtract") and (inner := of(call.args[1], "relax.subtract")):
        return op.subtract(op.subtract(call.args[0], inner.args[0]), inner.args[1])
    return None


@wrong
def clips_that_do_not_overlap(call, of):
    if of(call, "relax.clip") and (inner := of(call.args[0], "relax.clip")):
        low = max(call.args[1], inner.args[1], key=lambda bound: bound.value)
        return op.clip(inner.args[0], low, min(call.args[2], inner.args[2], key=lambda b: b.value))
    return None


@wrong
def large_clip_as_relu(call, of):
    if of(call, "relax.clip") and call.args[1].value == 0 and call.args[2].value >= 6:
        return op.nn.relu(call.args[0])
    return None


@wrong
def concat_of_split_in_any_order(call, of):
    if not of(call, "relax.concat") or not isinstance(call.args[0], relax.Tuple):
        return None
    items = [of.__self__.lookup_binding(f) for f in call.args[0].fields if isinstance(f, relax.Var)]
    if len(items) < 2 or not all(isinstance(item, relax.TupleGetItem) for item in items):
        return None
    split = of(items[0].tuple_value, "relax.split")
    is_whole = split and all(item.tuple_value.same_as(items[0].tuple_value) for item in items)
    return split.args[0] if is_whole and same_type(call, split.args[0]) else None


@wrong
def slice_of_whole_length(call, of):
    if of(call, "relax.strided_slice") and same_type(call, call.args[0]):
        return call.args[0]
    return None


@wrong
def transposed_product_keeps_order(call, of):
    inner = of(call, "relax.permute_dims") and of(call.args[0], "relax.matmul")
    is_square = inner and same_type(inner, inner.args[0]) and same_type(inner, inner.args[1])
    if is_square and order(call) == [1, 0]:
        return op.matmul(*map(op.permute_dims, inner.args))
    return None


@wrong
def sum_of_broadcast_sum(call, of):
    inner = of(call, "relax.sum") and of(call.args[0], "relax.add")
    if inner and call.attrs.axis is None and not call.attrs.keepdims:
        return op.add(*map(op.sum, inner.args))
    return None


@wrong
def negated_comparison_drops_equality(call, of):
    if of(call, "relax.logical_not") and (inner := of(call.args[0], "relax.less")):
        return op.greater(*inner.args)
    return None


@wrong
def repeat_as_tile(call, of):
    if of(call, "relax.repeat") and call.attrs.axis is not None:
        repeats = [1] * call.ty.ndim
        repeats[int(call.attrs.axis)] = int(call.attrs.repeats)
        return op.tile(call.args[0], repeats)
    return None


@wrong
def layer_norm_with_usual_epsilon(call, of):
    if of(call, "relax.nn.layer_norm") and call.attrs.center and call.attrs.scale:
        return op.nn.layer_norm(*call.args, ints(call.attrs.axes))
    return None

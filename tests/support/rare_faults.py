"""Faults that only particular values or sizes show, each as a right and a wrong form of one layer.

A function in `KINDS` draws one. It also gives the layer's arguments that show it, from which a
witness is made with no search.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from tvm import relax, te
from tvm.relax import op

from relaywatch.ir.tir.nodes import tir

SHAPE = (4, 32)
KINDS = {}


@dataclass
class Layer:
    """`right` and `wrong` take a block builder and the arguments. A size may be a name."""

    right: Callable
    wrong: Callable
    shown_by: list
    parameters: dict = field(default_factory=lambda: {"x": (SHAPE, "float32")})
    is_kernel: bool = False  # if so, the two forms are PrimFuncs of one signature
    upper_bounds: dict = field(default_factory=dict)


def kind(group):
    def register(draw):
        KINDS[draw.__name__.replace("_", " ")] = group, draw
        return draw

    return register


def pick(random, *options):
    return options[random.integers(len(options))]


class Operators:
    """Elementwise arithmetic as Relax operators. `Expressions` has the same, inside a kernel."""

    where, maximum, minimum, cast = op.where, op.maximum, op.minimum, op.astype
    abs, floor, round, isnan, exp, log = op.abs, op.floor, op.round, op.isnan, op.exp, op.log
    equal, const = op.equal, relax.const


class Expressions:
    where, maximum, minimum = tir.if_then_else, tir.max, tir.min
    abs, floor, round, isnan, exp, log = tir.abs, tir.floor, tir.round, tir.isnan, tir.exp, tir.log
    equal, const = tir.EQ, tir.const

    def cast(value, dtype):
        return tir.Cast(dtype, value)


def in_operators(form):
    return lambda _, *arguments: form(*arguments)


def in_kernel(form):
    return lambda builder, *arguments: builder.emit_te(form, *arguments, primfunc_name_hint="layer")


def elementwise(random, right, wrong, values, dtype="float32"):
    """Each form takes `Operators` or `Expressions`, a maker of constants, and the argument."""
    is_kernel = bool(random.random() < 0.5)

    def layer(form):
        def element(m, x):
            return form(m, lambda value: m.const(value, dtype), x)

        if is_kernel:
            return in_kernel(lambda x: te.compute(x.shape, lambda *i: element(Expressions, x[i])))
        return in_operators(lambda x: element(Operators, x))

    shown_by = [np.resize(np.array(values, dtype), SHAPE)]
    return Layer(layer(right), layer(wrong), shown_by, {"x": (SHAPE, dtype)}, is_kernel)


@kind("magnitudes")
def upper_clamp_dropped(random):
    top = pick(random, 6, 8, 20, 100, 448)
    return elementwise(
        random,
        lambda m, c, x: m.minimum(m.maximum(x, c(0)), c(top)),
        lambda m, c, x: m.maximum(x, c(0)),
        [top * 1.5, 1],
    )


@kind("magnitudes")
def lower_clamp_off_by_one(random):
    bottom = pick(random, -8, -32, -128, -1000)
    return elementwise(
        random,
        lambda m, c, x: m.maximum(x, c(bottom)),
        lambda m, c, x: m.maximum(x, c(bottom + 1)),
        [bottom * 1.5, 1],
    )


@kind("magnitudes")
def clamp_added(random):
    top = pick(random, 10, 50, 127, 1e4)
    return elementwise(
        random,
        lambda m, c, x: x * c(2),
        lambda m, c, x: m.minimum(x, c(top)) * c(2),
        [top * 2, 1],
    )


@kind("magnitudes")
def linear_branch_of_softplus_wrong(random):
    edge = pick(random, 10, 15, 20)

    def softplus(linear):
        return lambda m, c, x: m.where(x > c(edge), linear(c, x), m.log(m.exp(x) + c(1)))

    right, wrong = softplus(lambda c, x: x), softplus(lambda c, x: x - c(edge))
    return elementwise(random, right, wrong, [edge + 3, 1])


@kind("magnitudes")
def small_values_flushed(random):
    least = pick(random, 1e-4, 1e-5, 1e-6)
    return elementwise(
        random,
        lambda m, c, x: x / (m.abs(x) + c(least)),
        lambda m, c, x: m.where(m.abs(x) < c(least), c(0), x) / (m.abs(x) + c(least)),
        [least / 2],
    )


@kind("magnitudes")
def softmax_without_its_maximum(random):
    def naive(x):
        return op.exp(x) / op.sum(op.exp(x), -1, keepdims=True)

    shown_by = [np.resize(np.float32([900, 1, 2]), SHAPE)]
    return Layer(in_operators(op.nn.softmax), in_operators(naive), shown_by)


@kind("magnitudes")
def maximum_starts_at_zero(random):
    def centred(start):
        return in_operators(lambda x: x - start(op.max(x, -1, keepdims=True)))

    return Layer(centred(lambda x: x), centred(op.nn.relu), [np.full(SHAPE, -2, "float32")])


@kind("exact values")
def comparison_made_strict(random):
    edge = pick(random, 0, 0, 0.5, 0.25, 3, -4, 10)
    return elementwise(
        random,
        lambda m, c, x: m.where(x >= c(edge), x + c(1), x * c(0.5)),
        lambda m, c, x: m.where(x > c(edge), x + c(1), x * c(0.5)),
        [edge],
    )


@kind("exact values")
def halves_rounded_up(random):
    steps = pick(random, 1, 1, 4, 16)
    return elementwise(
        random,
        lambda m, c, x: m.round(x * c(steps)),
        lambda m, c, x: m.floor(x * c(steps) + c(0.5)),
        np.array([0.5, 2.5, -1.5]) / steps,
    )


@kind("exact values")
def sign_of_zero_is_one(random):
    return elementwise(
        random,
        lambda m, c, x: m.where(x < c(0), c(-1), m.where(x > c(0), c(1), c(0))),
        lambda m, c, x: m.where(x < c(0), c(-1), c(1)),
        [0],
    )


@kind("exact values")
def guard_against_nan_dropped(random):
    return elementwise(
        random,
        lambda m, c, x: m.where(m.isnan(x), c(0), x) + c(1),
        lambda m, c, x: x + c(1),
        [np.nan, 1],
    )


@kind("exact values")
def tie_goes_to_the_last(random):
    find, last = pick(random, op.argmax, op.argmin), relax.const(SHAPE[1] - 1, "int64")
    return Layer(
        in_operators(lambda x: op.astype(find(x, 1, keepdims=True), "float32")),
        in_operators(lambda x: op.astype(last - find(op.flip(x, 1), 1, keepdims=True), "float32")),
        [np.zeros(SHAPE, "float32")],
    )


@kind("exact values")
def least_norm_dropped(random):
    least = relax.const(pick(random, 1e-12, 1e-6, 1e-3), "float32")

    def normalised(bounded):
        return in_operators(lambda x: x / bounded(op.sqrt(op.sum(x * x, -1, keepdims=True))))

    right, wrong = normalised(lambda norm: op.maximum(norm, least)), normalised(lambda norm: norm)
    return Layer(right, wrong, [np.zeros(SHAPE, "float32")])


@kind("integers and indices")
def integer_narrowed(random):
    dtype, narrow, large = pick(
        random,
        ("int32", "int8", 200),
        ("int32", "int16", 40_000),
        ("int64", "int32", 2**33),
        ("int64", "int16", 40_000),
        ("int32", "float32", 2**24 + 1),
        ("uint32", "uint8", 300),
    )
    return elementwise(
        random,
        lambda m, c, x: x + c(1),
        lambda m, c, x: m.cast(m.cast(x, narrow), dtype) + c(1),
        [large, 1],
        dtype,
    )


@kind("integers and indices")
def saturation_dropped(random):
    top = pick(random, 127, 255, 32767)
    return elementwise(
        random,
        lambda m, c, x: m.minimum(x * c(3), c(top)),
        lambda m, c, x: x * c(3),
        [top, 1],
        "int32",
    )


@kind("integers and indices")
def padding_value_not_masked(random):
    padding = pick(random, -100, 255, 999, 50256)
    return elementwise(
        random,
        lambda m, c, x: m.where(m.equal(x, c(padding)), c(0), x + c(1)),
        lambda m, c, x: x + c(1),
        [padding, 1],
        "int64",
    )


@kind("integers and indices")
def unsigned_compared_as_signed(random):
    dtype, large = pick(random, ("uint8", 200), ("uint16", 40_000), ("uint32", 3 * 10**9))
    return elementwise(
        random,
        lambda m, c, x: m.where(x > c(9), c(1), c(0)),
        lambda m, c, x: m.where(m.cast(x, dtype[1:]) > m.const(9, dtype[1:]), c(1), c(0)),
        [large, 1],
        dtype,
    )


@kind("integers and indices")
def mode_of_take_changed(random):
    rows, modes = pick(random, 24, 100), pick(random, ("wrap", "clip"), ("clip", "wrap"))
    table = relax.const(random.standard_normal((rows, SHAPE[1])).astype("float32"))
    right, wrong = (in_operators(lambda i, mode=mode: op.take(table, i, 0, mode)) for mode in modes)
    return Layer(right, wrong, [np.int64([-1, rows, 0, 1])], {"indices": ((4,), "int64")})


@kind("flags")
def flags_confused(random):
    count = pick(random, 2, 3, 4)
    read = list(range(count))
    misread, other = random.permutation(count)[:2]

    def stages(order):
        def form(x, *flags):
            for at, change in zip(order, (op.tanh, op.negative, op.sigmoid, op.sin), strict=False):
                x = op.where(flags[at], change(x), x)
            return x

        return in_operators(form)

    parameters = {"x": (SHAPE, "float32")} | {f"flag{at}": ((), "bool") for at in read}
    shown_by = [np.ones(SHAPE, "float32"), *(np.array(at == other) for at in read)]
    wrong = stages([other if at == misread else at for at in read])
    return Layer(stages(read), wrong, shown_by, parameters)


def of_length(wrong, length, **more):
    """A kernel that adds each row to the next. `wrong` takes it, the row, the length and `x`."""

    def kernel(form):
        def compute(x):
            n = x.shape[0]
            return te.compute(
                x.shape, lambda i, j: form(lambda i: x[i, j] + x[(i + 1) % n, j], i, n)
            )

        return in_kernel(compute)

    shown_by = [np.random.default_rng(0).standard_normal((length, SHAPE[1])).astype("float32")]
    parameters = {"x": (("n", SHAPE[1]), "float32")}
    right = kernel(lambda row, i, n: row(i))
    return Layer(right, kernel(wrong), shown_by, parameters, True, **more)


@kind("sizes")
def whole_tiles_read_the_first(random):
    tile = pick(random, 24, 32, 64, 128, 256)
    return of_length(lambda row, i, n: row(i % tile), 2 * tile)


@kind("sizes")
def main_loop_reversed(random):
    tile = pick(random, 20, 32, 48, 128)

    def wrong(row, i, n):
        return row(tir.if_then_else(i < n // tile * tile, i // tile * tile + (-1 - i) % tile, i))

    return of_length(wrong, tile + 3)


@kind("sizes")
def last_tile_dropped_when_full(random):
    tile = pick(random, 4, 8, 16, 64)

    def wrong(row, i, n):
        return tir.if_then_else(i < (n - 1) // tile * tile + n % tile, row(i), 0.0)

    return of_length(wrong, 2 * tile)


@kind("sizes")
def special_case_of_one_size_wrong(random):
    size = pick(random, 1, 1, 2, 8, 512)
    return of_length(lambda row, i, n: tir.if_then_else(n == size, row(i) * 0.5, row(i)), size)


@kind("sizes")
def index_narrowed(random):
    dtype, length = pick(random, ("uint8", 300), ("uint8", 300), ("uint16", 66_000))
    return of_length(lambda row, i, n: row(tir.Cast("int64", tir.Cast(dtype, i))), length)


@kind("sizes")
def last_row_of_the_upper_bound_wrong(random):
    bound = pick(random, 50, 200, 1000)
    return of_length(lambda row, i, n: row(tir.min(i, bound - 2)), bound, upper_bounds={"n": bound})


@kind("sizes")
def square_case_transposed(random):
    def kernel(element):
        return in_kernel(lambda x: te.compute(x.shape, lambda i, j: element(x, i, j) * 2))

    def wrong(x, i, j):
        n, m = x.shape
        return tir.if_then_else(n == m, x[j % n, i % m], x[i, j])

    shown_by = [np.arange(25, dtype="float32").reshape(5, 5)]
    parameters = {"x": (("n", "m"), "float32")}
    return Layer(kernel(lambda x, i, j: x[i, j]), kernel(wrong), shown_by, parameters, True)

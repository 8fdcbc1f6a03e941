"""Relay's own calls reach the definitions, with the attributes that Relay gives them."""

from functools import reduce

import numpy as np
import pytest
from support.relay_networks import HOST, module_of
from support.watching import blame, watched
from tvm import relay
from tvm.relay import nn, qnn

from relaywatch.definitions.registry import DEFINITIONS

RANDOM = np.random.default_rng(0)


def named(name):
    return reduce(getattr, name.split("."), relay)


def floats(*shape, least=-2.0):
    return relay.const(RANDOM.uniform(least, 2, shape).astype("float32"))


def integers(*shape, below=3, dtype="int32"):
    return relay.const(RANDOM.integers(0, below, shape).astype(dtype))


def elementwise(x):
    small, whole = relay.sigmoid(x), relay.cast(x * relay.const(9.0), "int32")
    above_one, flags = small + relay.const(1.0), x > relay.const(0.0)
    unary = (
        "abs negative sign ceil floor trunc round isfinite isinf isnan exp erf sin cos tan sinh "
        "cosh tanh atan asinh copy zeros_like ones_like nn.relu nn.softmax nn.log_softmax"
    )
    yield from (named(name)(x) for name in unary.split())
    yield from (named(n)(small) for n in ("log", "log2", "log10", "sqrt", "rsqrt", "asin", "acos"))
    yield from (relay.atanh(small), relay.acosh(above_one), relay.power(above_one, x))
    binary = "subtract divide mod floor_divide floor_mod maximum minimum"
    for name in (*binary.split(), "equal", "not_equal", "greater_equal", "less", "less_equal"):
        yield from (named(name)(x, floats(6)), named(name)(whole, integers(6) + relay.const(2)))
    for name in ("bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"):
        yield named(name)(whole, integers(6))
    for name in ("logical_and", "logical_or", "logical_xor"):
        yield named(name)(flags, small > floats(6))
    yield from (relay.bitwise_not(whole), relay.logical_not(flags), relay.cast_like(x, whole))
    yield from (relay.trunc_mod(whole, relay.const(4)), relay.where(flags, x, small))
    yield from (relay.clip(x, 0, 1), nn.leaky_relu(x, 0.1), nn.prelu(x, floats(4)))
    yield from (nn.bias_add(x, floats(6), -1), relay.all(flags, 1), relay.any(flags, [0, 3]))


def reductions(x):
    for name in ("sum", "prod", "max", "min", "mean", "variance"):
        yield from (named(name)(x, [1, -1], True), named(name)(x, [0, 2], exclude=True))
    yield from (relay.argmax(x, 1), relay.argmin(x, -1, select_last_index=True))
    yield from (relay.cumsum(x, 1, exclusive=True), relay.cumprod(x, -1))
    yield from (relay.sort(x, 1, False), relay.argsort(x), relay.topk(x, 2, 1)[1])
    rows = relay.reshape(x, (8, 36))
    yield from (nn.dense(rows, floats(3, 36)), nn.matmul(rows, floats(8, 2), transpose_a=True))
    yield nn.batch_matmul(relay.reshape(x, (-3, -2)), floats(8, 3, 6))
    yield relay.einsum([rows, floats(36, 2)], "ij,jk->ki")


def layers(x):
    for rank, data in enumerate([relay.reshape(x, (0, 0, -1)), x, relay.expand_dims(x, 2, 1)], 1):
        window = (1, 2, 3)[-rank:]
        yield named(f"nn.conv{rank}d")(data, floats(2, 4, *window), (2,) * rank, (1,) * rank)
        yield named(f"nn.conv{rank}d_transpose")(data, floats(4, 2, *[3] * rank), (2,) * rank)
        for kind in ("max", "avg"):
            pool = named(f"nn.{kind}_pool{rank}d")
            yield pool(data, window, (2,) * rank, padding=(0, 1, 1)[-rank:], ceil_mode=True)
            yield named(f"nn.adaptive_{kind}_pool{rank}d")(data, (1, 4, 5)[-rank:])
        for method in ("nearest_neighbor", "linear", "cubic")[: 2 + (rank == 2)]:
            yield named(f"image.resize{rank}d")(data, (2, 9, 4)[-rank:], method=method)
    last = {"data_layout": "NHWC", "kernel_layout": "HWOI"}
    yield nn.conv2d(x, floats(3, 3, 6, 2), groups=6, channels=12, kernel_size=(3, 3), **last)
    yield from (nn.global_max_pool2d(x), nn.global_avg_pool2d(x, "NHWC"))
    yield from (nn.upsampling(x, 2, 3), nn.upsampling(x, 2, 2, "NCHW", "bilinear", True))
    gamma, beta = floats(4), floats(4)
    yield nn.batch_norm(x, gamma, beta, floats(4), floats(4, least=0.5), scale=False)[0]
    yield nn.layer_norm(x, gamma, beta, axis=1, center=False)
    yield from (nn.instance_norm(x, gamma, beta), nn.group_norm(x, gamma, beta, 2))
    yield from (nn.l2_normalize(x, 1e-6, [1]), nn.lrn(x, 3, alpha=0.3))


def rearranging(x):
    yield from (nn.batch_flatten(x), relay.repeat(x, 2, 1), relay.tile(x, (2, 1)))
    yield from (relay.stack([x, -x], 2), relay.concatenate([x, -x], -1), relay.split(x, 2, 1)[1])
    yield from (relay.reverse(x, 2), relay.reverse_sequence(x, relay.const([3, 1]), 1, 0))
    yield from (relay.transpose(x, (2, 0, 3, 1)), relay.squeeze(relay.expand_dims(x, -1, 2)))
    yield from (relay.reshape_like(x, floats(8, 36)), relay.reverse_reshape(x, (-1, 0)))
    yield from (relay.layout_transform(x, "NCHW", "NCHW2c"), relay.trilu(x, relay.const(1)))
    yield from (relay.broadcast_to(x, (2, 2, 4, 6, 6)), relay.broadcast_to_like(floats(6), x))
    yield relay.strided_slice(x, [0, 3], [2, 0], [1, -2])
    yield relay.strided_slice(x, [1, 2], [-1, 3], [1, 1], slice_mode="size", axes=[1, 3])
    yield relay.slice_like(x, floats(1, 2, 3, 4), [1, 3])
    yield from (relay.take(x, integers(5, below=9), 1, mode=mode) for mode in ("clip", "wrap"))
    yield from (
        relay.gather(x, 1, integers(2, 3, 6, 6)),
        relay.adv_index([x, integers(3, below=2)]),
    )
    yield relay.gather_nd(x, integers(2, 5, below=2))
    yield relay.scatter_nd(x, integers(2, 5, below=2), floats(5, 6, 6), "add")
    yield relay.scatter_elements(x, integers(2, 2, 6, 6), floats(2, 2, 6, 6), 1, "add")
    widths = (0, 0), (0, 1), (2, 1), (1, 0)
    yield from (nn.pad(x, widths, 0.5, mode) for mode in ("constant", "edge", "reflect"))
    yield from (nn.mirror_pad(x, widths), nn.space_to_depth(x, 2), nn.depth_to_space(x, 2))
    yield from (relay.shape_of(x), relay.zeros((2,), "int8"), relay.ones((2,), "float32"))
    yield from (relay.full(floats(), (2, 3), "float32"), relay.full_like(x, floats()))
    yield relay.one_hot(integers(4), relay.const(2.0), relay.const(0.0), 3, 0, "float32")


def quantized(x):
    first, second, result = (
        (relay.const(scale, "float32"), relay.const(zero, "int32"))
        for scale, zero in [(0.02, 120), (0.013, 131), (0.031, 117)]
    )
    a, b = (qnn.op.quantize(x, *each, out_dtype="uint8") for each in (first, second))
    yield qnn.op.dequantize(a, *first)
    yield from (named(f"qnn.op.{n}")(a, b, *first, *second, *result) for n in ("add", "mul"))
    yield qnn.op.subtract(a, b, *first, *second, *result)
    for name in ("abs", "erf", "exp", "log", "rsqrt", "sigmoid", "sqrt", "tanh"):
        yield named(f"qnn.op.{name}")(a, *first, *result)
    yield qnn.op.concatenate([a, b], *zip(first, second, strict=True), *result, 1)
    rest = first[1], second[1], first[0], second[0]
    weight = integers(2, 4, 3, 3, below=256, dtype="uint8")
    sums = qnn.op.conv2d(a, weight, *rest, (3, 3), 2, padding=(1, 1))
    scale, zero = relay.const([0.0002, 0.0005], "float32"), relay.const(0, "int32")
    yield qnn.op.requantize(sums, scale, zero, *result, axis=1, out_dtype="uint8")
    yield qnn.op.dense(relay.reshape(a, (8, 36)), relay.reshape(weight, (2, 36)), *rest, 2)
    yield qnn.op.batch_matmul(*(relay.reshape(each, (8, 6, 6)) for each in (a, b)), *rest)


GROUPS = (elementwise, reductions, layers, rearranging, quantized)


def module_with(group):
    return module_of(*group(relay.var("x", shape=(2, 4, 6, 6))))


def test_every_relay_definition_is_called_here():
    called = {name for group in GROUPS for name in relay.analysis.list_op_freqs(module_with(group))}
    assert {name for name in DEFINITIONS if not name.startswith("relax.")} - called == set()


@pytest.mark.parametrize("group", GROUPS)
def test_each_operator_is_compared_with_its_definition_and_agrees(group):
    report = watched(relay.transform.InferType(), module_with(group))
    (covered,) = report.coverage.functions
    assert not covered.operators_wrong
    assert set(covered.operators_not_compared) <= {"trilu"}  # its kernel does not build by itself
    assert blame(report) == ("clean", None)


def test_a_wrong_compute_rule_is_blamed_on_the_pass_that_lowers_it():
    """TVM's own `scatter_elements` misplaces updates that are narrower than the data."""
    x = relay.var("x", shape=(1, 2, 3, 4))
    scattered = relay.scatter_elements(
        x, integers(1, 2, 2, 2, below=2), floats(1, 2, 2, 2), 1, "add"
    )
    report = watched(relay.build, module_of(nn.relu(scattered)), HOST)
    assert blame(report) == ("drift", "schedule") and len(report.findings) == 1
    assert report.culprit.op == "scatter_elements"

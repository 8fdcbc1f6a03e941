"""Elementwise operators, casts, products, reductions and sorting."""

import numpy as np
from definition_kit import F, T, call, case, ort, torch

IN_TORCH = {
    "log_add_exp": "logaddexp",
    "equal": "eq",
    "power": "pow",
    "mod": "fmod",
    "floor_mod": "remainder",
    "left_shift": "bitwise_left_shift",
    "right_shift": "bitwise_right_shift",
}


def same_in_torch(name, *arguments):
    return call(getattr(torch, IN_TORCH.get(name, name))(*map(T, arguments)), *arguments)


@case("cos", "cosh", "sin", "sinh", "tan", "tanh", "atan", "asinh", "erf", "exp", "sigmoid")
@case("abs", "negative", "square", "sign", "ceil", "floor", "trunc", "round")
def of_any_float(draw, name):
    return same_in_torch(name, draw.floats(*draw.shape(0)) * 3)


@case("acos", "asin", "atanh", "log", "sqrt", "rsqrt", "acosh")
def within_a_domain(draw, name):
    return same_in_torch(name, draw.between(0.05, 0.95, *draw.shape()) + (name == "acosh"))


@case("isfinite", "isinf", "isnan")
def classes(draw, name):
    values = np.array([0, 1, np.inf, -np.inf, np.nan], "float32")
    return same_in_torch(name, draw.random.choice(values, draw.shape()))


@case("add", "subtract", "multiply", "maximum", "minimum", "mod", "floor_mod", "floor_divide")
@case("equal", "not_equal", "greater", "greater_equal", "less", "less_equal", "divide")
def of_two_numbers(draw, name):
    shape = draw.shape()
    shapes = draw.broadcast(shape), shape
    if draw.flag():
        return same_in_torch(name, *(draw.floats(*each) for each in shapes))
    a, b = (draw.integers(-7, 7, *each, dtype="int32") for each in shapes)
    b[b == 0] = 3
    return call(ort("Div", a, b), a, b) if name == "divide" else same_in_torch(name, a, b)


@case("atan2", "log_add_exp", "power")
def of_two_floats(draw, name):
    shape = draw.shape()
    a = draw.between(0.1, 4, *shape) if name == "power" else draw.floats(*shape) * draw.of(1, 99)
    return same_in_torch(name, a, draw.floats(*draw.broadcast(shape)))


@case("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not", "left_shift", "right_shift")
def of_bits(draw, name):
    shape, dtype = draw.shape(), draw.of("uint8", "int32", "int64")
    a, b = draw.integers(-99, 99, *shape), draw.integers(0, 7, *draw.broadcast(shape))
    return same_in_torch(name, *[a.astype(dtype), b.astype(dtype)][: 2 - name.endswith("not")])


@case("logical_and", "logical_or", "logical_xor", "logical_not")
def of_flags(draw, name):
    flags = [draw.floats(3, 4) > 0 for _ in range(2 - name.endswith("not"))]
    return same_in_torch(name, *flags)


@case("where")
def where(draw, name):
    shape = draw.shape()
    a, b = draw.floats(*shape), draw.floats(*draw.broadcast(shape))
    return same_in_torch(name, draw.floats(*draw.broadcast(shape)) > 0, a, b)


@case("ewise_fma")
def multiply_and_add(draw, _):
    a, b, c = draw.floats(3, 2, 5)
    return call(torch.addcmul(T(c), T(a), T(b)), a, b, c)


@case("clip")
def clip(draw, _):
    x, low, high = draw.floats(*draw.shape()), draw.of(-1.0, 0.0), draw.of(0.5, 6.0)
    return call(T(x).clamp(low, high), x, low, high)


@case("nn.relu", "nn.gelu", "nn.selu", "nn.silu", "nn.gelu_tanh", "nn.leakyrelu", "nn.softplus")
def activation(draw, name):
    x = draw.floats(*draw.shape()) * 4
    if name == "nn.leakyrelu":
        return call(F.leaky_relu(T(x), alpha := draw.of(0.01, 1.5)), x, alpha=alpha)
    if name == "nn.softplus":
        attrs = {"beta": draw.of(1.0, 0.5, 3.0), "threshold": draw.of(20.0, 2.0)}
        return call(F.softplus(T(x), **attrs), x, **attrs)
    if name == "nn.gelu_tanh":
        return call(F.gelu(T(x), approximate="tanh"), x)
    return call(getattr(F, name[3:])(T(x)), x)


@case("nn.prelu")
def prelu(draw, _):
    x = draw.floats(*draw.shape(2))
    axis = draw.axis(x.ndim)
    alpha = draw.floats(x.shape[axis])
    return call(F.prelu(T(x).movedim(axis, 1), T(alpha)).movedim(1, axis), x, alpha, axis=axis)


@case("nn.softmax", "nn.log_softmax")
def softmax(draw, name):
    x = draw.floats(*draw.shape()) * draw.of(1, 50)
    axis = draw.axis(x.ndim)
    return call(getattr(F, name[3:])(T(x), axis), x, axis=axis)


@case("astype", "wrap_param")
def cast(draw, _):
    x = draw.of(draw.floats(9) * 30, draw.integers(-300, 300, 9), draw.floats(9) > 0)
    dtype = draw.of("int32", "int8", "bool", "float32", "float64")
    return call(T(x).to(getattr(torch, dtype)), x, dtype=dtype)


@case("quantize", "dequantize")
def quantization(draw, name):
    shape, dtype = draw.shape(2), draw.of("int8", "uint8")
    axis = draw.axis(len(shape))
    each = draw.of((), (shape[axis],))
    scale, zero = draw.between(0.005, 0.1, *each), draw.integers(0, 100, *each, dtype=dtype)
    if name == "quantize":
        x = draw.floats(*shape)
        expected = ort("QuantizeLinear", x, scale, zero, axis=axis)
    else:
        x = draw.integers(0, 127, *shape, dtype=dtype)
        expected = ort("DequantizeLinear", x, scale, zero, axis=axis)
    return call(expected, x, scale, zero, out_dtype=expected.dtype.name, axis=axis)


@case("matmul")
def matmul(draw, _):
    batch, (rows, terms, columns) = draw.shape(0, 2), draw.ints(3, 1, 5)
    a = draw.floats(*draw.of((terms,), (*batch, rows, terms)))
    b = draw.floats(*draw.of((terms,), (*draw.broadcast(batch), terms, columns)))
    if draw.flag():
        return call(T(a) @ T(b), a, b, out_dtype=None)
    a, b = (a * 30).astype("int8"), (b * 30).astype("int8")
    return call(T(a).int() @ T(b).int(), a, b, out_dtype="int32")


@case("outer")
def outer(draw, name):
    return same_in_torch(name, draw.floats(draw.int(1, 5)), draw.floats(draw.int(1, 5)))


@case("einsum")
def einsum(draw, _):
    subscripts = draw.of("ij,jk->ik", "ii", "ii->i", "ij,kj", "bij,bjk,k->ib", "kj", "i,j->ji")
    sizes = dict(zip("bijk", draw.ints(4, 1, 4), strict=True))
    terms = subscripts.partition("->")[0].split(",")
    operands = tuple(draw.floats(*map(sizes.get, term)) for term in terms)
    return call(torch.einsum(subscripts, *map(T, operands)), operands, subscripts=subscripts)


@case("sum", "prod", "max", "min", "mean", "variance", "std")
def reduction(draw, name):
    x, keepdims = draw.floats(*draw.shape()), draw.flag()
    axis = draw.of(None, draw.axes(x.ndim))
    if name in ("variance", "std"):
        expected = getattr(torch, name[:3])(T(x), axis, correction=0, keepdim=keepdims)
    else:
        expected = ort(f"Reduce{name.title()}", x, axis, keepdims=keepdims)
    return call(expected, x, axis=axis, keepdims=keepdims)


@case("argmax", "argmin")
def position(draw, name):
    x, keepdims = draw.floats(*draw.shape()), draw.flag()
    axis = draw.of(None, draw.axis(x.ndim))
    return call(getattr(torch, name)(T(x), axis, keepdims), x, axis=axis, keepdims=keepdims)


@case("collapse_sum_to", "collapse_sum_like")
def collapse(draw, name):
    x = draw.floats(*draw.shape())
    shape = draw.broadcast(x.shape)
    return call(T(x).sum_to_size(shape), x, shape if name.endswith("to") else draw.floats(*shape))


@case("cumsum", "cumprod")
def scan(draw, name):
    x = draw.of(draw.floats(*draw.shape()), draw.integers(-2, 2, *draw.shape(1, 2)))
    axis, exclusive = draw.of(None, draw.axis(x.ndim)), name == "cumsum" and draw.flag()
    rows, along = (x.reshape(-1), 0) if axis is None else (x, axis)
    if name == "cumsum":
        expected = ort("CumSum", rows, along, exclusive=exclusive)
    else:
        expected = T(rows).cumprod(along)
    return call(expected, x, axis=axis, dtype=None, exclusive=exclusive)


@case("sort", "argsort", "topk", "median")
def sorting(draw, name):
    x, descending = draw.floats(*draw.shape()), draw.flag()
    axis, dtype = draw.axis(x.ndim), draw.of("int32", "int64")
    if name == "median":
        if draw.flag():
            return call(T(x).median(), x, axis=None, keepdims=False)
        return call(T(x).median(axis, keepdims := draw.flag()), x, axis=(axis,), keepdims=keepdims)
    if name == "topk":
        k, kind = draw.int(1, x.shape[axis]), draw.of("both", "values", "indices")
        both = T(x).topk(k, axis, descending)
        expected = both if kind == "both" else getattr(both, kind)
        return call(expected, x, k=k, axis=axis, ret_type=kind, largest=descending, dtype=dtype)
    values, indices = T(x).sort(axis, descending)
    if name == "sort":
        return call(values, x, axis=axis, descending=descending)
    return call(indices, x, axis=axis, descending=descending, dtype=dtype)


@case("bucketize")
def bucketize(draw, _):
    x, boundaries = draw.integers(-1, 9, 3, 4).astype("float32"), np.float32([1, 3, 4, 8])
    attrs = {"out_int32": draw.flag(), "right": draw.flag()}
    return call(torch.bucketize(T(x), T(boundaries), **attrs), x, boundaries, **attrs)


@case("unique")
def unique(draw, _):
    x, is_sorted = draw.integers(0, 2, *draw.shape(1, 2)), draw.flag()
    axis, wanted = draw.of((), (draw.axis(x.ndim),)), [draw.flag() for _ in range(3)]
    attrs = dict(zip(["axis"], axis, strict=False))
    values, *rest = ort("Unique", x, outputs=4, sorted=is_sorted, **attrs)
    expected = [values, *(each for each, is_wanted in zip(rest, wanted, strict=True) if is_wanted)]
    return call(expected, x, is_sorted, *wanted, *axis)


@case("nonzero")
def nonzero(draw, _):
    x = draw.integers(0, 1, *draw.shape())
    return call(ort("NonZero", x), x)


@case("multinomial_from_uniform")
def multinomial(draw, _):
    probabilities = T(draw.floats(3, 6)).softmax(-1)
    samples, rows = draw.between(0, 1, 5, 1), draw.integers(0, 2, 5, 1)
    expected = torch.searchsorted(probabilities.cumsum(-1)[rows[:, 0]], T(samples))
    return call(expected, probabilities.numpy(), samples, rows, dtype="int64")

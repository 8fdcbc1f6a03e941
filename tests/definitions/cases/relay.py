"""The Relay operators whose definitions do more than rename a Relax one's attributes."""

from definition_kit import F, T, call, in_layout, ort, relay_case

from cases.layers import affine

MICROSOFT = {"domain": "com.microsoft"}


@relay_case("nn.dense", "nn.batch_matmul")
def products(draw, name):
    if name == "nn.dense":
        x, weight = draw.floats(*draw.shape(1, 2), 5), draw.floats(3, 5)
        return call(F.linear(T(x), T(weight)), x, weight, units=None, out_dtype="")
    (a, b), (first, second) = draw.floats(2, 2, 3, 3), (draw.flag(), draw.flag())
    y = (T(a).mT if first else T(a)) @ (T(b).mT if second else T(b))
    return call(y, a, b, transpose_a=first, transpose_b=second, out_dtype="")


@relay_case("sum", "variance", "argmax")
def reductions(draw, name):
    x, exclude, keepdims = draw.integers(0, 3, 3, 4).astype("float32"), draw.flag(), draw.flag()
    attrs = {"axis": (axis := draw.int(0, 1),), "keepdims": keepdims, "exclude": exclude}
    axis, flag = axis ^ exclude, draw.flag()
    if name == "variance":
        y = T(x).var(axis, correction=int(flag), keepdim=keepdims)
        return call(y, x, x.mean(axis, keepdims=True), unbiased=flag, **attrs)
    if name == "argmax":
        y = ort("ArgMax", x, axis=axis, keepdims=keepdims, select_last_index=flag)
        return call(y, x, select_last_index=flag, **attrs)
    return call(T(x).sum(axis, keepdims), x, **attrs)


def convolution_attrs(draw, groups):
    return {
        "strides": draw.ints(2, 1, 2),
        "padding": draw.ints(4, 0, 1),
        "dilation": draw.ints(2, 1, 2),
        "groups": groups,
        "channels": None,
        "kernel_size": None,
        "data_layout": "NHWC",
        "kernel_layout": "HWOI",
        "out_layout": "",
    }


def onnx_attrs(attrs):
    names = {"strides": "strides", "pads": "padding", "dilations": "dilation", "group": "groups"}
    return {theirs: attrs[ours] for theirs, ours in names.items()}


@relay_case("nn.conv2d")
def depthwise_convolution(draw, _):
    x, weight = draw.floats(2, 3, 6, 6), draw.floats(3, draw.int(1, 2), 2, 3)
    attrs = convolution_attrs(draw, 3)
    y = ort("Conv", x, weight.reshape(-1, 1, 2, 3), **onnx_attrs(attrs))
    tensors = (in_layout(each, "NCHW", "NHWC") for each in (y, x))
    return call(*tensors, in_layout(weight, "OIHW", "HWOI"), out_dtype="", **attrs)


@relay_case("nn.batch_norm", "nn.layer_norm", "nn.instance_norm", "nn.group_norm")
def norms(draw, name):
    x = draw.floats(2, 4, 3, 4)
    (weights, given, attrs), t = affine(draw, 4), T(x)
    if name == "nn.batch_norm":
        moving = draw.floats(4), draw.between(0.5, 2, 4)
        y = F.batch_norm(t, *map(T, moving), **given)
        return call([y, None, None], x, *weights, *moving, axis=1, **attrs)
    if name == "nn.layer_norm":
        return call(F.layer_norm(t, [4], **given), x, *weights, axis=-1, **attrs)
    if name == "nn.group_norm":
        return call(F.group_norm(t, 2, **given), x, *weights, axis=1, num_groups=2, **attrs)
    y = F.instance_norm(t.movedim(3, 1), **given).movedim(1, 3)
    return call(y, x, *weights, axis=3, **attrs)


@relay_case("nn.l2_normalize", "nn.lrn")
def other_norms(draw, name):
    x, size = draw.floats(2, 6, 3, 3), draw.of(3, 5)
    if name == "nn.l2_normalize":
        return call(F.normalize(T(x), dim=(axis := draw.axis(4))), x, eps=1e-24, axis=(axis,))
    y = F.local_response_norm(T(x), size, 0.3, 0.75, 2)
    return call(y, x, size=size, axis=1, bias=2.0, alpha=0.3, beta=0.75)


@relay_case("nn.adaptive_max_pool2d", "nn.upsampling", "nn.depth_to_space", "nn.space_to_depth")
def images(draw, name):
    x, size, flag = draw.floats(2, 8, 4, 6), draw.ints(2, 1, 3), draw.flag()
    if name == "nn.adaptive_max_pool2d":
        y, attrs = F.adaptive_max_pool2d(T(x), size), {"output_size": size}
    elif name == "nn.upsampling":
        y = F.interpolate(T(x), None, size, "bilinear" if flag else "nearest", flag or None)
        attrs = {"scale_h": size[0], "scale_w": size[1], "align_corners": flag}
        attrs["method"] = "bilinear" if flag else "nearest_neighbor"
    elif name == "nn.depth_to_space":
        attrs = {"block_size": 2, "mode": draw.of("DCR", "CRD")}
        y = ort("DepthToSpace", x, blocksize=2, mode=attrs["mode"])
    else:
        y, attrs = ort("SpaceToDepth", x, blocksize=2), {"block_size": 2}
    layout = draw.of("NCHW", "NHWC")
    return call(*(in_layout(each, "NCHW", layout) for each in (y, x)), layout=layout, **attrs)


@relay_case("reshape", "layout_transform")
def reshaped(draw, name):
    x = draw.floats(2, 4, 3, 5)
    if name == "layout_transform":
        old, new = (draw.of("NCHW", "NHWC", "NCHW2c") for _ in range(2))
        tensors = (in_layout(x, "NCHW", layout) for layout in (new, old))
        return call(*tensors, src_layout=old, dst_layout=new)
    newshape, y = draw.of(
        ((0, -1), T(x).flatten(1)),
        ((-3, -2), T(x).flatten(0, 1)),
        ((0, -4, -1, 2, -2), T(x).unflatten(1, (2, 2))),
    )
    return call(y, x, newshape=newshape, allowzero=False)


def quantized(draw, *shape):
    """Values, their scale and their zero point."""
    values = draw.integers(0, 255, *shape, dtype="uint8")
    return values, draw.between(0.01, 0.03), draw.integers(100, 150, dtype="uint8")


@relay_case("qnn.conv2d", "qnn.dense", "qnn.batch_matmul")
def quantized_products(draw, name):
    shapes = {"qnn.conv2d": [(2, 4, 6, 6), (2, 2, 3, 2)], "qnn.dense": [(3, 5), (4, 5)]}
    (a, a_scale, a_zero), (b, b_scale, b_zero) = (
        quantized(draw, *shape) for shape in shapes.get(name, [(2, 3, 5), (2, 4, 5)])
    )
    rest = a_zero, b_zero, a_scale, b_scale
    if name == "qnn.conv2d":
        attrs = convolution_attrs(draw, 2)
        y = ort("ConvInteger", a, b, a_zero, b_zero, **onnx_attrs(attrs))
        y, a, b = *(in_layout(t, "NCHW", "NHWC") for t in (y, a)), in_layout(b, "OIHW", "HWOI")
    else:
        y = ort("MatMulInteger", a, b.swapaxes(-1, -2).copy(), a_zero, b_zero)
        attrs = {"units": 4} if a.ndim == 2 else {"transpose_a": False, "transpose_b": True}
    return call(y, a, b, *rest, out_dtype="int32", **attrs)


@relay_case("qnn.add", "qnn.mul", "qnn.sigmoid", "qnn.requantize", "qnn.concatenate")
def quantized_arithmetic(draw, name):
    a, b, (_, *result) = (quantized(draw, 3, 9) for _ in range(3))
    if name == "qnn.sigmoid":
        return call(ort("QLinearSigmoid", *a, *result, **MICROSOFT), *a, *result)
    if name == "qnn.requantize":
        y = ort("QuantizeLinear", ort("DequantizeLinear", *a), *result)
        return call(y, *a, *result, axis=-1, rounding="None", out_dtype="uint8")
    if name == "qnn.concatenate":
        y = ort("QLinearConcat", *result, *a, *b, axis=1, **MICROSOFT)
        return call(y, *zip(a, b, strict=True), *result, axis=1)
    y = ort(f"QLinear{name[4:].title()}", *a, *b, *result, **MICROSOFT)
    return call(y, a[0], b[0], *a[1:], *b[1:], *result, lhs_axis=-1, rhs_axis=-1)

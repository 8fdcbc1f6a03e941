"""Convolutions, pooling, norms, attention and losses, and their gradients."""

import numpy as np
from definition_kit import F, T, call, case, in_layout, ort, torch

RANKS = (1, 2, 3)


def space_of(name):
    return "DHW"[-int(next(filter(str.isdigit, name))) :]


def layout_of(draw, space, may_block=True):
    return draw.of(f"NC{space}", f"N{space}C", *[f"NC{space}2c"] * may_block)


def torch_padding(padding):
    rank = len(padding) // 2
    return [padding[side + axis] for axis in reversed(range(rank)) for side in (0, rank)]


def convolution_settings(draw, space):
    rank = len(space)
    return {
        "strides": draw.ints(rank, 1, 3),
        "padding": draw.ints(2 * rank, 0, 2),
        "dilation": draw.ints(rank, 1, 2),
        "groups": draw.of(1, 1, 2),
        "data_layout": (layout := layout_of(draw, space)),
        "out_layout": draw.of(layout, layout, layout_of(draw, space)),
        "out_dtype": None,
    }


@case(*(f"nn.conv{rank}d" for rank in RANKS))
def convolution(draw, name):
    space = space_of(name)
    attrs, rank = convolution_settings(draw, space), len(space)
    x = draw.floats(draw.int(1, 2), 4, *draw.ints(rank, 5, 7))
    weight = draw.floats(draw.of(2, 4), 4 // attrs["groups"], *draw.ints(rank, 1, 3))
    padded = F.pad(T(x), torch_padding(attrs["padding"]))
    y = getattr(F, name[3:])(
        padded, T(weight), None, attrs["strides"], 0, attrs["dilation"], attrs["groups"]
    )
    kernel_layout = draw.of(f"OI{space}", f"{space}IO", f"O{space}I", f"OI{space}2i2o")
    return call(
        in_layout(y, f"NC{space}", attrs["out_layout"]),
        in_layout(x, f"NC{space}", attrs["data_layout"]),
        in_layout(weight, f"OI{space}", kernel_layout),
        kernel_layout=kernel_layout,
        **attrs,
    )


@case(*(f"nn.conv{rank}d_transpose" for rank in RANKS))
def transposed_convolution(draw, name):
    space = space_of(name)
    attrs, rank = convolution_settings(draw, space), len(space)
    x = draw.floats(draw.int(1, 2), 4, *draw.ints(rank, 5, 6))
    weight = draw.floats(4, 2, *draw.ints(rank, 1, 3))
    extra = tuple(draw.int(0, stride - 1) for stride in attrs["strides"])
    y = ort(
        "ConvTranspose",
        x,
        weight,
        strides=attrs["strides"],
        pads=attrs["padding"],
        dilations=attrs["dilation"],
        group=attrs["groups"],
        output_padding=extra,
    )
    kernel_layout = draw.of(f"IO{space}", f"IO{space}", f"{space}OI", f"OI{space}")
    return call(
        in_layout(y, f"NC{space}", attrs["out_layout"]),
        in_layout(x, f"NC{space}", attrs["data_layout"]),
        in_layout(weight, f"IO{space}", kernel_layout),
        kernel_layout=kernel_layout,
        output_padding=extra,
        **attrs,
    )


@case(*(f"nn.{kind}_pool{rank}d" for kind in ("max", "avg") for rank in RANKS))
@case("grad.max_pool2d_backward", "grad.avg_pool2d_backward")
def pooling(draw, name):
    space, is_max = space_of(name), "max" in name
    rank, plain, layout = len(space), f"NC{space}", layout_of(draw, space)
    x = T(draw.floats(2, 2, *draw.ints(rank, 5, 7))).requires_grad_()
    size, strides, padding = draw.ints(rank, 2, 3), draw.ints(rank, 1, 3), draw.ints(rank, 0, 1)
    dilation = draw.ints(rank, 1, 1 + (is_max and "grad" not in name))
    ceil_mode, counts_padding = draw.flag(), not is_max and draw.flag()
    if is_max:
        y = getattr(F, f"max_pool{rank}d")(x, size, strides, padding, dilation, ceil_mode)
    else:
        y = getattr(F, f"avg_pool{rank}d")(x, size, strides, padding, ceil_mode, counts_padding)
    tensors = [y, x]
    if "grad" in name:
        gradient = T(draw.floats(*y.shape))
        tensors = [torch.autograd.grad(y, x, gradient)[0], gradient, x]
    return call(
        *(in_layout(each.detach(), plain, layout) for each in tensors),
        pool_size=size,
        strides=strides,
        dilation=dilation,
        padding=padding * 2,
        ceil_mode=ceil_mode,
        count_include_pad=counts_padding,
        layout=layout,
        out_layout=layout,
    )


@case(*(f"nn.adaptive_avg_pool{rank}d" for rank in RANKS))
def adaptive_pooling(draw, name):
    space = space_of(name)
    x, size = draw.floats(2, 2, *draw.ints(len(space), 1, 7)), draw.ints(len(space), 1, 5)
    y, layout = getattr(F, name[3:])(T(x), size), layout_of(draw, space)
    tensors = (in_layout(each, f"NC{space}", layout) for each in (y, x))
    return call(*tensors, output_size=size, layout=layout, out_layout=layout)


def affine(draw, *shape):
    """Gamma and beta, what PyTorch is given for them, and the attributes."""
    gamma, beta = draw.floats(2, *shape)
    attrs = {"epsilon": draw.of(1e-5, 0.1), "center": draw.flag(), "scale": draw.flag()}
    given = {
        "weight": T(gamma if attrs["scale"] else np.ones_like(gamma)),
        "bias": T(beta if attrs["center"] else np.zeros_like(beta)),
        "eps": attrs["epsilon"],
    }
    return (gamma, beta), given, attrs


@case("nn.batch_norm", "nn.instance_norm", "nn.group_norm")
def norm_by_channel(draw, name):
    x = T(draw.floats(2, 6, *draw.ints(draw.int(1, 3), 3, 4)))
    (weights, given, attrs), channel = affine(draw, 6), draw.of(1, x.ndim - 1)
    others = []
    if name == "nn.batch_norm":
        moving, training = (draw.floats(6), draw.between(0.5, 2, 6)), draw.flag()
        y = F.batch_norm(x, *map(T, moving), training=training, **given)
        weights, others = (*weights, *moving), [None, None] if training else moving
        attrs |= {"axis": channel, "momentum": 0.1, "training": training}
    else:
        axes = tuple(axis for axis in range(1, x.ndim) if axis != channel)
        attrs |= {"channel_axis": channel, "axes": axes}
        if name == "nn.group_norm":
            attrs["num_groups"] = draw.of(1, 2, 3)
            y = F.group_norm(x, attrs["num_groups"], **given)
        else:
            y = F.instance_norm(x, **given)
    return call([y.movedim(1, channel), *others], x.movedim(1, channel).numpy(), *weights, **attrs)


@case("nn.layer_norm", "nn.rms_norm")
def norm_over_axes(draw, name):
    x = draw.floats(*draw.ints(draw.int(2, 4), 3, 5))
    axes = draw.axes(x.ndim)
    last, shape = tuple(range(-len(axes), 0)), [x.shape[axis] for axis in axes]
    (weights, given, attrs), moved = affine(draw, *shape), T(x).movedim(axes, last)
    if name == "nn.rms_norm":
        y = F.rms_norm(moved, shape, T(weights[0]), attrs["epsilon"])
        return call(y.movedim(last, axes), x, weights[0], axes=axes, epsilon=attrs["epsilon"])
    y = F.layer_norm(moved, shape, **given)
    return call(y.movedim(last, axes), x, *weights, axes=axes, **attrs)


@case("nn.dropout")
def dropout(draw, _):
    x = draw.floats(3, 4)
    return call([F.dropout(T(x), 0.5, training=False), None], x, rate=0.5)


def attend(query, key, value, **settings):
    heads_first = (T(each).transpose(1, 2) for each in (query, key, value))
    return F.scaled_dot_product_attention(*heads_first, **settings).transpose(1, 2)


@case("nn.attention", "nn.attention_bias")
def attention(draw, name):
    queries, keys = sorted(draw.ints(2, 1, 6))
    tensors = [
        draw.floats(2, queries, 3, 4),
        draw.floats(2, keys, 3, 4),
        draw.floats(2, keys, 3, 5),
    ]
    scale, causal = draw.of(None, 0.3), draw.of(None, "TopLeft", "BottomRight")
    window, bias = causal and draw.of(None, 2), draw.floats(2, 3, queries, keys)
    behind = torch.arange(queries)[:, None] - torch.arange(keys)
    behind += (keys - queries) * (causal == "BottomRight")
    mask = T(bias) * name.endswith("bias")
    if causal:
        mask = mask.masked_fill((behind < 0) | (behind >= (window or keys)), -np.inf)
    y = attend(*tensors, attn_mask=mask, scale=scale)
    tensors += [bias] * name.endswith("bias")
    return call(y, *tensors, scale=scale, causal_mask=causal, window_size=window)


@case("nn.attention_var_len")
def attention_of_joined_sequences(draw, _):
    lengths, is_causal = draw.ints(3, 1, 4), draw.flag()
    parts = [draw.floats(3, 1, length, 2, 4) for length in lengths]
    y = torch.cat([attend(*part, is_causal=is_causal) for part in parts], 1)
    starts, longest = np.cumsum([0, *lengths], dtype="int32"), np.array(max(lengths), "int32")
    attrs = {"scale": None, "causal_mask": "TopLeft" if is_causal else None, "window_size": None}
    return call(y, *np.concatenate(parts, 2), starts, starts, longest, longest, **attrs)


@case("nn.cross_entropy_with_logits")
def cross_entropy(draw, _):
    scores, labels = T(draw.floats(3, 5)), T(draw.floats(3, 5)).softmax(-1)
    return call(F.cross_entropy(scores, labels), scores.log_softmax(-1).numpy(), labels.numpy())


@case("nn.nll_loss", "grad.nll_loss_backward")
def nll_loss(draw, name):
    rest = draw.shape(0, 2)
    scores, targets = T(draw.floats(6, 4, *rest)).requires_grad_(), draw.integers(0, 3, 6, *rest)
    weights = draw.of((), (draw.between(0.5, 2, 4),))
    attrs = {"reduction": draw.of("none", "sum", "mean"), "ignore_index": draw.of(-100, 1)}
    loss = F.nll_loss(scores, T(targets), *map(T, weights), **attrs)
    arguments = scores.detach().numpy(), targets, *weights
    if name == "nn.nll_loss":
        return call(loss, *arguments, **attrs)
    gradient = draw.floats(*loss.shape)
    return call(torch.autograd.grad(loss, scores, T(gradient)), gradient, *arguments, **attrs)

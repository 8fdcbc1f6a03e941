"""Operators that make, reshape, slice, pad and index tensors."""

import numpy as np
from definition_kit import F, T, call, case, ort, torch


@case("zeros", "ones", "full", "zeros_like", "ones_like", "full_like")
def filled(draw, name):
    shape, dtype = draw.shape(), draw.of("float32", "int32")
    value = (np.array(7, "float32"),) if "full" in name else ()
    y = getattr(torch, name.removesuffix("_like"))(
        shape, *map(float, value), dtype=getattr(torch, dtype)
    )
    return call(y, draw.floats(*shape) if "like" in name else shape, *value, dtype=dtype)


@case("eye", "eye_like")
def eye(draw, name):
    x, k = draw.floats(*draw.shape(2, 2)), draw.int(-1, 1)
    return call(ort("EyeLike", x, k=k), *(x.shape if name == "eye" else [x]), k, dtype="float32")


@case("arange")
def arange(draw, _):
    start, dtype = draw.int(-5, 5), draw.of("float32", "int64")
    step = draw.of(1, 3, -2) if dtype == "int64" else draw.of(0.75, -1.5)
    bounds = start, start + int(np.sign(step)) * draw.int(1, 9), step
    return call(torch.arange(*bounds), *bounds, dtype=dtype)


@case("hamming_window")
def hamming_window(draw, _):
    arguments = draw.int(1, 9), draw.flag(), draw.of(0.54, 0.5), draw.of(0.46, 0.3)
    return call(torch.hamming_window(*arguments), *arguments, dtype="float32")


@case("one_hot")
def one_hot(draw, _):
    indices = draw.integers(0, 4, *draw.shape())
    axis = draw.int(-1, indices.ndim)
    y = ort("OneHot", indices, 4, np.float32([-1, 2]), axis=axis)
    return call(y, indices, 2.0, -1.0, depth=4, axis=axis)


@case("shape_to_tensor", "size")
def measures(draw, name):
    x = draw.floats(*draw.shape())
    return call(ort("Size", x), x) if name == "size" else call(ort("Shape", x), x.shape)


@case("grad.no_grad", "grad.start_checkpoint", "grad.end_checkpoint")
def unchanged(draw, _):
    x = draw.floats(*draw.shape())
    return call(T(x).detach(), x)


@case("flatten", "nn.batch_flatten", "reshape", "permute_dims", "expand_dims", "squeeze")
@case("broadcast_to", "flip", "repeat", "tile", "tril", "triu")
def of_one_tensor(draw, name):
    x = draw.floats(*draw.shape(2))
    t, axis, order = T(x), draw.axis(x.ndim), draw.order(x.ndim)
    added, along, count = draw.axes(x.ndim + 1)[:2], draw.of(axis, None), draw.int(-2, 2)
    ones = tuple(at for at, size in enumerate(x.shape) if size == 1)[:1]
    wider, repeats = (2, *(size if size > 1 else 3 for size in x.shape)), draw.shape()
    return {
        "flatten": lambda: call(t.flatten(), x),
        "nn.batch_flatten": lambda: call(t.flatten(1), x),
        "reshape": lambda: call(t.reshape(x.shape[::-1]), x, x.shape[::-1]),
        "permute_dims": lambda: call(t.permute(order), x, axes=order),
        "expand_dims": lambda: call(ort("Unsqueeze", x, added[:1]), x, axis=added[:1]),
        "squeeze": lambda: call(t.squeeze(ones) if ones else t.squeeze(), x, axis=ones or None),
        "broadcast_to": lambda: call(t.broadcast_to(wider), x, wider),
        "flip": lambda: call(t.flip(axis), x, axis=axis),
        "repeat": lambda: call(t.repeat_interleave(3, along), x, repeats=3, axis=along),
        "tile": lambda: call(t.tile(repeats), x, repeats=repeats),
        "tril": lambda: call(t.tril(count), x, count),
        "triu": lambda: call(t.triu(count), x, count),
    }[name]()


@case("concat", "stack")
def joined(draw, name):
    tensors = tuple(draw.floats(3, *draw.shape()))
    axis = draw.axis(tensors[0].ndim)
    return call(getattr(torch, name)(list(map(T, tensors)), axis), tensors, axis=axis)


@case("meshgrid")
def meshgrid(draw, _):
    vectors, indexing = tuple(map(draw.floats, draw.shape(2, 3))), draw.of("ij", "xy")
    return call(torch.meshgrid(*map(T, vectors), indexing=indexing), vectors, indexing=indexing)


@case("split")
def split(draw, _):
    x, axis, how = draw.floats(7, 8), draw.axis(2), draw.of(2, 3, (1, 4), (5,))
    parts = T(x).chunk(how, axis) if isinstance(how, int) else T(x).tensor_split(how, axis)
    return call(parts, x, indices_or_sections=how, axis=axis)


@case("nn.pad")
def pad(draw, _):
    x, mode = draw.floats(2, 4, 5), draw.of("constant", "reflect", "replicate", "circular")
    widths, value = draw.ints(4, 0, 3), 1.5 * (mode == "constant")
    y = F.pad(T(x), widths[2:] + widths[:2], mode, value)
    return call(y, x, pad_width=(0, 0, *widths), pad_value=value, pad_mode=mode)


@case("nn.pixel_shuffle")
def pixel_shuffle(draw, _):
    factor = draw.int(1, 3)
    x = draw.floats(*draw.shape(0, 2), 2 * factor**2, 2, 3)
    return call(F.pixel_shuffle(T(x), factor), x, upscale_factor=factor)


@case("strided_slice", "dynamic_strided_slice")
def sliced(draw, name):
    x = draw.floats(5, 6)
    axes = draw.axes(2) if name == "strided_slice" else (0, 1)
    steps = tuple(draw.of(1, 2, -1, -2) for _ in axes)
    pairs = [(draw.of(0, 1, -4), draw.of(4, -1, 99))[:: np.sign(step)] for step in steps]
    begin, end = zip(*pairs, strict=True)
    y = ort("Slice", x, begin, end, axes, steps)
    if name == "strided_slice":
        return call(y, x, axes, begin, end, steps, assume_inbound=False)
    return call(y, x, *map(np.array, (begin, end, steps)))


@case("slice_scatter")
def slice_scatter(draw, _):
    x, axis = draw.floats(6, 6), draw.int(0, 1)
    bounds = draw.int(0, 2), draw.int(3, 6), draw.int(1, 3)
    source = draw.floats(*x[(slice(None),) * axis + (slice(*bounds),)].shape)
    return call(T(x).slice_scatter(T(source), axis, *bounds), x, source, *bounds, axis=axis)


@case("layout_transform")
def layout_transform(draw, _):
    x = draw.floats(2, draw.of(4, 6, 8), 3)
    if draw.flag():
        index_map = "lambda i0, i1, i2: (i2, (i0 * 8) + i1)"
        x = draw.floats(2, 8, 3)
        return call(T(x).flatten(0, 1).T, x, index_map=index_map, pad_value=None)
    y = F.pad(T(x), (0, 0, 0, -x.shape[1] % 4), value=2).unflatten(1, (-1, 4)).transpose(2, 3)
    return call(y, x, index_map="lambda i0, i1, i2: (i0, i1 // 4, i2, i1 % 4)", pad_value=2.0)


@case("take", "grad.take_backward")
def take(draw, name):
    x = draw.floats(*draw.shape())
    axis, mode = draw.axis(x.ndim), draw.of("fast", "wrap", "clip") if name == "take" else "fast"
    length, beyond = x.shape[axis], 0 if mode == "fast" else 5
    indices = draw.integers(-beyond, length - 1 + beyond, *draw.shape(1, 2))
    inside = T(indices) % length if mode == "wrap" else T(indices).clamp(0, length - 1)
    t = T(x).requires_grad_()
    y = t[(slice(None),) * (axis % x.ndim) + (inside,)]
    if name == "take":
        return call(y, x, indices, axis=axis, mode=mode)
    gradient = draw.floats(*y.shape)
    return call(torch.autograd.grad(y, t, T(gradient)), gradient, x, indices, axis=axis, mode=mode)


@case("gather_elements", "scatter_elements")
def by_element(draw, name):
    x = draw.floats(*draw.shape())
    axis = draw.axis(x.ndim)
    indices = draw.integers(0, x.shape[axis] - 1, *(draw.int(1, size) for size in x.shape))
    if name == "gather_elements":
        return call(ort("GatherElements", x, indices, axis=axis), x, indices, axis=axis)
    updates, how = draw.floats(*indices.shape), draw.of("update", "add", "mul", "max", "min")
    indices -= draw.of(0, x.shape[axis])
    y = ort(
        "ScatterElements", x, indices, updates, axis=axis, reduction=how.replace("update", "none")
    )
    return call(y, x, indices, updates, axis=axis, reduction=how)


@case("gather_nd", "scatter_nd")
def by_slice(draw, name):
    x, indices = draw.floats(3, 4, 4, 2), draw.integers(0, 2, 3, 2, draw.int(1, 2))
    if name == "gather_nd":
        batches = draw.int(0, 1)
        return call(ort("GatherND", x, indices, batch_dims=batches), x, indices, batch_dims=batches)
    updates = draw.floats(3, 2, *x.shape[indices.shape[-1] :])
    how = draw.of("update", "add", "mul", "max", "min")
    y = ort("ScatterND", x, indices, updates, reduction=how.replace("update", "none"))
    return call(y, x, indices, updates, reduction=how)


@case("index_tensor")
def index_tensor(draw, _):
    x = draw.floats(4, 5, 3)
    indices = tuple(draw.integers(-3, 2, *draw.broadcast((2, 3))) for _ in range(draw.int(1, 3)))
    return call(T(x)[tuple(map(T, indices))], x, indices)


@case("index_put")
def index_put(draw, _):
    x, values, adds = draw.floats(4, 5), draw.floats(6), draw.flag()
    indices = tuple(draw.integers(0, 3, 2, 6))
    y = T(x).index_put(tuple(map(T, indices)), T(values), adds)
    return call(y, x, indices, values, accumulate=adds)


@case("reverse_sequence")
def reverse_sequence(draw, _):
    x, lengths, batch = draw.floats(4, 4, 2), draw.integers(1, 4, 4), draw.int(0, 1)
    y = ort("ReverseSequence", x, lengths, batch_axis=batch, time_axis=1 - batch)
    return call(y, x, lengths, seq_axis=1 - batch, batch_axis=batch)

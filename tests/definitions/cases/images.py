"""Resizing, sampling, regions and boxes."""

import numpy as np
from definition_kit import F, T, call, case, in_layout, ort, torch

from cases.layers import layout_of, space_of

MODES = ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners", "tf_crop_and_resize")


@case("image.resize2d", "image.resize3d")
def resize(draw, name):
    space = space_of(name)
    rank, layout = len(space), layout_of(draw, space, may_block=False)
    x, size = draw.floats(2, 2, *draw.ints(rank, 2, 5)), draw.ints(rank, 6, 8)
    size = size if draw.flag() else tuple(draw.int(2, 3) if n > 3 else 7 for n in x.shape[2:])
    mode, method = draw.of(*MODES), draw.of("nearest", "linear", *["cubic"] * (rank == 2))
    rounding = draw.of("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    alpha, excludes = draw.of(-0.75, -0.5), int(method == "cubic" and draw.flag())
    starts, ends = (tuple(draw.between(*pair, rank).tolist()) for pair in [(0, 0.3), (0.7, 1.2)])
    y = ort(
        "Resize",
        x,
        np.float32([0, 0, *starts, 1, 1, *ends]),
        None,
        (2, 2, *size),
        mode=method,
        coordinate_transformation_mode=mode,
        nearest_mode=rounding,
        cubic_coeff_a=alpha,
        exclude_outside=excludes,
        extrapolation_value=3.0,
    )
    return call(
        *(in_layout(each, f"NC{space}", layout) for each in (y, x)),
        size,
        roi=starts + ends,
        layout=layout,
        method=method.replace("nearest", "nearest_neighbor"),
        coordinate_transformation_mode=mode,
        rounding_method=rounding,
        cubic_alpha=alpha,
        cubic_exclude=excludes,
        extrapolation_value=3.0,
        out_dtype=None,
    )


@case("image.grid_sample")
def grid_sample(draw, _):
    rank = draw.of(2, 2, 3)
    x, grid = (
        draw.floats(2, 3, *draw.ints(rank, 2, 5)),
        draw.floats(2, *draw.ints(rank, 1, 4), rank),
    )
    method = draw.of("nearest", "bilinear", *["bicubic"] * (rank == 2))
    attrs = {"padding_mode": draw.of("zeros", "border", "reflection"), "align_corners": draw.flag()}
    y, layout = F.grid_sample(T(x), T(grid), method, **attrs), "NC" + "DHW"[-rank:]
    return call(y, x, np.moveaxis(grid, -1, 1), method=method, layout=layout, **attrs)


@case("image.affine_grid")
def affine_grid(draw, _):
    matrices, size, aligned = draw.floats(2, 2, 3), draw.ints(2, 2, 5), draw.flag()
    y = F.affine_grid(T(matrices), (2, 1, *size), aligned).movedim(-1, 1)
    return call(y, matrices, size, align_corners=aligned)


def boxes_of(draw, *shape, size=8):
    starts = draw.between(0, size / 2, *shape, 2)
    return np.concatenate([starts, starts + draw.between(size / 16, size / 2, *shape, 2)], -1)


@case("vision.roi_align", "vision.roi_pool")
def regions(draw, name):
    x, boxes, images = draw.floats(2, 2, 7, 8), boxes_of(draw, 3), draw.integers(0, 1, 3)
    size, scale = draw.ints(2, 1, 3), draw.of(1.0, 0.5)
    rois, attrs = np.column_stack([images, boxes]).astype("float32"), {"spatial_scale": scale}
    if name == "vision.roi_pool":
        y = ort("MaxRoiPool", x, rois, pooled_shape=size, **attrs)
        return call(y, x, rois, pooled_size=size, layout="NCHW", **attrs)
    samples, aligned, layout = draw.of(0, 1, 2), draw.flag(), draw.of("NCHW", "NHWC")
    y = ort(
        "RoiAlign",
        *(x, boxes, images),
        output_height=size[0],
        output_width=size[1],
        sampling_ratio=samples,
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        **attrs,
    )
    rois[:, 1:] -= 0.5 / scale * aligned  # as TVM's importers do
    attrs |= {"sample_ratio": samples, "aligned": aligned, "layout": layout, "mode": "avg"}
    return call(*(in_layout(t, "NCHW", layout) for t in (y, x)), rois, pooled_size=size, **attrs)


def suppressed(boxes, scores, most, overlap, least=0):
    limits = [most], np.float32([overlap]), np.float32([least])
    return ort("NonMaxSuppression", boxes, scores, *limits)


@case("vision.all_class_non_max_suppression")
def suppression_by_class(draw, _):
    boxes, scores = boxes_of(draw, 2, 8), draw.between(0, 1, 2, 3, 8)
    limits = np.array(draw.int(1, 8)), np.array(0.2, "float32"), np.array(0.3, "float32")
    kept = suppressed(boxes, scores, *limits)
    return call([kept, np.array([len(kept)])], boxes, scores, *limits, output_format="onnx")


def padded(rows, length):
    return np.pad(rows, [(0, length - len(rows))] + [(0, 0)] * (rows.ndim - 1))[None]


@case("vision.non_max_suppression")
def suppression(draw, _):
    boxes, scores, most = boxes_of(draw, 1, 8), draw.between(0.1, 1, 1, 1, 8), draw.of(-1, 6)
    kept = suppressed(boxes, scores, most % 9, 0.3)[:, 2]
    data = np.concatenate([scores.reshape(1, 8, 1), boxes], -1)
    gives_indices = draw.flag()
    return call(
        [padded(kept, 8), np.array([[len(kept)]])] if gives_indices else padded(data[0, kept], 8),
        *(data, np.int32([8]), np.arange(8, dtype="int32")[None]),
        max_output_size=most,
        iou_threshold=0.3,
        force_suppress=draw.flag(),
        top_k=-1,
        coord_start=1,
        score_index=0,
        id_index=-1,
        return_indices=gives_indices,
        invalid_to_bottom=not gives_indices,
        soft_nms_sigma=0.0,
        score_threshold=0.0,
    )


@case("vision.get_valid_counts")
def valid_boxes(draw, _):
    data = draw.floats(1, 8, 6) + 1
    kept = torch.nonzero((T(data)[0, :, 1] > 0.2) & (T(data)[0, :, 0] >= 0))[:, 0].numpy()
    expected = np.array([len(kept)]), padded(data[0, kept], 8), padded(kept, 8)
    return call(expected, data, score_threshold=0.2, id_index=0, score_index=1)


@case("vision.multibox_transform_loc")
def decoded_boxes(draw, _):
    """Neither framework decodes boxes, so known ones are encoded, and must come back."""
    anchors, boxes = (T(boxes_of(draw, 1, 5, size=1)) for _ in range(2))
    (old_centres, old_sizes), (centres, sizes) = (
        ((each[..., :2] + each[..., 2:]) / 2, each[..., 2:] - each[..., :2])
        for each in (anchors, boxes)
    )
    offsets = torch.cat(
        [(centres - old_centres) / old_sizes / 0.1, (sizes / old_sizes).log() / 0.2], -1
    )
    scores = draw.floats(1, 3, 5)
    return call(
        [boxes[..., [1, 0, 3, 2]], F.threshold(T(scores).softmax(1), 0.2, 0)],
        *(scores, offsets.flatten(1).numpy(), anchors.numpy()),
        clip=False,
        threshold=0.2,
        variances=(0.1, 0.1, 0.2, 0.2),
        keep_background=True,
        apply_softmax=True,
    )

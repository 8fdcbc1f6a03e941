"""Decoding, filtering and non-maximum suppression of boxes.

One doubtful choice changes which boxes follow it, and how many. It leaves the whole call open.
"""

from __future__ import annotations

import numpy as np

from relaywatch.definitions.activations import softmax
from relaywatch.definitions.open_results import ROUNDINGS, leave_open, require_floats
from relaywatch.definitions.registry import Ints, Values, define, require, require_one_of

_DOUBTS = "Padding rows; equal scores; a score or an overlap within rounding of its threshold"


def _overlaps(box: Values, others: Values) -> Values:
    """Return the intersection over the union. A box is any two opposite corners."""
    corners = np.sort(np.vstack([box, others]).astype(np.float64).reshape(-1, 2, 2), 1)
    low, high = corners[:, 0], corners[:, 1]
    areas = (high - low).prod(1)
    shared = np.maximum(np.minimum(high[0], high[1:]) - np.maximum(low[0], low[1:]), 0).prod(1)
    return np.where(shared > 0, shared / (areas[0] + areas[1:] - shared), 0)


def _by_score(scores: Values) -> Values:
    require(not np.isnan(scores).any(), "scores that are NaN")
    return np.argsort(-scores, kind="stable")


def _kept(
    boxes: Values, scores: Values, classes: Values, threshold: float, most: int, resolution: float
) -> list[int]:
    """Return the boxes, which are sorted by score, that no better one of their class overlaps."""
    require(np.isfinite(boxes).all(), "boxes that are not finite")
    kept: list[int] = []
    left = np.arange(len(boxes))
    while len(left) and len(kept) != most:
        best, left = left[0], left[1:]
        require(not len(left) or scores[left[0]] != scores[best], "boxes with equal scores")
        kept.append(int(best))
        overlaps = _overlaps(boxes[best], boxes[left]) * (classes[left] == classes[best])
        is_near = np.abs(overlaps - threshold) < 4 * ROUNDINGS * resolution * threshold
        require(not is_near.any(), "an overlap within rounding of the threshold")
        left = left[overlaps <= threshold]
    return kept


def _above(scores: Values, threshold: float, resolution: float) -> Values:
    is_near = np.abs(scores - threshold) <= resolution * abs(threshold)
    require(not (is_near & np.isfinite(scores)).any(), "a score at the threshold")
    require(not np.isnan(scores).any(), "scores that are NaN")
    return scores > threshold


def _padded(batches: list[Values], length: int) -> Values:
    """Stack rows of different counts, leaving the rest of each batch open."""
    result = np.ma.masked_array(
        np.full((len(batches), length, *batches[0].shape[1:]), -1, batches[0].dtype), True
    )
    for number, rows in enumerate(batches):
        result[number, : len(rows)] = rows
    return result


@define("relax.vision.all_class_non_max_suppression", leaves_open=f"{_DOUBTS}; a limit below 1")
def all_class_non_max_suppression(
    boxes: Values,
    scores: Values,
    most: Values,
    iou_threshold: Values,
    score_threshold: Values,
    *,
    output_format: str,
    resolution: float,
) -> tuple[Values, ...]:
    """Return the boxes that are kept in each batch and class, as in ONNX or TensorFlow."""
    require_floats(boxes, scores)
    require_one_of("output_format", output_format, "onnx", "tensorflow")
    most, iou, least = (np.asarray(each).item() for each in (most, iou_threshold, score_threshold))
    require(most > 0 and 0 <= iou <= 1, "a limit below 1, or an IoU threshold outside 0 to 1")
    found = []
    for batch, label in np.ndindex(scores.shape[:2]):
        row = scores[batch, label]
        order = _by_score(row)[: _above(row, least, resolution).sum()]
        kept = _kept(boxes[batch, order], row[order], np.zeros(len(order)), iou, most, resolution)
        found += [(batch, label, box) for box in order[kept]]
    rows = np.array(found, np.int64).reshape(-1, 3)
    if output_format == "onnx":
        return rows, np.array([len(rows)], np.int64)
    batches, length = [rows[rows[:, 0] == batch] for batch in range(len(scores))], scores[0].size
    return (
        _padded([each[:, 1:] for each in batches], length),
        _padded([scores[tuple(each.T)] for each in batches], length),
        np.array([len(each) for each in batches], np.int64),
    )


@define("relax.vision.get_valid_counts", leaves_open="Padding rows; a score at the threshold")
def get_valid_counts(
    data: Values, *, score_threshold: float, id_index: int, score_index: int, resolution: float
) -> tuple[Values, Values, Values]:
    """Return how many boxes are above a score and have a class, those boxes, and their indices."""
    is_valid = _above(data[..., score_index], score_threshold, resolution)
    if id_index >= 0:
        is_valid &= data[..., id_index] >= 0
    indices = [np.flatnonzero(row).astype(np.int32) for row in is_valid]
    rows = [boxes[each] for boxes, each in zip(data, indices, strict=True)]
    length = data.shape[1]
    return is_valid.sum(1, np.int32), _padded(rows, length), _padded(indices, length)


@define(
    "relax.vision.non_max_suppression",
    leaves_open=f"{_DOUBTS}; suppressed rows; a valid box with no class or no positive score; "
    "a limit of 0; soft NMS, whose penalty is not stated",
)
def non_max_suppression(
    data: Values,
    valid_count: Values,
    indices: Values,
    *,
    max_output_size: int,
    iou_threshold: float,
    force_suppress: bool,
    top_k: int,
    coord_start: int,
    score_index: int,
    id_index: int,
    return_indices: bool,
    invalid_to_bottom: bool,
    soft_nms_sigma: float = 0,
    score_threshold: float = 0,
    resolution: float,
) -> Values:
    """Return the indices and the count of the boxes that are kept, or those boxes by score."""
    require_floats(data)
    require_one_of("soft_nms_sigma", soft_nms_sigma, 0)
    require(max_output_size and top_k and iou_threshold > 0, "a limit or an IoU threshold of 0")
    length, found, tables = data.shape[1], [], []
    for boxes, count, names in zip(data, valid_count, indices, strict=True):
        require(0 <= count <= length, "a valid_count outside the boxes")
        scores = boxes[:count, score_index]
        classes = boxes[:count, id_index] if id_index >= 0 else np.zeros(count)
        require((scores > 0).all() and (classes >= 0).all(), "a box with no class or score")
        order = _by_score(scores)[: top_k if top_k > 0 else None]
        has_ties = len(np.unique(scores)) < count
        require(not has_ties, "boxes with equal scores")
        corners = boxes[order, coord_start : coord_start + 4]
        classes = classes[order] * (not force_suppress)
        kept = _kept(corners, scores[order], classes, iou_threshold, max_output_size, resolution)
        found.append(names[order[kept]])
        is_dropped = ~np.isin(np.arange(len(order)), kept)[:, None]
        in_place = leave_open(boxes[order], is_dropped)
        tables.append(boxes[order[kept]] if invalid_to_bottom else in_place)
    if return_indices:
        return _padded(found, length), np.array([[len(each)] for each in found], np.int32)
    return _padded(tables, length)


@define(
    "relax.vision.multibox_transform_loc", leaves_open="A score within rounding of the threshold"
)
def multibox_transform_loc(
    scores: Values,
    offsets: Values,
    anchors: Values,
    *,
    clip: bool,
    threshold: float,
    variances: Ints,
    keep_background: bool,
    apply_softmax: bool = True,
    resolution: float,
) -> tuple[Values, Values]:
    """Return boxes as (ymin, xmin, ymax, xmax), decoded as in TFLite, and the class scores."""
    require_floats(scores, offsets, anchors)
    offsets = offsets.reshape(len(offsets), -1, 4) * np.array(variances, offsets.dtype)
    sizes = anchors[..., 2:] - anchors[..., :2]
    centers = (anchors[..., 2:] + anchors[..., :2]) / 2 + offsets[..., :2] * sizes
    halves = np.exp(offsets[..., 2:]) * sizes / 2
    boxes = np.concatenate([centers - halves, centers + halves], -1)[..., [1, 0, 3, 2]]
    scores = softmax(scores, axis=1) if apply_softmax else scores
    is_near = np.abs(scores - threshold) < 4 * ROUNDINGS * resolution * abs(threshold)
    scores = scores * (scores >= threshold)
    if not keep_background:
        scores[:, 0] = 0
    return np.clip(boxes, 0, 1) if clip else boxes, leave_open(scores, is_near)

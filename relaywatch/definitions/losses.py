"""Loss functions, and their gradients."""

from __future__ import annotations

import numpy as np

from relaywatch.definitions import index_limits
from relaywatch.definitions.open_results import require_floats
from relaywatch.definitions.registry import Values, define, require_in_range, require_one_of

_OPEN = "A target that is neither a class nor ignored"


@define("relax.nn.cross_entropy_with_logits")
def cross_entropy_with_logits(predictions: Values, labels: Values) -> Values:
    """Return minus the sum of the products, divided by the size of the batch."""
    require_floats(predictions, labels)
    return -(predictions * labels).sum() / (len(predictions) if predictions.ndim > 1 else 1)


def _shares(
    predictions: Values, targets: Values, weights: Values, reduction: str, ignore_index: int
) -> tuple[Values, Values, int]:
    """Return each target's class and its factor in the loss, and the axis of the classes."""
    require_floats(predictions)
    require_one_of("reduction", reduction, "none", "sum", "mean")
    axis = min(predictions.ndim - 1, 1)
    counts = targets != ignore_index
    classes = np.where(counts, targets, 0)
    require_in_range(classes, predictions.shape[axis])
    if weights is None:
        weights = np.ones(predictions.shape[axis], predictions.dtype)
    factors = np.where(counts, weights[classes], weights.dtype.type(0))
    if reduction == "mean":  # weighted, as in PyTorch and ONNX
        factors = factors / factors.sum()
    return np.expand_dims(classes, axis), np.expand_dims(-factors, axis), axis


@define("relax.nn.nll_loss", leaves_open=_OPEN, indices=index_limits.classes(0, 1))
def nll_loss(
    predictions: Values,
    targets: Values,
    weights: Values = None,
    *,
    reduction: str,
    ignore_index: int,
) -> Values:
    """Return minus the weighted prediction for each target, reduced."""
    classes, factors, axis = _shares(predictions, targets, weights, reduction, ignore_index)
    losses = (np.take_along_axis(predictions, classes, axis) * factors).squeeze(axis)
    return losses if reduction == "none" else losses.sum()


@define("relax.grad.nll_loss_backward", leaves_open=_OPEN, indices=index_limits.classes(1, 2))
def nll_loss_backward(
    gradient: Values,
    predictions: Values,
    targets: Values,
    weights: Values = None,
    *,
    reduction: str,
    ignore_index: int,
) -> Values:
    """Return the gradient of `nll_loss` with respect to the predictions."""
    classes, factors, axis = _shares(predictions, targets, weights, reduction, ignore_index)
    if reduction == "none":
        gradient = np.expand_dims(gradient, axis)
    result = np.zeros_like(predictions)
    np.put_along_axis(result, classes, factors * gradient, axis)
    return result

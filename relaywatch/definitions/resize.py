"""Image resizing, as in ONNX's `Resize`. Each axis is resampled in turn."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from relaywatch.data.dtypes import epsilon, is_float
from relaywatch.definitions.layouts import along, from_plain, to_plain
from relaywatch.definitions.open_results import ROUNDINGS, has_floats, leave_open
from relaywatch.definitions.pooling import plain_layout
from relaywatch.definitions.registry import Ints, Values, define, require, require_one_of

# Whatever the data's type, an implementation may compute coordinates in float32.
COORDINATE_ROUNDING = ROUNDINGS * epsilon("float32")
_CROP = "tf_crop_and_resize"
_MODES = ("half_pixel", "pytorch_half_pixel", "tf_half_pixel_for_nn", "asymmetric", "align_corners")
_ROUNDINGS: dict[str, Callable[[Values], Values]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
}


def cubic_weights(fraction: Values, alpha: float) -> list[Values]:
    """Return the weights of the four pixels around a coordinate, in Keys' cubic convolution."""

    def near(distance: Values) -> Values:
        return ((alpha + 2) * distance - (alpha + 3)) * distance * distance + 1

    def far(distance: Values) -> Values:
        return alpha * (((distance - 5) * distance + 8) * distance - 4)

    return [far(fraction + 1), near(fraction), near(1 - fraction), far(2 - fraction)]


def _coordinates(length: int, size: int, mode: str, crop: Sequence[float], dtype: str) -> Values:
    """Return where in the input each of `size` outputs lies."""
    places = np.arange(size, dtype=dtype)
    if mode == _CROP:
        start, end = crop
        if size == 1:
            return places + (start + end) / 2 * (length - 1)
        return start * (length - 1) + places * ((end - start) * (length - 1) / (size - 1))
    if size == 1 and mode in ("align_corners", "pytorch_half_pixel"):
        return places
    if mode == "align_corners":
        return places * ((length - 1) / (size - 1))
    if mode == "asymmetric":
        return places * (length / size)
    return (places + 0.5) * (length / size) - (0 if mode == "tf_half_pixel_for_nn" else 0.5)


def _slack(length: int, size: int, mode: str) -> float:
    """Return how far rounding can move a coordinate. It cannot if the scale is a short binary."""
    ends = mode == "align_corners"
    denominator = Fraction(length - ends, max(size - ends, 1)).denominator
    is_exact = mode != _CROP and denominator.bit_count() == 1 and denominator * length < 2**22
    return 0 if is_exact else COORDINATE_ROUNDING * length


def _nearest(
    coordinates: Values, length: int, rounding: str, slack: float
) -> tuple[Values, Values]:
    if rounding == "round":  # nothing says which way a half goes
        slack = max(slack, COORDINATE_ROUNDING)
    low, high = (
        np.clip(_ROUNDINGS[rounding](coordinates + shift), 0, length - 1).astype(np.int64)
        for shift in (-slack, slack)
    )
    return np.clip(_ROUNDINGS[rounding](coordinates), low, high).astype(np.int64), low != high


def _interpolated(
    x: Values, axis: int, coordinates: Values, alpha: float | None, excludes_outside: bool
) -> Values:
    """Interpolate along one axis, linearly if there is no `alpha`. The edges are repeated."""
    whole, length = np.floor(coordinates), x.shape[axis]
    fraction = coordinates - whole
    taps = [1 - fraction, fraction] if alpha is None else cubic_weights(fraction, alpha)
    weights = np.array(taps)
    places = whole.astype(np.int64) + np.arange(len(taps))[:, None] - (alpha is not None)
    if excludes_outside:
        weights *= (places >= 0) & (places < length)
        weights /= weights.sum(0)
    return sum(
        x.take(place, axis, mode="clip") * along(weight, (axis,), x.ndim)
        for place, weight in zip(places, weights, strict=True)
    )


@define(
    "relax.image.resize2d",
    "relax.image.resize3d",
    leaves_open="A coordinate within rounding of two nearest pixels or of a crop's edge; "
    "interpolating integers, infinities or NaN",
)
def resize(
    x: Values,
    size: Ints,
    *,
    roi: Sequence[float],
    layout: str,
    method: str,
    coordinate_transformation_mode: str,
    rounding_method: str,
    cubic_alpha: float,
    cubic_exclude: int,
    extrapolation_value: float,
    out_dtype: str | None = None,
    working: str,
) -> Values:
    """Return the image resampled to `size`."""
    mode, plain = coordinate_transformation_mode, plain_layout(layout)
    require_one_of("coordinate_transformation_mode", mode, _CROP, *_MODES)
    require_one_of("method", method, "nearest_neighbor", "linear", "cubic")
    x = to_plain(x, layout, plain)
    if out_dtype and is_float(out_dtype):
        x = x.astype(working, copy=False)
    else:
        require_one_of("out_dtype", out_dtype, None, x.dtype.name)
    # The TFLite importer leaves the method empty, for TensorFlow's rule.
    rounding = rounding_method or ("round" if mode == "align_corners" else "floor")
    if is_nearest := method == "nearest_neighbor":
        require_one_of("rounding_method", rounding, *_ROUNDINGS)
    else:
        require(has_floats(x) and np.isfinite(x).all(), "integers, infinities or NaN")
    is_open: Values = False
    is_outside: Values = False
    for axis, (length, count) in enumerate(zip(x.shape[2:], size, strict=True), 2):
        crop, slack = roi[axis - 2 :: len(size)], _slack(length, count, mode)
        exact = _coordinates(length, count, mode, crop, "float64")
        if is_nearest:
            places, is_unclear = _nearest(exact, length, rounding, slack)
            x, is_open = x.take(places, axis), is_open | along(is_unclear, (axis,), x.ndim)
        else:
            alpha = cubic_alpha if method == "cubic" else None
            coordinates = _coordinates(length, count, mode, crop, working)
            x = _interpolated(x, axis, coordinates, alpha, method == "cubic" and cubic_exclude != 0)
        if mode == _CROP:
            past = along(np.maximum(-exact, exact - (length - 1)), (axis,), x.ndim)
            is_outside, is_open = is_outside | (past > 0), is_open | (np.abs(past) <= slack)
    if mode == _CROP:
        x = np.where(is_outside, np.array(extrapolation_value).astype(x.dtype), x)
    return from_plain(leave_open(x, is_open), plain, layout)

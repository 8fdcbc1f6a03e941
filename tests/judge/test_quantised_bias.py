"""Errors of one step that go one way are drift, and those of right runtimes are not."""

import numpy as np
import pytest

from relaywatch.frameworks.quantised import QuantisedTolerance
from relaywatch.judge.bias import find_bias
from relaywatch.judge.rule import Ruling
from relaywatch.results import Status

SEEDS = range(20)


def means(seed, count, terms=9):
    return np.random.default_rng(seed).integers(-128, 128, (count, terms)).mean(1).reshape(-1, 8)


def half_away(x):
    return np.trunc(x + np.copysign(0.5, x))


def direction(got, want, dtype=np.int8):
    bias = find_bias(got.astype(dtype), want.astype(dtype))
    return bias and bias.direction


@pytest.mark.parametrize(
    ("wrong", "expected"),
    [
        (np.trunc, "towards zero"),
        (np.floor, "downwards"),
        (np.ceil, "upwards"),
        (lambda x: np.copysign(np.ceil(np.abs(x)), x), "away from zero"),
    ],
)
def test_a_wrong_rounding_is_found_in_integers_and_in_dequantised_floats(wrong, expected):
    for seed in SEEDS:
        x = means(seed, 400)
        assert direction(wrong(x), half_away(x)) == expected
        assert direction(wrong(x) * 0.037, half_away(x) * 0.037, np.float32) == expected


def test_truncation_is_found_around_a_zero_point_and_behind_a_relu():
    x = means(0, 400)
    assert direction(np.trunc(x) + 128, half_away(x) + 128, np.uint8) == "towards about 128"
    assert direction(np.trunc(x).clip(0), half_away(x).clip(0)) == "towards zero"


@pytest.mark.parametrize("count", [8, 64, 4000])
def test_other_ties_and_amplified_noise_are_no_bias(count):
    for seed in SEEDS:
        x, random = means(seed, count, terms=4), np.random.default_rng(seed)
        assert direction(np.rint(x), half_away(x)) is None
        assert direction(np.rint(x + random.normal(0, 1, x.shape)), np.rint(x)) is None


def test_two_roundings_in_a_fixed_point_multiplication_are_no_bias():
    x = np.random.default_rng(0).uniform(-100, 100, 4000)
    assert direction(np.rint(x), half_away(np.floor(2 * x + 0.5) / 2)) is None


def test_copies_of_one_error_and_floats_off_the_grid_are_no_bias():
    want, block = np.array([[3, 9], [20, 41]]), np.ones((16, 16))
    assert direction(np.kron(want + np.eye(2), block), np.kron(want, block)) is None
    x = np.random.default_rng(0).standard_normal(400)
    assert direction(x * 1.001, x, np.float32) is None


def test_the_tolerance_of_a_quantised_model_calls_a_bias_drift():
    x = means(0, 400, terms=4)
    want = half_away(x).astype(np.int8)

    def ruling(got):
        return QuantisedTolerance().overrule(Ruling(Status.DRIFT), want, got.astype(np.int8), want)

    assert ruling(np.rint(x)).status is Status.LOSSY
    assert ruling(np.trunc(x)).status is Status.DRIFT
    assert "towards zero" in ruling(np.trunc(x)).note

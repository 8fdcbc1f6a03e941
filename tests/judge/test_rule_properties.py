"""The comparison rule, on sums that NumPy computes in each precision and in different orders."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relaywatch.data.execution import Variation
from relaywatch.data.tensors import Tensor
from relaywatch.execute.worker.perturb import PERTURBATIONS, perturbed
from relaywatch.judge.location import locate
from relaywatch.judge.rule import Precision, Widened, rule
from relaywatch.judge.tolerance import Tolerance

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
DTYPES = [np.float64, np.float32, np.float16, ml_dtypes.bfloat16]


def total(terms, order=None):
    result = np.zeros(terms.shape[1], terms.dtype)
    for row in terms if order is None else terms[order]:
        result = result + row
    return result


@dataclass
class Sums:
    """Evidence about two programs, each a function of the terms."""

    terms: np.ndarray
    before: object
    after: object
    can_widen_after: bool = True
    mask: np.ndarray | None = None

    def undefined(self):
        return self.mask

    def widened(self):
        wide = self.terms.astype(np.float64)
        return Widened(self.before(wide), self.after(wide), True) if self.can_widen_after else None

    def exact_before(self):
        return self.before(self.terms.astype(np.float64))

    exact_original = exact_before

    def perturbed(self):
        return self.moved(wide=False)

    def barely_perturbed(self):
        return self.moved(wide=True)

    def moved(self, wide):
        variations = (Variation(wide=wide, perturbation=n) for n in PERTURBATIONS)
        return [self.before(perturbed(Tensor.of(self.terms), each).array) for each in variations]

    def ruling(self):
        precision = Precision(self.terms.dtype.name if self.terms.dtype.kind != "i" else None)
        return rule(self.before(self.terms), self.after(self.terms), precision, self)


@st.composite
def terms(draw, dtypes=DTYPES):
    dtype, random = draw(st.sampled_from(dtypes)), np.random.default_rng(draw(st.integers(0, 999)))
    scale = draw(st.sampled_from([0.01, 1, 30] if dtype is np.float16 else [1e-20, 1, 1e20]))
    shape = draw(st.integers(2, 64)), draw(st.integers(16, 64))
    return (random.normal(draw(st.sampled_from([0, 3])), 1, shape) * scale).astype(dtype)


@seeded
@given(terms(), st.booleans(), st.booleans())
def test_another_order_of_summation_is_never_drift(values, cancels, can_widen):
    values = np.concatenate([values, -values]) if cancels else values
    order = np.random.default_rng(0).permutation(len(values))
    ruling = Sums(values, total, lambda t: total(t, order), can_widen).ruling()
    assert ruling.status in ("exact", "rounding")


def test_float64_sums_that_cancel_are_rounding_in_any_order_but_not_without_a_term():
    order = np.random.default_rng(0).permutation(6)
    for seed in range(100):
        values = np.random.default_rng(seed).normal(0, 1, (3, 64))
        values = np.concatenate([values, -values])
        assert Sums(values, total, lambda t: total(t, order)).ruling().status == "rounding"
        assert Sums(values, total, lambda t: total(t[1:])).ruling().status == "drift"


def test_a_misread_zero_is_not_excused_by_how_far_other_float8_values_move():
    values = np.array([[0, 1, 2, 3]], ml_dtypes.float8_e5m2)

    def misread(t):
        return np.where(t[0] == 0, 0.75, t[0].astype("float32"))

    sums = Sums(values, lambda t: t[0].astype("float32"), misread, can_widen_after=False)
    before, after = sums.before(values), sums.after(values)
    assert rule(before, after, Precision("float32"), sums).status == "drift"


@seeded
@given(terms(), st.booleans())
def test_a_dropped_half_of_the_terms_is_always_drift(values, can_widen):
    ruling = Sums(values, total, lambda t: total(t[: len(t) // 2]), can_widen).ruling()
    assert ruling.status == "drift"


@seeded
@given(terms([np.float32, np.float64]), st.booleans())
def test_a_scale_of_one_in_ten_thousand_is_always_drift(values, can_widen):
    assert Sums(values, total, lambda t: total(t) * 1.0001, can_widen).ruling().status == "drift"


@seeded
@given(terms([np.float32]), st.integers(0, 15), st.sampled_from([np.nan, np.inf, 1.01]))
def test_one_wrong_element_is_found_unless_the_original_leaves_it_undefined(values, at, factor):
    def spoiled(t):
        result = total(t)
        result[at] += np.abs(result).max() * (factor - 1)
        return result

    ruling = Sums(values, total, spoiled).ruling()
    assert (ruling.status, np.flatnonzero(ruling.wrong).tolist()) == ("drift", [at])
    assert Sums(values, total, spoiled, mask=ruling.wrong).ruling().status == "exact"


@seeded
@given(terms([np.float32]))
def test_computing_in_a_narrower_type_is_lossy(values):
    def narrowly(t):
        return t[0] if t.dtype == np.float64 else t[0].astype(ml_dtypes.bfloat16).astype(t.dtype)

    assert Sums(values, lambda t: t[0], narrowly).ruling().status == "lossy"


@seeded
@given(terms([np.float32]), st.floats(1e-3, 0.5), st.floats(1e-3, 0.5))
def test_a_tolerance_agrees_with_allclose(values, error, rtol):
    evidence = Sums(values, total, lambda t: total(t) * t.dtype.type(1 + error))
    before, after = (side(values).astype(np.float64) for side in (total, evidence.after))
    ruling = Tolerance(rtol=rtol).overrule(evidence.ruling(), before, after, before)
    assert (ruling.status == "drift") == (not np.allclose(after, before, rtol, 0))


def test_the_sign_of_zero_and_the_bits_of_a_nan_do_not_matter():
    values = np.float32([[0, np.nan, 1]])
    assert (
        Sums(values, lambda t: t[0], lambda t: -t[0] * np.float32([1, 1, -1])).ruling().status
        == "exact"
    )


@pytest.mark.parametrize(
    ("shape", "index", "words"),
    [
        ((2, 3, 5, 5), np.s_[1], "only batch index 1"),
        ((2, 3, 5, 5), np.s_[..., -1], "only the last column"),
        ((2, 3, 5, 5), np.s_[1, :, 0], "only batch index 1, the first row"),
        ((2, 8, 5, 5), np.s_[:, 1::2], "only axis 1 indices 1 to 7 in steps of 2"),
        ((20,), np.s_[16:], "only elements 16 to 19"),
        ((4, 4), np.s_[2, 3], "only at [2, 3]"),
        ((4, 4), np.s_[:], None),
        ((4, 4), ([0, 2], [1, 3]), None),
    ],
)
def test_where_the_wrong_elements_lie_is_put_in_words(shape, index, words):
    wrong = np.zeros(shape, bool)
    wrong[index] = True
    assert locate(wrong) == words

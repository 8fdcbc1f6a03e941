"""Shapes as people type them, and arrays as people save them."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from relaywatch import UsageError
from relaywatch.frameworks.quantised import QuantisedTolerance
from relaywatch.models.arrays import attention_masks, fit_arrays, read_arrays
from relaywatch.models.model import Input
from relaywatch.models.shapes import choose
from relaywatch.options.shapes import parse_shapes

IMAGE = Input("image", "float32", (None, None, None, 3))
FIXED = Input("image", "float32", (1, 8, 10, 3))
TEXT = [Input(name, "int64", ("batch", "length")) for name in ("ids", "attention_mask")]


def resolved(inputs, *texts, batch=None, supplied=None):
    return choose(inputs, parse_shapes(texts), supplied or {}, batch).shapes()


@pytest.mark.parametrize(
    "text",
    [
        "2x24x32x3",
        "2,24,32,3",
        "[2, 24, 32, 3]",
        "(2, 24, 32, 3,)",
        " 2 24 32 3 ",
        "2 X 24 X 32 X 3",
        "2×24×32×3",
        "(None, 24, 32, 3)",
        "-1,24,32,3",
        "24x32x3",
        "2x3x24x32",
        "image=2x24x32x3",
        "image:[2,24,32,3]",
        "serving_default_image:0=2x24x32x3",
    ],
)
def test_every_spelling_of_a_shape_means_the_same(text):
    assert resolved([IMAGE], text) == {"image": (2, 24, 32, 3)}


@pytest.mark.parametrize("text", ["", "2x0x3", "2x-4", "2.5x3", "2xx3", "two", "image="])
def test_what_is_not_a_shape_is_refused_with_an_example(text):
    with pytest.raises(UsageError, match=r"Bad --shape.*2x224x224x3"):
        parse_shapes([text])


def test_a_free_batch_is_two_unless_it_is_given():
    assert resolved([IMAGE]) == {"image": (2, 224, 224, 3)}
    assert resolved([IMAGE], batch=5) == {"image": (5, 224, 224, 3)}
    assert resolved([FIXED]) == {"image": (1, 8, 10, 3)}


@pytest.mark.parametrize("text", ["3x7", "ids=3x7", "ids:[3,7] attention_mask:[3,7]"])
def test_inputs_that_share_a_dimension_get_the_same_size(text):
    assert resolved(TEXT, text) == {"ids": (3, 7), "attention_mask": (3, 7)}


def test_generated_inputs_follow_the_batch_of_a_supplied_one():
    inputs = [Input("a", "float32", (None, 4)), Input("b", "float32", (None, 6))]
    assert resolved(inputs, supplied={"a": (5, 4)}) == {"a": (5, 4), "b": (5, 6)}


@pytest.mark.parametrize(
    ("inputs", "texts", "batch", "message"),
    [
        ([FIXED], [], 2, "the batch size is fixed"),
        ([FIXED], ["1x9x10x3"], None, r"1x9x10x3 does not fit image: float32\[1, 8, 10, 3\]"),
        ([IMAGE], ["imag=2x8x8x3"], None, "Did you mean 'image'"),
        ([IMAGE], ["4x8x8x3"], 2, "--batch makes axis 0 .* 2, but --shape makes it 4"),
        ([IMAGE], ["2x8x8x3", "2x8x8x3"], None, "more --shape options than inputs"),
        ([Input("x", "float32", None)], [], None, "does not say what shape x has"),
        ([Input("x", "float32", (None,) * 4)], [], None, "Give them with --shape"),
    ],
)
def test_shapes_that_cannot_be_met_are_refused(inputs, texts, batch, message):
    with pytest.raises(UsageError, match=message):
        resolved(inputs, *texts, batch=batch)


def test_arrays_are_turned_to_the_models_layout_and_type():
    pixels = np.arange(240, dtype=np.uint8).reshape(3, 8, 10)
    np.save("chw.npy", pixels)
    fitted = fit_arrays(read_arrays(["chw.npy"], "--inputs"), [FIXED])["image"]
    assert fitted.dtype == np.float32
    np.testing.assert_array_equal(fitted, pixels.transpose(1, 2, 0)[None])


def test_arrays_go_by_name_and_otherwise_by_position():
    ids, mask = np.full((2, 4), 7), np.ones((2, 4), np.int32)
    np.savez("named.npz", attention_mask=mask, ids=ids)
    np.savez("bare.npz", ids, mask)
    np.save("ids.npy", ids)
    np.save("mask.npy", mask)
    for texts in (["named.npz"], ["bare.npz"], ["attention_mask=mask.npy", "ids.npy"]):
        fitted = fit_arrays(read_arrays(texts, "--inputs"), TEXT)
        assert (fitted["ids"].sum(), fitted["attention_mask"].sum()) == (56, 8)


def test_fractions_are_not_cut_off_to_fit_an_integer_input():
    with pytest.raises(UsageError, match="cannot hold"):
        fit_arrays([("ids", np.full((2, 4), 0.5))], TEXT)


class _Touch:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_a_pickle_among_the_inputs_is_never_loaded():
    np.save("objects.npy", np.array([_Touch()], object))
    np.savez("objects.npz", x=np.array([_Touch()], object))
    Path("plain.npy").write_bytes(pickle.dumps(_Touch()))
    for name in ("objects.npy", "objects.npz", "plain.npy"):
        with pytest.raises(UsageError, match=f"{name}.*numpy.save"):
            read_arrays([name], "--inputs")
    assert not Path("unpickled").exists()


def test_a_truncated_array_is_refused():
    np.save("x.npy", np.ones(1000))
    Path("x.npy").write_bytes(Path("x.npy").read_bytes()[:500])
    with pytest.raises(UsageError, match=r"cannot read x\.npy"):
        read_arrays(["x.npy"], "--inputs")


def test_a_generated_attention_mask_has_ones_and_some_padding():
    masks = attention_masks(TEXT, resolved(TEXT, "2x4"))
    assert {name: mask.tolist() for name, mask in masks.items()} == {
        "attention_mask": [[1, 1, 1, 1], [1, 1, 1, 0]]
    }


def test_a_quantised_model_may_be_a_few_steps_off_and_no_more():
    want = np.array([-20, 0, 20], np.int8)
    assert QuantisedTolerance().exceeded(want + np.int8([3, -1, 4]), want).tolist() == [0, 0, 1]

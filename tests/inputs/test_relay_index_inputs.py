"""Generated indices and regions are in range, however they reach their operator."""

import numpy as np
import pytest
import tvm
from tvm import relay

from relaywatch.inputs.constraints import parameter_constraints
from relaywatch.inputs.generate import Generator, Style
from relaywatch.ir.relay.dataflow import dataflow_of
from relaywatch.ir.weights import WeightTable

ROWS = 50
IMAGE = relay.var("image", shape=(3, 2, 9, 21))


def generated(body):
    """Return the generated arrays by the names of the parameters."""
    module = relay.transform.InferType()(tvm.IRModule.from_expr(body))
    graph = dataflow_of("main", {"main": module["main"]}, {}, WeightTable({}), {})
    generator = Generator([0], {}, Style(), 0)
    pairs = zip(graph.nodes, parameter_constraints(graph), strict=False)
    return {node.name[1:]: generator.value(node.type, limit).array for node, limit in pairs}


def joined(batch, boxes):
    return relay.concatenate([relay.reshape(batch, (-1, 1)).astype("float32"), boxes], 1)


def regions(*shape):
    return relay.var("regions", shape=shape)


def sliced(x):
    return joined(*(relay.strided_slice(x, [a], [b], axes=[1]) for a, b in ((4, 5), (0, 4))))


def stacked(x):
    return relay.stack([relay.take(x, relay.const(i), axis=1) for i in (4, 0, 1, 2, 3)], 1)


def assert_valid(rows):
    batch, x1, y1, x2, y2 = rows.T
    assert set(batch) == {0, 1, 2}
    assert ((x1 >= 0) & (x1 < x2) & (x2 <= 40)).all() and x2.max() > 30
    assert ((y1 >= 0) & (y1 < y2) & (y2 <= 16)).all()


@pytest.mark.parametrize(
    ("rois", "as_rows"),
    [
        (regions(ROWS, 5), lambda x: x),
        (relay.reshape(regions(ROWS * 5), (-1, 5)), lambda x: x.reshape(-1, 5)),
        (relay.transpose(regions(5, ROWS)), np.transpose),
        (sliced(regions(ROWS, 5)), lambda x: np.roll(x, 1, 1)),
        (stacked(regions(ROWS, 5)), lambda x: np.roll(x, 1, 1)),
        (
            joined(*reversed(list(relay.split(regions(ROWS, 5), [4], 1)))),
            lambda x: np.roll(x, 1, 1),
        ),
    ],
    ids=["direct", "reshaped", "transposed", "sliced", "stacked", "split"],
)
def test_each_column_of_a_tensor_of_regions_gets_its_own_range(rois, as_rows):
    assert_valid(as_rows(generated(relay.vision.roi_pool(IMAGE, rois, (2, 2), 0.5))["regions"]))


def test_batch_indices_and_boxes_that_are_joined_get_their_own_ranges():
    rois = joined(relay.var("batch", shape=(ROWS,), dtype="int64"), regions(ROWS, 4))
    values = generated(relay.vision.roi_align(IMAGE, rois, (2, 2), 0.5))
    assert_valid(np.column_stack([values["batch"], values["regions"]]))


def test_the_indices_of_crops_and_the_lengths_of_sequences_are_in_range():
    indices = relay.var("indices", shape=(ROWS,), dtype="int32")
    values = generated(
        relay.image.crop_and_resize(IMAGE, regions(ROWS, 4), indices, (2, 2), "NCHW")
    )
    assert set(values["indices"]) == {0, 1, 2}
    assert values["regions"].min() >= 0 and values["regions"].max() <= 1
    values = generated(relay.reverse_sequence(relay.var("x", shape=(ROWS, 4)), indices))
    assert set(values["indices"]) == {0, 1, 2, 3, 4}

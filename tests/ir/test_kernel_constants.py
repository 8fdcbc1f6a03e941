"""The constants that a search aims at are read from a kernel's JSON, whatever its layout."""

import tvm
from tvm import te

from relaywatch.ir.tir.analysis.contents import KernelContents
from relaywatch.ir.tir.nodes import tir


def constants_of(element):
    data = te.placeholder((700,), name="data")
    result = te.compute((300,), lambda i: element(data, i))
    return KernelContents(tvm.ir.save_json(te.create_prim_func([data, result]))).constants


def test_bounds_divisors_and_extents_are_found():
    found = constants_of(lambda data, i: tir.min(data[i % 48], 6.5) * 3)
    assert (found.values, found.factors, found.extents) == ({6.5}, {48}, {300})
    assert not found.tests_for_nan


def test_a_cast_gives_the_limits_of_its_type():
    found = constants_of(lambda data, i: data[i.astype("uint8").astype("int32")].astype("int8"))
    assert (found.values, found.factors) == ({-128, 127}, {256})


def test_a_test_for_nan_is_noticed():
    assert constants_of(lambda data, i: tir.Select(tir.isnan(data[i]), 0.0, 1.0)).tests_for_nan

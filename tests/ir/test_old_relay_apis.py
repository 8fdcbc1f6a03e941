"""What TVM 0.8 to 0.13 lack is removed from a later Relay build, and the shims must do without."""

import numpy as np
import pytest
import tvm
from support.relay_networks import convolution, module_of
from tvm import relay, te

from relaywatch.ir import importers
from relaywatch.ir.compat import devices
from relaywatch.ir.compat.arrays import aligned_copy, to_tvm
from relaywatch.ir.compat.nodes import without_attributes
from relaywatch.ir.dialects import default_dialect
from relaywatch.ir.editing.listing import listing
from relaywatch.ir.editing.rebuild import constants_of, restore
from relaywatch.ir.modules import ModuleView
from relaywatch.ir.tir.builds import BuildOptions
from relaywatch.ir.tir.kernel import LoadedKernel
from relaywatch.ir.tir.source import save_kernel
from relaywatch.ir.tuners.building import logged_target
from relaywatch.record.snapshotter import Snapshotter


@pytest.fixture
def without_with_fields(monkeypatch):
    for module in (relay.expr, relay.function):
        for name in [name for name in vars(module) if name.endswith("WithFields")]:
            monkeypatch.delattr(module, name)


@pytest.fixture
def with_the_old_parser(monkeypatch):
    """Before 0.12 the functions were in `tvm.parser`, where later versions still forward them."""
    monkeypatch.setattr(tvm.parser, "parse", relay.parse)
    monkeypatch.delattr(relay, "parse")
    monkeypatch.delattr(relay, "fromtext")


def increment():
    data = te.placeholder((4,), "float32")
    return te.create_prim_func([data, te.compute((4,), lambda i: data[i] + 1)])


def typed(module):
    return relay.transform.InferType()(module)


def test_a_kernel_builds_and_runs_without_without_attr(monkeypatch):
    monkeypatch.delattr(tvm.ir.BaseFunc, "without_attr")
    data, result = aligned_copy(np.arange(4, dtype="f4")), aligned_copy(np.zeros(4, "f4"))
    loaded = LoadedKernel(save_kernel(increment(), {})[0].source)
    loaded.minimal_build(BuildOptions()).compiled.function(to_tvm(data), to_tvm(result))
    assert result.tolist() == [1, 2, 3, 4]


def test_attributes_are_removed_alike_without_without_attr(monkeypatch):
    function = increment().with_attr("op_pattern", 0)
    expected = function.without_attr("op_pattern")
    monkeypatch.delattr(tvm.ir.BaseFunc, "without_attr")
    tvm.ir.assert_structural_equal(without_attributes(function, ["op_pattern", "absent"]), expected)


def test_arrays_are_aligned_as_this_builds_kernels_assume():
    required = int(tvm.tir.decl_buffer((1,)).data_alignment)
    arrays = [aligned_copy(np.zeros(size, "u1")) for size in range(1, 40)]
    assert {array.ctypes.data % required for array in arrays} == {0}


def test_relay_text_is_read_by_the_old_parser(with_the_old_parser):
    module = typed(module_of(relay.nn.relu(relay.var("x", shape=(2,)))))
    tvm.ir.assert_structural_equal(importers.from_relay_text(module.astext()), module)


def test_a_listing_runs_with_the_old_parser_and_constructors(
    with_the_old_parser, without_with_fields
):
    module = typed(convolution())
    source = listing(module)
    assert [constant.shape for constant in source.constants] == [(8, 8, 3, 3)]
    scope = {"tvm": tvm, "c0": source.constants[0].array}
    exec("\n".join([*source.imports, source.source]), scope)
    tvm.ir.assert_structural_equal(typed(scope["Module"]), module)


def test_every_kind_of_node_is_saved_and_restored_without_with_fields(without_with_fields):
    x, bound = relay.var("x", shape=(300,)), relay.var("bound")
    weight = relay.const(np.arange(300, dtype="f4"))
    picked = relay.TupleGetItem(relay.Tuple([bound, weight]), 1)
    module = typed(module_of(relay.Let(bound, x + weight, relay.If(relay.const(True), picked, x))))
    restored = restore(Snapshotter().snapshot(ModuleView.of(module)))
    tvm.ir.assert_structural_equal(restored, module)
    assert {constant.shape for constant in constants_of(restored)} == {(300,), ()}


def test_a_reshape_is_resized_without_infer_type_local(monkeypatch):
    monkeypatch.delattr(relay.transform, "InferTypeLocal")
    module = typed(module_of(relay.reshape(relay.var("x", shape=(4, 6)), (24,))))
    function = default_dialect().editor.resized(module, "main", [(2, 6)], {4: 2})
    assert list(function.body.attrs.newshape) == [12]


@pytest.mark.parametrize("shape", [(6,), (2, 3), (1, 2, 3, 1)])
def test_device_memory_is_viewed_without_create_view(monkeypatch, shape):
    monkeypatch.delattr(tvm.nd.NDArray, "_create_view")
    values = np.arange(6, dtype="f4").reshape(shape)
    memory = devices.upload(values.ravel().view("u1"), tvm.cpu())
    view = devices.view_of(memory, shape, "float32")
    np.testing.assert_array_equal(view.numpy(), values, strict=True)
    view.copyfrom(values + 1)
    assert memory.numpy().view("f4").tolist() == [1, 2, 3, 4, 5, 6]


def test_a_logged_target_is_read_without_options_from_name(monkeypatch):
    monkeypatch.delattr(tvm.target.TargetKind, "options_from_name")
    target = logged_target("llvm -mtriple=x86_64-linux-gnu -mcpu=skylake -unheard-of=1")
    assert target.mcpu == "skylake"
    assert "unheard-of" not in str(target)


def test_printed_tir_needs_no_namespace_that_old_versions_lack(monkeypatch):
    assert {"I", "T"} <= set(importers.script_names())
    monkeypatch.delattr(tvm.script, "ir")
    assert set(importers.script_names()) == {"tvm", "TypeVar", "T"}

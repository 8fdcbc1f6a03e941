"""A build with vectorized reductions gives the very bits that the loops as written give."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tvm import te, topi

from relaywatch.data.execution import PLAIN, POISON_BYTES, KernelCall
from relaywatch.data.tensors import Tensor
from relaywatch.execute.jobs import RunKernel
from relaywatch.execute.pool import Pool
from relaywatch.ir.compat.arrays import aligned_copy, to_tvm
from relaywatch.ir.tir.builds import BuildOptions
from relaywatch.ir.tir.kernel import load
from relaywatch.ir.tir.nodes import buffer_type, parameter_buffers, tir
from relaywatch.ir.tir.source import save_kernel


def compare_builds(function, spoil=lambda array: None):
    """Asserts that both builds agree, and returns whether any loop was vectorized."""
    random, arrays = np.random.default_rng(0), []
    for kind in map(buffer_type, parameter_buffers(function)):
        shape = [int(size) for size in kind.shape]
        arrays.append((random.standard_normal(shape) * 40).astype(str(kind.dtype)))
    spoil(arrays[0])
    results, loaded = [], load(save_kernel(function, {})[0])
    for vectorizes in (False, True):
        compiled = loaded.minimal_build(BuildOptions(0, False, vectorizes)).compiled
        copies = list(map(aligned_copy, arrays))
        compiled.function(*map(to_tvm, copies))
        results.append([copy.tobytes() for copy in copies])
    assert results[0] == results[1]
    return compiled.saved_seconds > 0


def kernel(operator, *shapes, dtype="float32"):
    inputs = [te.placeholder(shape, dtype) for shape in shapes]
    return te.create_prim_func([*inputs, operator(*inputs)])


def product(a, b, dtype=None):
    k = te.reduce_axis((0, a.shape[1]))
    dtype = dtype or a.dtype
    return te.compute(
        (a.shape[0], b.shape[1]),
        lambda i, j: te.sum(a[i, k].astype(dtype) * b[k, j].astype(dtype), k),
    )


def maximum(a):
    k = te.reduce_axis((0, a.shape[0]))
    return te.compute((a.shape[1],), lambda j: te.max(a[k, j], k))


KERNELS = {
    "NCHW with a stride": lambda: kernel(
        lambda x, w: topi.nn.relu(topi.nn.conv2d_nchw(x, w, 2, 1, 1)), (2, 3, 13, 13), (4, 3, 3, 3)
    ),
    "NHWC": lambda: kernel(
        lambda x, w: topi.nn.conv2d_nhwc(x, w, 1, 1, 1), (1, 5, 5, 3), (3, 3, 3, 32)
    ),
    "one lane left over": lambda: kernel(product, (3, 9), (9, 33)),
    "float64": lambda: kernel(product, (3, 9), (9, 21), dtype="float64"),
    "int8 that wraps": lambda: kernel(product, (3, 9), (9, 21), dtype="int8"),
    "int8 into int32": lambda: kernel(
        lambda a, b: product(a, b, "int32"), (3, 9), (9, 21), dtype="int8"
    ),
}


@pytest.mark.parametrize("name", KERNELS)
def test_reductions_are_vectorized_with_the_same_bits(name):
    assert compare_builds(KERNELS[name]())


def test_a_maximum_treats_nan_as_before():
    def with_nan(array):
        array.reshape(-1)[::7] = np.nan

    assert compare_builds(kernel(maximum, (5, 19)), with_nan)


def test_a_type_that_the_cpu_lacks_is_left_alone():
    assert not compare_builds(kernel(product, (3, 9), (9, 21), dtype="float16"))


def nest(width, statements, size=256):
    """`for j in range(width): for k in range(3):` round stores that are given as index factors."""
    buffers = [tir.decl_buffer((size,), "float32", name) for name in "abc"]
    j, k = tir.Var("j", "int32"), tir.Var("k", "int32")

    def element(number, by_j, by_k, offset):
        return buffers[number], [j * by_j + k * by_k + offset]

    def store(target, first, second):
        value = tir.BufferLoad(*element(*first)) * 0.5 + tir.BufferLoad(*element(*second))
        buffer, index = element(*target)
        return tir.BufferStore(buffer, value, index)

    stores = [store(*each) for each in statements]
    body = tir.SeqStmt(stores) if len(stores) > 1 else stores[0]
    return tir.PrimFunc(buffers, tir.For(j, 0, width, 0, tir.For(k, 0, 3, 0, body)))


OWN, INPUT = (0, 1, 0, 1), (1, 2, 1, 0)


@pytest.mark.parametrize(
    ("statements", "is_vectorized"),
    [
        ([(OWN, OWN, INPUT)], True),
        ([(OWN, OWN, INPUT), ((2, 1, 0, 0), OWN, (2, 1, 0, 0))], True),
        ([(OWN, (0, 1, 0, 0), INPUT)], False),
        ([(OWN, OWN, (0, 0, 0, 5))], False),
        ([((0, 1, 1, 0), (0, 1, 1, 0), INPUT)], False),
        ([((0, 0, 0, 0), (0, 0, 0, 0), INPUT)], False),
        ([(OWN, OWN, INPUT), ((1, 1, 0, 0), OWN, OWN)], False),
    ],
    ids=["sum", "two sums", "its neighbour", "a fixed element", "windows", "one sum", "its input"],
)
def test_only_iterations_that_keep_to_their_own_element_are_vectorized(statements, is_vectorized):
    assert compare_builds(nest(20, statements)) == is_vectorized


SMALL = st.integers(0, 2)
ELEMENTS = st.sampled_from([OWN, INPUT, (2, 1, 0, 0)]) | st.tuples(SMALL, SMALL, SMALL, SMALL)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    st.integers(2, 40), st.lists(st.tuples(ELEMENTS, ELEMENTS, ELEMENTS), min_size=1, max_size=2)
)
def test_any_nest_keeps_its_results(width, statements):
    compare_builds(nest(width, statements))


def test_arguments_that_overlap_are_computed_in_the_kernels_own_order():
    size, expected = 4096, np.random.default_rng(0).random(4096, "float32")
    memory = Tensor.of(expected)
    function = nest(20, [(OWN, OWN, (1, 1, 0, 0))], size)
    call = KernelCall((memory, memory, memory), ((0, 0), (0, 0), (2, 0)), POISON_BYTES[0])
    for j, _ in np.ndindex(20, 3):
        expected[j + 1] = expected[j + 1] * np.float32(0.5) + expected[j]
    pool = Pool(1)
    try:
        run = pool.ask(RunKernel("nest", save_kernel(function, {})[0], (call,), PLAIN))
    finally:
        pool.close()
    assert call.is_heavy
    np.testing.assert_allclose(run.calls[0].arguments[0].array, expected, rtol=1e-6)

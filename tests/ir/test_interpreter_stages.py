"""Every snapshot of a real compile gives NumPy's answer."""

import numpy as np
import pytest
import tvm
from interpreter_kit import E4M3, OLD, Schedule, numpy_type, run, script, snapshots, tir
from tvm import te, topi

te_schedules = pytest.mark.skipif(not OLD, reason="this TVM has no TE schedules")


def normal(*shape, dtype="float32"):
    return np.random.default_rng(shape).normal(size=shape).astype(numpy_type(dtype))


def check_every_stage(source, inputs, expected, tolerance=1e-5):
    stages = snapshots(*source)[1]
    assert any("LowerIntrin" in label or "MakePackedAPI" in label for label, _ in stages)
    for label, functions in stages:
        (function,) = functions.values()
        result = run(function, *inputs, np.full_like(expected, 77))[-1]
        np.testing.assert_allclose(
            result.astype("float64"), expected.astype("float64"), tolerance, tolerance, True, label
        )


def matmul(rows, inner, columns, dtype="float32"):
    a, b = te.placeholder((rows, inner), dtype, "a"), te.placeholder((inner, columns), dtype, "b")
    k = te.reduce_axis((0, inner), "k")
    product = te.compute((rows, columns), lambda i, j: te.sum(a[i, k] * b[k, j], k), name="product")
    return [a, b, product]


def test_a_tiled_vectorized_parallel_matmul_is_right_at_every_stage():
    schedule = Schedule(te.create_prim_func(matmul(7, 5, 8)))
    cache = schedule.cache_write("product", 0, "local")
    i, j, k = schedule.get_loops("product")
    (i_outer, i_inner), (j_outer, j_inner) = (schedule.split(loop, [None, 4]) for loop in (i, j))
    schedule.reorder(i_outer, j_outer, k, i_inner, j_inner)
    schedule.reverse_compute_at(cache, j_outer)
    schedule.parallel(i_outer)
    schedule.unroll(i_inner)
    schedule.vectorize(j_inner)
    a, b = normal(7, 5), normal(5, 8)
    check_every_stage([schedule.mod], [a, b], a @ b)


def test_a_softmax_of_symbolic_shape_with_a_scalar_parameter_is_right_at_every_stage():
    scale, x = te.var("scale", "float32"), te.placeholder((te.var("n"), te.var("m")), name="x")
    out = topi.nn.softmax(te.compute(x.shape, lambda i, j: x[i, j] * scale, name="scaled"))
    data = normal(3, 5)
    expected = np.exp(data / 2) / np.exp(data / 2).sum(1, keepdims=True)
    check_every_stage([te.create_prim_func([x, scale, out])], [data, 0.5], expected)


def test_scratch_of_several_types_and_a_boolean_result_are_right_at_every_stage():
    x = te.placeholder((4, 300), name="x")
    out = topi.greater(topi.cast(topi.cast(x * 3.0, "int32") + 1, "float32"), 1.0)
    data = normal(4, 300)
    check_every_stage([te.create_prim_func([x, out])], [data], (data * 3).astype("int32") > 0)


def test_a_bfloat16_matmul_is_right_at_every_stage():
    a, b = normal(3, 4, dtype="bfloat16"), normal(4, 2, dtype="bfloat16")
    expected = (a.astype("float32") @ b.astype("float32")).astype(a.dtype)
    check_every_stage([te.create_prim_func(matmul(3, 4, 2, "bfloat16"))], [a, b], expected, 3e-2)


def test_float8_is_widened_correctly_at_every_stage():
    x = te.placeholder((3,), E4M3, "x")
    data = np.array([1.5, -0.25, 48], numpy_type(E4M3))
    function = te.create_prim_func([x, topi.cast(x, "float32")])
    check_every_stage([function], [data], data.astype("float32"))


def test_a_matched_region_is_right_at_every_stage():
    function = script("""
        def main(a: T.Buffer((4, 6), "float32"), out: T.Buffer((4, 3), "float32")):
            for i in range(2):
                with T.sblock("tile"):
                    v = T.axis.spatial(2, i)
                    tile = T.match_buffer(a[v * 2 : v * 2 + 2, 2:5], (2, 3), offset_factor=1)
                    for r, c in T.grid(2, 3):
                        out[v * 2 + r, c] = tile[r, c]
    """)
    a = normal(4, 6)
    check_every_stage([function], [a], a[:, 2:5].copy())


def test_a_while_loop_is_right_at_every_stage():
    function = script("""
        def main(a: T.Buffer(3, "int32"), out: T.Buffer(3, "int32")):
            for i in range(3):
                out[i] = 1
                while out[i] < a[i]:
                    out[i] = out[i] * 2
    """)
    check_every_stage([function], [np.array([1, 5, 64], "int32")], np.array([1, 8, 64], "int32"))


@pytest.mark.skipif(OLD, reason="TVM 0.16 has no break, continue or loop step")
def test_break_continue_and_steps_are_right_at_every_stage():
    function = script("""
        def main(out: T.Buffer(1, "int32")):
            out[0] = 0
            for i in range(1, 20, 2):
                if i == 3:
                    continue
                if i > 8:
                    break
                out[0] = out[0] + i
    """)
    check_every_stage([function], [], np.array([1 + 5 + 7], "int32"))


@te_schedules
def test_a_region_realized_away_from_the_origin_is_right_at_every_stage():
    x = te.placeholder((5, 8), name="x")
    doubled = te.compute((5, 8), lambda i, j: x[i, j] * 2, name="doubled")
    out = te.compute((4, 4), lambda i, j: doubled[i, j + 3] + doubled[i + 1, j + 3], name="out")
    schedule = te.create_schedule(out.op)
    schedule[doubled].compute_at(schedule[out], out.op.axis[0])
    schedule[doubled].vectorize(doubled.op.axis[1])
    schedule[out].vectorize(out.op.axis[1])
    data = normal(5, 8)
    check_every_stage([schedule, [x, out]], [data], 2 * (data[:4, 3:7] + data[1:, 3:7]))


@te_schedules
def test_an_extern_stage_is_right_at_every_stage():
    x = te.placeholder((3, 4), name="x")
    out = topi.cumsum(x + 1.0, axis=1)
    data = normal(3, 4)
    check_every_stage([te.create_schedule(out.op), [x, out]], [data], (data + 1).cumsum(1))


@te_schedules
def test_an_embedded_constant_is_right_at_every_stage():
    table, out = tir.decl_buffer((3,), "int32"), tir.decl_buffer((1,), "int32")
    data = tvm.nd.array(np.array([4, 5, 6], "int32"))
    body = tir.AllocateConst(table.data, "int32", [3], data, tir.BufferStore(out, table[2], [0]))
    function = tir.PrimFunc([out], body).with_attr("global_symbol", "main")
    check_every_stage([function], [], np.array([6], "int32"))

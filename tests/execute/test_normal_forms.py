"""Snapshots share results only if they do the same."""

import numpy as np
import pytest
import tvm
from hypothesis import given, settings
from hypothesis import strategies as st
from tvm import te, topi

from relaywatch.ir.compat.arrays import aligned_copy, to_tvm
from relaywatch.ir.tir.analysis.index_form import Index
from relaywatch.ir.tir.analysis.normal_form import normal_form
from relaywatch.ir.tir.kernel import load
from relaywatch.ir.tir.lowering.cpu import SYMBOL, flatten, pack
from relaywatch.ir.tir.lowering.targets import compile_function, host_target
from relaywatch.ir.tir.nodes import dtype_of, find_pass, kind_of, rewrite, tir
from relaywatch.ir.tir.source import save_kernel

EXTENTS = (5, 7, 3)
EXPRESSIONS = st.recursive(
    st.integers(0, 2).map(lambda axis: ("variable", axis, 0)),
    lambda inner: (
        st.tuples(st.sampled_from(["+", "-"]), inner, inner)
        | st.tuples(st.sampled_from(["*", "offset"]), inner, st.integers(-9, 9))
        | st.tuples(st.sampled_from(["//", "%"]), inner, st.integers(1, 8))
    ),
    max_leaves=8,
)


def evaluate(tree, variables, constant):
    operator, left, right = tree
    if operator == "variable":
        return variables[left]
    a = evaluate(left, variables, constant)
    if operator in "+-":
        b = evaluate(right, variables, constant)
        return a + b if operator == "+" else a - b
    if operator == "offset":
        return a + constant(right)
    return a * right if operator == "*" else a // right if operator == "//" else a % right


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(EXPRESSIONS)
def test_an_index_has_the_values_of_its_expression_and_bounds_them(tree):
    grids = np.indices(EXTENTS)
    variables = [Index.variable(f"i{axis}", 0, n - 1) for axis, n in enumerate(EXTENTS)]
    index, expected = evaluate(tree, variables, Index), evaluate(tree, grids, int)
    names = {f"i{axis}": grid for axis, grid in enumerate(grids)}
    spelled = "+".join([*(f"{f}*({atom.name})" for atom, f in index.terms), str(index.constant)])
    assert (eval(spelled, names) == expected).all()
    assert index.low <= expected.min() and expected.max() <= index.high


def convolution():
    data, weight = te.placeholder((2, 3, 6, 6)), te.placeholder((4, 3, 3, 3))
    result = topi.nn.relu(topi.nn.conv2d_nchw(data, weight, 1, 1, 1))
    return te.create_prim_func([data, weight, result])


def flat(function):
    loaded = load(save_kernel(function, {})[0])
    return flatten(loaded.function, {}, loaded.contents, host_target(0))[SYMBOL]


def results_of(function):
    """From its own machine code, in memory with room around it."""
    loaded = load(save_kernel(function, {})[0])
    module = pack(flatten(loaded.function, {}, loaded.contents, host_target(0)), loaded.contents)
    random = np.random.default_rng(0)
    arrays = [random.random(s, "float32") for s in ((2, 3, 6, 6), (4, 3, 3, 3), (2, 4, 6, 6))]
    arrays = [aligned_copy(array - 0.5) for array in arrays]
    compile_function(module, host_target(0), SYMBOL)(*map(to_tvm, arrays))
    return arrays[-1]


def test_passes_that_only_rewrite_indices_keep_the_normal_form():
    module = tvm.IRModule({"main": flat(convolution())})
    form = normal_form(module["main"])
    simplify = find_pass("Simplify") or find_pass("StmtSimplify")
    shared = find_pass("CommonSubexprElim") or find_pass("CommonSubexprElimTIR")
    for transform in (simplify(), find_pass("NarrowDataType")(32), shared()):
        module = transform(module)
        assert normal_form(module["main"]) == form
    assert form.outputs == {2}
    assert (results_of(module["main"]) == results_of(convolution())).all()


def one_more(node):
    return type(node)(node.a, node.b + tir.const(1, dtype_of(node.b)))


def shorter(loop):
    return tir.For(loop.loop_var, loop.min, loop.extent - 1, loop.kind, loop.body)


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        *((kind, one_more) for kind in ("Add", "Mul", "LT", "LE", "EQ", "Max")),
        ("Add", lambda node: node.a),
        ("And", lambda node: tir.Or(node.a, node.b)),
        ("Max", lambda node: tir.Max(node.b, node.a)),
        ("For", shorter),
        ("IfThenElse", lambda node: node.then_case),
    ],
)
def test_each_single_edit_gives_another_normal_form(kind, change):
    function = flat(convolution())
    form, seen = normal_form(function), []

    def edit(node, chosen):
        seen.append(node)
        return change(node) if len(seen) - 1 == chosen else node

    rewrite(function.body, [kind], lambda node: edit(node, None))
    assert seen
    for chosen in range(len(seen)):
        seen.clear()
        edited = function.with_body(rewrite(function.body, [kind], lambda n, c=chosen: edit(n, c)))
        if normal_form(edited) == form:  # the edit may be to a condition that always holds
            assert kind_of(seen[chosen]) in ("And", "LT", "LE", "EQ")
            assert (results_of(edited) == results_of(function)).all()


def test_an_index_that_its_type_cannot_hold_has_no_normal_form():
    data = te.placeholder((4,))

    def gather(dtype):
        def index(i):
            return tir.Cast(dtype, i) * tir.const(1 << 30, dtype) // tir.const(1 << 30, dtype)

        body = te.create_prim_func([data, te.compute((4,), lambda i: data[i])])
        function = flat(body)

        def far(store):
            return tir.BufferStore(store.buffer, store.value, [index(store.indices[0])])

        return normal_form(function.with_body(rewrite(function.body, ["BufferStore"], far)))

    assert gather("int64") is not None
    assert gather("int32") is None


def test_an_argument_that_is_updated_from_its_old_content_is_no_plain_output():
    data = te.placeholder((4,))
    function = flat(te.create_prim_func([data, te.compute((4,), lambda i: data[i])]))

    def outputs(combine):
        def update(store):
            old = store.buffer[store.indices[0]]
            return tir.BufferStore(store.buffer, combine(old, store.value), store.indices)

        return normal_form(
            function.with_body(rewrite(function.body, ["BufferStore"], update))
        ).outputs

    assert outputs(tir.Add) == {1}  # a NaN that it held would stay
    assert outputs(tir.Max) == set()

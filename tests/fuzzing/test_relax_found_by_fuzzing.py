"""Faults of RelayWatch's own that fuzzing showed, each on the TVM bug that showed it."""

import subprocess
import sys
from contextlib import closing
from functools import partial

import numpy as np
import pytest
import tvm
from support.relax_rewrite_rules import simplify
from support.watching import TESTS, blame, watched
from tvm import relax, te

from relaywatch import FindingKind, compare
from relaywatch.fuzzing.generate.program import generate
from relaywatch.fuzzing.generate.seeds import ProgramSeed
from relaywatch.fuzzing.request import Subject
from relaywatch.fuzzing.results.folder import Learnt
from relaywatch.fuzzing.run.checker import Checker
from relaywatch.fuzzing.run.forked import generator
from relaywatch.fuzzing.run.tasks import Batch, check_batch
from relaywatch.ir.schedules import schedule_class
from relaywatch.judge.definition import Exact, rule_on_lowering
from relaywatch.judge.rule import Precision

pytestmark = pytest.mark.skipif(
    not tvm.__version__.startswith("0.27"), reason="the bugs are confirmed on TVM 0.27"
)


def module_of(make, *types):
    builder = relax.BlockBuilder()
    parameters = [relax.Var(f"x{n}", relax.TensorType(*each)) for n, each in enumerate(types)]
    with builder.function("main", parameters):
        builder.emit_func_output(builder.emit(make(*parameters)))
    return builder.get()


def kernel_of(*tensors):
    return tvm.IRModule({"main": te.create_prim_func(tensors)})


def compile_scheduled(kernel, apply):
    schedule = schedule_class()(kernel)
    apply(schedule)
    tvm.compile(schedule.mod, "llvm")


def watched_failure(kernel, apply):
    def compile_and_fail():
        with pytest.raises(Exception, match=r"before|mismatched"):
            compile_scheduled(kernel, apply)

    return watched(compile_and_fail)


def script_fails(reduction):
    done = subprocess.run([sys.executable, reduction.script], capture_output=True, text=True)
    return reduction.reproduces and done.returncode == 1


def test_a_result_that_its_lowering_widens_is_not_taken_to_differ_from_run_to_run():
    pool = partial(relax.op.nn.avg_pool1d, pool_size=[2], count_include_pad=False)
    report = watched(tvm.compile, module_of(pool, ((1, 2, 4), "int32")), "llvm")
    assert (report.verdict, report.warning_codes) == ("clean", ("result type changed",))
    assert "After LegalizeOps, output 0 of main is int64 instead of int32" in report.warnings[0]


def test_a_right_pass_is_not_blamed_for_what_reads_a_widened_result():
    def module(order):
        return module_of(lambda x: relax.op.add(*[x, relax.op.mean(x)][::order]), ((4,), "int32"))

    assert compare(module(1), module(-1), effort="quick").verdict == "clean"


def test_a_lowering_that_gives_another_shape_than_its_operator_is_blamed():
    module = module_of(lambda x: relax.op.median(x, keepdims=True), ((3, 5), "float32"))
    report = watched(relax.transform.LegalizeOps(), module)
    assert blame(report) == ("drift", "LegalizeOps")
    assert report.culprit.kind is FindingKind.WRONG_SHAPE


def test_a_lowering_that_is_blamed_is_not_also_said_to_be_unwatched():
    def gradient(output, x, indices):
        return relax.op.grad.take_backward(output, x, indices, axis=-2)

    types = [((2, 3, 4), "float32"), ((2, 6, 4), "float32"), ((3,), "int64")]
    report = watched(relax.transform.LegalizeOps(), module_of(gradient, *types))
    assert blame(report) == ("drift", "LegalizeOps")
    assert "wrong lowering" not in report.warning_codes


def test_a_primitive_that_leaves_a_buffer_undefined_is_blamed_and_not_the_pass_that_meets_it():
    x = te.placeholder((4,), name="x")
    half = te.compute((4,), lambda i: x[i] / 2, name="half")
    one = te.compute((4,), lambda i: half[i] / half[i], name="one")
    last = te.compute((4,), lambda i: half[i] / one[i], name="last")

    def apply(schedule):
        schedule.reverse_compute_inline("one")

    report = watched_failure(kernel_of(x, last), apply)
    assert blame(report) == ("crash", "Schedule.reverse_compute_inline")


def test_a_primitive_that_mixes_types_is_blamed_and_not_the_pass_that_raises_on_them():
    def pad(x):
        return relax.op.nn.pad(x, [1, 1, 1, 1], "reflect")

    lowered = relax.transform.LegalizeOps()(module_of(pad, ((3, 4), "float32")))
    kernel = tvm.IRModule({"main": lowered["reflect_pad"].with_attr("global_symbol", "main")})
    report = watched_failure(kernel, lambda sch: sch.cache_index("ReflectPadInput", "global"))
    assert blame(report) == ("crash", "Schedule.cache_index")
    assert "binds an int64 axis to an int32" in report.culprit.reason
    assert len(report.findings) == 1
    assert script_fails(report.reduce(seconds=1))


def test_a_pass_that_leaves_a_callee_with_another_type_than_its_calls_is_blamed():
    builder, pair = relax.BlockBuilder(), relax.TensorType((1, 2, 4), "int32")
    used, unused, x = (relax.Var(name, pair) for name in ("used", "unused", "x"))
    with builder.function("pool", [used, unused], private=True):
        pool = builder.emit_func_output(builder.emit(relax.op.nn.avg_pool1d(used, [2])))
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit(pool(x, x)))
    passes = [relax.transform.LegalizeOps(), relax.transform.RemoveUnusedParameters()]
    report = watched(tvm.transform.Sequential(passes), builder.get())
    assert blame(report) == ("crash", "LegalizeOps")
    assert "pool gives int64, and its callers take that for int32" in report.culprit.reason
    assert len(report.findings) == 1
    assert script_fails(report.reduce(seconds=1))


def test_a_buffer_with_too_few_strides_blames_no_later_pass_if_tvm_builds_it_rightly():
    x, k = te.placeholder((8, 9), name="x"), te.reduce_axis((0, 2), "k")
    pooled = te.compute((4, 3), lambda i, j: te.sum(x[i * 2 + k, j * 3 + k], k), name="pooled")
    report = watched(
        compile_scheduled, kernel_of(x, pooled), lambda sch: sch.cache_index("pooled", "global")
    )
    assert blame(report) == ("clean", None)
    assert report.steps[1].skip_code == "not confirmed"


def test_a_primitive_is_not_blamed_for_earlier_strides_when_a_later_pass_is_wrong():
    x, k = te.placeholder((8, 6), name="x"), te.reduce_axis((0, 2), "k")
    double = te.compute((8, 6), lambda i, j: x[i, j] * 2, name="double")
    more = te.compute((8, 6), lambda i, j: double[i, j] + 1, name="more")
    pooled = te.compute((4, 2), lambda i, j: te.sum(more[i * 2 + k, j * 3 + k], k), name="pooled")

    def apply(schedule):
        columns = schedule.get_loops("more")[-1]
        schedule.compute_at("double", columns, preserve_unit_loops=True)
        schedule.cache_index("pooled", "global")
        schedule.vectorize(columns)

    report = watched(compile_scheduled, kernel_of(x, pooled), apply)
    assert blame(report) == ("drift", "tirx.VectorizeLoop")
    assert len(report.findings) == 1


def test_a_primitive_that_leaves_a_variable_undefined_is_blamed():
    x, k = te.placeholder((3,), name="x"), te.reduce_axis((0, 3), "k")
    total = te.compute((1,), lambda _: te.sum(x[k], k), name="total")

    def apply(schedule):
        outer, _ = schedule.split(schedule.get_loops("total")[-1], [None, 5])
        schedule.blockize(schedule.add_unit_loop(outer))

    assert blame(watched_failure(kernel_of(x, total), apply)) == ("crash", "Schedule.blockize")


@pytest.mark.slow
def test_the_script_of_a_read_past_an_argument_fails_whatever_follows_it_in_memory():
    x, k = te.placeholder((3,), "int32", name="x"), te.reduce_axis((0, 3), "k")
    total = te.compute((1,), lambda _: te.sum(x[k], k), name="total")
    wider = te.reduce_axis((0, 4), "k")
    wrong = te.compute((1,), lambda _: te.sum(x[wider], wider), name="total")
    reduction = compare(kernel_of(x, total), kernel_of(x, wrong)).reduce()
    assert script_fails(reduction)


@pytest.mark.slow
def test_the_script_of_a_write_past_an_argument_fails_though_the_results_are_right():
    x, k = te.placeholder((3, 4), name="x"), te.reduce_axis((0, 4), "k")
    total = te.compute((3,), lambda i: te.sum(x[i, k], k), name="total")

    def apply(schedule):
        rows, columns = schedule.get_loops("total")
        schedule.split(rows, [None, 2])
        schedule.rfactor(columns, 0)

    report = watched(compile_scheduled, kernel_of(x, total), apply)
    assert blame(report) == ("drift", "Schedule.rfactor")
    reduction = report.reduce(seconds=1)
    assert script_fails(reduction)
    assert "a write past the end of argument 1" in reduction.issue.read_text()


@pytest.mark.slow
def test_a_kernel_is_not_shrunk_until_it_reads_out_of_bounds():
    def padded(x, name):
        length = int(x.shape[2])

        def element(a, b, c):
            return te.if_then_else(te.all(c >= 1, c < length + 1), x[a, b, c - 1], 0.0)

        return te.compute((2, 2, length + 2), element, name=name)

    x = te.placeholder((2, 2, 6), name="x")
    last = padded(padded(x, "first"), "second")

    def apply(schedule):
        schedule.reverse_compute_at("second", schedule.get_loops("first")[1])

    report = watched(compile_scheduled, kernel_of(x, last), apply)
    assert blame(report) == ("drift", "Schedule.reverse_compute_at")
    reduction = report.reduce()
    assert script_fails(reduction)
    assert reduction.shapes[0][2] == 6


@pytest.mark.slow
def test_a_wrong_lowering_that_constant_folding_applies_has_a_script():
    def normalized():
        x, gamma, beta = (relax.const(np.float32(each)) for each in ([[1, 4]], [2, 2], [3, 3]))
        return relax.op.nn.layer_norm(x, gamma, beta, axes=[1], center=False)

    module = relax.transform.ConvertToDataflow(min_size=1)(module_of(normalized))
    report = watched(relax.transform.FoldConstant(), module)
    assert blame(report) == ("drift", "FoldConstant")
    assert script_fails(report.reduce(seconds=1))


@pytest.mark.slow
def test_the_script_of_a_kernel_with_symbolic_rows_has_it_as_text():
    def scaled(factor):
        x = te.placeholder((te.var("n", "int64"), 6), name="x")
        return kernel_of(x, te.compute(x.shape, lambda i, j: x[i, j] * factor, name="y"))

    reduction = compare(scaled(2), scaled(3)).reduce()
    assert script_fails(reduction)
    assert "load_json" not in reduction.script.read_text()


@pytest.mark.slow
def test_a_bug_with_no_wrong_tensor_is_described_by_its_wrong_output(tmp_path):
    rules = f"{TESTS}/support/relax_rewrite_rules.py:simplify('cast_and_back')"
    with closing(Checker(Subject(passes=(rules,)))) as checker:
        result, report = checker.check(ProgramSeed.parse("astype:751226"), tmp_path / "run")
    assert report.culprit.tensor is None
    assert result.message == "output 2: 4 of 4 elements differ (100%)"


def test_the_search_does_not_solve_for_an_inner_tensor_that_is_infinite():
    seed = ProgramSeed.parse("multiply,right_shift,divide,nn.softmax:13932")
    module = generate(generator(), seed).module
    report = watched(simplify(), module, effort="standard", seed=361424452)
    assert report.reason_code != "internal error"
    assert report.coverage.functions[0].searched > 0


def test_a_float64_sum_that_cancels_in_another_order_is_no_wrong_lowering():
    values = np.random.default_rng(0).normal(size=(3, 8))
    values -= values.mean() - 1e-5
    module = module_of(relax.op.mean, ((3, 8), "float64"))
    assert blame(watched(relax.transform.LegalizeOps(), module, inputs=[values])) == ("clean", None)


def test_a_float64_lowering_that_does_not_cancel_must_be_right_in_the_eleventh_digit():
    want = np.exp(np.linspace(0, 1, 8))
    got, moved = want * (1 + 1e-11), [np.nextafter(want, 0), np.nextafter(want, 9)]
    exact = Exact(want, None, False, Precision("float64"), moved)
    assert rule_on_lowering(got, want, lambda: exact).status == "drift"


@pytest.fixture
def with_unwritten_indices():
    """`cache_write` copies the indices back only after the block that `reindex` made reads them."""

    def apply(schedule):
        schedule.cache_read("y", 1, "local")
        schedule.reindex("y", ("read", 0))
        schedule.cache_write("indices_local", 0, "local")

    x = te.placeholder((2, 4, 2), name="x")
    indices = te.placeholder((8,), "int64", name="indices")
    y = te.compute((2, 8, 2), lambda i, j, k: x[i, indices[j], k], name="y")
    return watched(compile_scheduled, kernel_of(x, indices, y), apply)


def test_a_segfault_from_an_unwritten_index_is_not_blamed_on_a_later_step(with_unwritten_indices):
    found = [(each.pass_name, each.kind) for each in with_unwritten_indices.findings]
    assert found == [("Schedule.cache_write", FindingKind.UNINITIALISED)]


@pytest.mark.slow
def test_the_script_of_an_unwritten_index_fails_even_if_it_segfaults(with_unwritten_indices):
    assert script_fails(with_unwritten_indices.reduce(seconds=1))


@pytest.mark.slow
@pytest.mark.parametrize(
    "seed",
    [
        "kernel/gather_nd,image.resize3d:587310",  # `cache_index` mixes int32 and int64
        "kernel/multiply:461885",  # a buffer is left undefined
    ],
)
def test_a_pass_is_not_blamed_for_raising_on_a_kernel_that_its_schedule_broke(tmp_path, seed):
    passes = ("s_tir.ConvertBlocksToOpaque", "s_tir.LowerOpaqueBlock", "tirx.FlattenBuffer")
    with closing(Checker(Subject(passes=passes))) as checker:
        result, _ = checker.check(ProgramSeed.parse(seed), tmp_path / "run")
    assert (result.ending, result.cause) == ("passed over", None)


@pytest.mark.slow
def test_a_check_that_is_out_of_time_blames_nothing_and_the_next_one_works(tmp_path):
    seed = ProgramSeed.parse("nn.conv2d:1")
    with closing(Checker(Subject(passes=("LegalizeOps",)))) as checker:
        late, report = checker.check(seed, tmp_path / "late", seconds=0)
        again, _ = checker.check(seed, tmp_path / "again", checker.most_seconds)
    assert (late.ending, late.cause.kind, report) == ("not checked", "timed out", None)
    assert again.ending == "clean"


@pytest.mark.slow
def test_a_seed_that_kills_type_inference_is_not_varied_as_if_the_pass_had_changed_it():
    subject = Subject(passes=("LegalizeOps",))
    seed = ProgramSeed.parse("nn.pixel_shuffle,nn.softmax,reverse_sequence:702508")
    batch = Batch(subject, "", 1, 60, Learnt(), frozenset(), (seed,))
    with closing(Checker(subject)) as checker:
        assert checker.screen([seed])[0].changes == ("DIED",)
        [result] = check_batch(checker, batch)
    assert (result.ending, result.changes) == ("passed over", ())

"""Seeds, and the programs that they stand for."""

from collections import Counter
from random import Random

import pytest
from relax_subject_passes import Mine, Right
from tvm import relax

from relaywatch import UsageError
from relaywatch.definitions.registry import DEFINITIONS, Definition
from relaywatch.fuzzing.generate.program import generate
from relaywatch.fuzzing.generate.seeds import Form, ProgramSeed
from relaywatch.fuzzing.results.folder import Learnt
from relaywatch.fuzzing.results.programs import Cause, Ending, ProgramResult
from relaywatch.fuzzing.run.forked import generator
from relaywatch.fuzzing.run.mentions import mentioned_operators
from relaywatch.fuzzing.run.quick_comparison import seems_to_differ
from relaywatch.fuzzing.run.steering import Steering
from relaywatch.fuzzing.run.stock import is_within_preconditions, stock_passes
from relaywatch.ir.compat.nodes import structural_equal
from relaywatch.ir.random_schedules import has_small_kernels, inlined, scheduled

GENERATOR = generator()
NEVER_GENERATED = {
    *("multinomial_from_uniform", "nn.attention_var_len", "shape_to_tensor"),
    *("vision.all_class_non_max_suppression", "vision.multibox_transform_loc"),
    "vision.non_max_suppression",
}
KILLS_TYPE_INFERENCE = {"nn.pixel_shuffle"}  # with a symbolic number of channels


def programs(operators, count, form=Form.GRAPH):
    seeds = (ProgramSeed(tuple(operators.split(",")), (n,), form) for n in range(count))
    return filter(None, (generate(GENERATOR, seed) for seed in seeds))


def calls(operator, count=12):
    return [o for p in programs(operator, count) for o in p.operators if o.short_name == operator]


@pytest.mark.parametrize("text", ["add:1", "nn.pad,nn.conv2d:0.17.3", "kernel/matmul:99"])
def test_a_seed_reads_back_as_it_prints_and_always_gives_the_same_program(text):
    seed = ProgramSeed.parse(f" {text}\r\n")
    assert str(seed) == text
    assert structural_equal(generate(GENERATOR, seed).module, generate(GENERATOR, seed).module)


@pytest.mark.parametrize(
    "text", ["", "12", "add", "add:", "add:-1", "tir/add:1", "add:1" + ".1" * 99]
)
def test_a_bad_seed_is_refused_with_an_example(text):
    with pytest.raises(UsageError, match="such as matmul,add:1234"):
        ProgramSeed.parse(text)


def test_every_defined_operator_is_generated_in_a_well_formed_program_but_for_those_listed():
    missing = set()
    for operator in GENERATOR.operators().keys() - KILLS_TYPE_INFERENCE:
        for program in programs(operator, 6):
            assert relax.analysis.well_formed(program.module) is not False
            if any(each.short_name == operator for each in program.operators):
                break
        else:
            missing.add(operator)
    assert missing == NEVER_GENERATED


def test_a_new_definition_is_generated_with_no_further_work(monkeypatch):
    name = "builtin.stop_lift_params"
    assert name not in GENERATOR.operators()
    monkeypatch.setitem(DEFINITIONS, f"relax.{name}", Definition(lambda x: x))
    assert calls(name)


def test_attributes_and_layouts_vary():
    seen = [dict(call.attrs) for call in calls("nn.conv2d", 60)]
    for name in ("strides", "padding", "dilation", "groups", "data_layout", "kernel_layout"):
        assert len({attributes[name] for attributes in seen}) > 1, name


def test_types_sizes_constants_tuples_and_shared_subexpressions_all_occur():
    made = list(programs("add,matmul,split", 150))
    assert {"float32", "float16", "int32"} <= {dtype for each in made for dtype in each.dtypes}
    texts = [each.module.script() for each in made]
    for sign in ("R.const(", "metadata[", "R.Tuple(", "private=True", "num_input"):
        assert any(sign in text for text in texts), sign
    assert any(relax.analysis.defined_symbolic_vars(each.module["main"]) for each in made)
    merge = relax.transform.EliminateCommonSubexpr()
    assert any(not structural_equal(merge(each.module), each.module) for each in made)


@pytest.mark.parametrize(
    "name",
    [
        "CombineParallelMatmul",
        "ExpandMatmulOfSum",
        "FoldBatchnormToConv2D",
        "RemoveRedundantReshape",
    ],
)
def test_the_patterns_of_a_stock_pass_make_it_act(name):
    stock = next(each for each in GENERATOR.stages[0] if each.name == name)

    def changes(module):
        try:
            return not structural_equal(getattr(relax.transform, name)()(module.clone()), module)
        except Exception:  # which is TVM's bug
            return False

    assert any(changes(program.module) for program in programs(stock.patterns[0], 200))


def test_a_pass_is_not_given_what_its_documentation_rules_out():
    passes = {each.name: each for each in GENERATOR.stages[0]}
    made = list(programs("nn.batch_norm", 80))
    for name, is_ruled_out in {
        "FoldBatchnormToConv2D": lambda p: any(("training", True) in o.attrs for o in p.operators),
        "ToMixedPrecision": lambda p: p.dtypes != {"float32"},
    }.items():
        taken = [program for program in made if is_within_preconditions(passes[name], program)]
        assert taken and any(map(is_ruled_out, made)) and not any(map(is_ruled_out, taken))


def test_a_pass_for_float32_is_not_given_a_product_of_integers():
    [stock] = [each for each in GENERATOR.stages[0] if each.name == "ToMixedPrecision"]
    mixed = generate(GENERATOR, ProgramSeed.parse("nn.conv2d,nn.batch_norm,add:321540"))
    assert mixed.dtypes == {"float32", "uint8", "int32"}
    assert not is_within_preconditions(stock, mixed)


def test_stock_passes_come_in_varied_orders_but_fusion_follows_legalization():
    seeds = (ProgramSeed(("add",), (number,)) for number in range(30))
    orders = {tuple(each.name for each, _ in stock_passes(GENERATOR, seed)) for seed in seeds}
    assert len(orders) > 25
    for order in (order for order in orders if {"LegalizeOps", "FuseOps"} <= set(order)):
        assert order.index("LegalizeOps") < order.index("FuseOps") < order.index("FuseTIR")


def test_a_kernel_gets_a_schedule_that_its_seed_repeats():
    [program] = programs("nn.softmax", 1, Form.KERNEL)
    first, again, other = (scheduled(program.module, Random(n)) for n in (1, 1, 2))
    assert structural_equal(first, again)
    assert not structural_equal(first, other) and not structural_equal(first, program.module)


def test_inlining_joins_the_blocks_of_a_kernel_and_leaves_an_opaque_one():
    chain = generate(GENERATOR, ProgramSeed.parse("kernel/exp,negative:1")).module
    assert "T.exp(T.exp(" in str(inlined(chain)) and "T.exp(T.exp(" not in str(chain)
    opaque = generate(GENERATOR, ProgramSeed.parse("kernel/bucketize:1")).module
    assert structural_equal(inlined(opaque), opaque)


def test_a_chain_of_cubic_resizes_is_not_a_small_kernel():
    seeds = ("kernel/image.resize3d:569334.9034.2622", "kernel/nn.attention:1")
    modules = (generate(GENERATOR, ProgramSeed.parse(seed)).module for seed in seeds)
    assert list(map(has_small_kernels, modules)) == [False, True]


def test_a_node_of_tir_names_the_operator_that_is_lowered_to_it(tmp_path):
    source = '# Add a cast\nisinstance(e, tirx.FloorDiv); T.Cast; ["tir.Sub"]; tirx.Minimal'
    (file := tmp_path / "mine.py").write_text(source)
    assert mentioned_operators([file], GENERATOR) == ("floor_divide", "astype", "subtract")


def test_passes_on_kernels_are_given_no_graph():
    steering, random = Steering(Learnt()), Random(0)
    drawn = [steering.for_own_passes(GENERATOR, (), random, on_kernels=True) for _ in range(100)]
    assert {seed.form for seed in drawn} == {Form.LEGALIZED, Form.KERNEL}


def test_the_operators_that_a_passs_source_names_are_found_in_order(tmp_path):
    source = 'is_op("relax.nn.pad"); relax.op.add(x, y); R.nn.conv2d; name == "relu"; x.sum()'
    (file := tmp_path / "mine.py").write_text(source)
    assert mentioned_operators([file], GENERATOR) == ("nn.pad", "add", "nn.conv2d", "nn.relu")


def test_steering_varies_the_programs_that_a_pass_changed_and_that_is_saved():
    seed, steering = ProgramSeed.parse("flip,tril:5"), Steering(Learnt())
    steering.note(ProgramResult(seed, Ending.CLEAN, changes=("Mine:graph:flip",)))
    resumed, random = Steering(steering.learnt()), Random(0)
    drawn = [resumed.for_own_passes(GENERATOR, (), random) for _ in range(100)]
    assert sum(str(each).startswith(f"{seed}.") for each in drawn) >= 10


def test_steering_leaves_an_operator_whose_bug_is_known():
    def uses(steering):
        random = Random(0)
        drawn = [steering.for_stock_passes(GENERATOR, random) for _ in range(300)]
        return Counter(name for seed in drawn for name in seed.operators)["matmul"]

    steering = Steering(Learnt())
    for number in range(5):
        steering.note(
            ProgramResult(ProgramSeed(("matmul",), (number,)), Ending.WRONG, cause=Cause("P"))
        )
    assert uses(steering) < uses(Steering(Learnt())) / 4


def test_the_rewritten_operators_are_not_those_that_only_read_their_results():
    def module(inner):
        x, y = (relax.Var(name, relax.TensorType([4], "float32")) for name in "xy")
        builder = relax.BlockBuilder()
        with builder.function("main", [x, y]):
            builder.emit(relax.op.cos(x))
            builder.emit_func_output(relax.op.mean(inner(relax.op.exp(x), y)))
        return builder.get()

    before, op = module(relax.op.subtract), relax.op
    assert GENERATOR.rewritten(before, module(op.subtract)) == (set(), set())
    assert GENERATOR.rewritten(before, module(lambda a, b: op.subtract(b, a))) == (
        {"subtract"},
        set(),
    )
    assert GENERATOR.rewritten(before, module(op.add)) == ({"subtract"}, {"add"})


def test_the_quick_comparison_tells_a_wrong_rewrite_from_a_right_one():
    made = list(programs("subtract,exp", 30))
    wrong = [seems_to_differ(GENERATOR, each, Mine()(each.module)) for each in made]
    assert sum(wrong) > len(made) / 2
    assert not any(seems_to_differ(GENERATOR, each, Right()(each.module)) for each in made)


def test_the_quick_comparison_has_no_opinion_on_kernels():
    [program] = programs("subtract", 1)
    wrong = Mine()(program.module)
    assert seems_to_differ(GENERATOR, program, wrong)
    assert not seems_to_differ(GENERATOR, program, relax.transform.LegalizeOps()(wrong))

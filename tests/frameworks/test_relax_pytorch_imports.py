"""A PyTorch model is the reference of the module that is imported from it.

The wrong imports are TVM's own: it ignores `divisor_override` and `antialias`, and divides integers
as integers.
"""

import runpy
from importlib import import_module
from pathlib import Path

import pytest
import tvm
from support.watching import blame, run_cli, watched
from tvm import relax
from tvm.relax import transform

from relaywatch import RelayWatch, UsageError
from relaywatch.frameworks.pytorch_module import TorchScript

pytestmark = pytest.mark.torch


@pytest.fixture
def torch():
    module = import_module("torch")
    module.manual_seed(0)
    return module


@pytest.fixture
def frontend():
    return import_module("tvm.relax.frontend.torch")


def network(torch, divisor=None, norm=True):
    nn = torch.nn
    pool = nn.AvgPool2d(2, divisor_override=divisor)
    head = nn.ReLU(), pool, nn.Flatten(), nn.Linear(16, 5)
    return nn.Sequential(nn.Conv2d(3, 4, 3), *[nn.BatchNorm2d(4)] * norm, *head).eval()


def exported(torch, model, *shape, **settings):
    return torch.export.export(model, (torch.randn(shape or (2, 3, 6, 6)),), **settings)


def of_function(torch, function):
    return type("Model", (torch.nn.Module,), {"forward": lambda self, x: function(x)})()


def lowered(import_model, **options):
    """The report on importing a model in a watched block, and running one pass."""
    return watched(lambda: transform.LegalizeOps()(import_model()), **options)


def compared_with(report):
    return [name for function in report.coverage.functions for name in function.compared_with]


def test_an_exported_program_is_the_reference_with_nothing_passed(torch, frontend, capsys):
    program = exported(torch, network(torch))
    report = lowered(lambda: frontend.from_exported_program(program))
    assert blame(report) == ("clean", None) and compared_with(report) == ["PyTorch"]
    assert "agrees with PyTorch" in capsys.readouterr().err and not report.warnings


def test_the_first_wrong_operator_is_named_and_reduced_to_a_pytorch_script(torch, frontend):
    program = exported(torch, network(torch, divisor=3))
    report = lowered(lambda: frontend.from_exported_program(program), out="run")
    assert blame(report) == ("drift", "input") and len(report.findings) == 1
    assert report.culprit.op == "aten.avg_pool2d.default"

    reduction = report.reduce()
    assert reduction.reproduces and reduction.ops == ("aten.avg_pool2d.default",)
    assert not reduction.has_real_values
    assert reduction.issue.read_text().startswith("# [Bug] `aten.avg_pool2d.default` is imported")
    script = reduction.script.read_text()
    assert "relaywatch" not in script and len(script.splitlines()) < 50
    Path("right.py").write_text(script.replace("True, 3)", "True, None)"))
    assert runpy.run_path("right.py")["main"]() == 0


def test_an_fx_graph_is_followed_and_its_layer_is_reduced(torch, frontend):
    traced = torch.fx.symbolic_trace(network(torch, divisor=3, norm=False))
    report = lowered(lambda: frontend.from_fx(traced, [((2, 3, 6, 6), "float32")]), out="run")
    assert blame(report) == ("drift", "input") and report.culprit.op == "torch.nn.AvgPool2d"
    reduction = report.reduce()
    assert reduction.reproduces and "divisor_override=3" in reduction.script.read_text()


def test_a_layer_that_should_change_nothing_is_named_and_not_the_next(torch, frontend):
    """`from_fx` makes an untrained batch norm use the statistics of the batch."""
    traced = torch.fx.symbolic_trace(network(torch))
    report = lowered(lambda: frontend.from_fx(traced, [((2, 3, 6, 6), "float32")]), out="run")
    assert report.culprit.op == "torch.nn.BatchNorm2d" and report.reduce().reproduces
    assert "load_state_dict" in Path("run/repro.py").read_text()


def test_a_graph_that_dynamo_compiles_is_followed(torch, frontend):
    def compile_and_call(divisor):
        torch.compiler.reset()
        with torch.no_grad():
            model = torch.compile(network(torch, divisor, False), backend=frontend.relax_dynamo())
            model(torch.randn(2, 3, 6, 6))

    report = watched(compile_and_call, None, mode="bisect")
    assert blame(report) == ("clean", None) and compared_with(report) == ["PyTorch"]
    assert blame(watched(compile_and_call, 3, mode="bisect")) == ("drift", "input")


@pytest.mark.parametrize("divisor", [None, 3])
@pytest.mark.parametrize("how", ["attached", "detached", "bound"])
def test_parameters_are_followed(torch, frontend, how, divisor):
    watch = RelayWatch()
    program = exported(torch, network(torch, divisor))
    module = frontend.from_exported_program(program, keep_params_as_input=True)
    if how != "attached":
        module, weights = relax.frontend.detach_params(module)
    if how == "bound":
        values = dict(zip(module["main"].params[1:], weights["main"], strict=True))
        module = transform.BindParams("main", values)(module)
    with tvm.transform.PassContext(instruments=[watch]):
        transform.LegalizeOps()(module)
    assert blame(watch.report) == (("drift", "input") if divisor else ("clean", None))
    assert compared_with(watch.report) == ["PyTorch"]


def test_each_of_several_models_is_the_reference_of_its_own_module(torch, frontend):
    programs = [exported(torch, network(torch, divisor)) for divisor in (None, None, 3)]

    def compile_all():
        for module in [frontend.from_exported_program(each) for each in programs][::-1]:
            transform.LegalizeOps()(module)

    inputs = [step for step in watched(compile_all).steps if step.kind == "input"]
    assert [step.status == "drift" for step in inputs] == [True, False, False]


def test_a_model_that_is_trained_after_its_import_raises_no_alarm(torch, frontend):
    model = network(torch)

    def import_and_train():
        module = frontend.from_exported_program(exported(torch, model))
        with torch.no_grad():
            model[0].weight.add_(1)
        return module

    assert blame(lowered(import_and_train)) == ("clean", None)


def test_a_module_that_is_edited_after_its_import_is_not_compared(torch, frontend):
    def import_and_edit():
        main = frontend.from_exported_program(exported(torch, torch.nn.ReLU()))["main"]
        builder = relax.BlockBuilder()
        with builder.function("main", list(main.params)):
            builder.emit_func_output(relax.op.abs(main.params[0]))
        return builder.get()

    report = lowered(import_and_edit)
    assert blame(report) == ("clean", None) and not compared_with(report)
    assert report.warning_codes == ("reference not used",)


def test_a_model_that_draws_random_numbers_gets_a_warning_and_the_check_goes_on(torch, frontend):
    model = of_function(torch, lambda x: torch.nn.functional.dropout(x.tanh(), 0.5, True))
    traced, state = torch.fx.symbolic_trace(model), torch.get_rng_state()
    report = lowered(lambda: frontend.from_fx(traced, [((4, 9), "float32")]))
    assert blame(report) == ("clean", None) and "random numbers" in report.warnings[0]
    assert torch.equal(state, torch.get_rng_state())


def test_the_order_of_ties_raises_no_alarm(torch, frontend):
    program = exported(torch, of_function(torch, lambda x: x.sign().topk(9)[1]), 4, 40)
    assert blame(lowered(lambda: frontend.from_exported_program(program))) == ("clean", None)


def test_a_dynamic_size_is_compared_within_its_bounds(torch, frontend):
    batch = torch.export.Dim("batch", max=6)
    program = exported(torch, network(torch), dynamic_shapes=({0: batch},))
    report = lowered(lambda: frontend.from_exported_program(program))
    assert blame(report) == ("clean", None) and compared_with(report) == ["PyTorch"]


def test_it_can_be_turned_off_and_the_users_own_reference_comes_first(torch, frontend):
    program = exported(torch, torch.nn.AvgPool2d(2, divisor_override=3), 2, 1, 2, 2)
    own = {"reference": lambda x: x.mean((2, 3), keepdims=True)}
    for options, names in [({"no_reference": True}, []), (own, ["the reference"])]:
        report = lowered(lambda: frontend.from_exported_program(program), **options)
        assert blame(report) == ("clean", None) and compared_with(report) == names
    with pytest.raises(UsageError, match="contradict"):
        RelayWatch(no_reference=True, **own)


def test_a_module_can_be_given_as_the_reference(torch, frontend):
    model, other = network(torch), network(torch)
    module = frontend.from_exported_program(exported(torch, model))
    assert blame(lowered(lambda: module, reference=model)) == ("clean", None)
    assert blame(lowered(lambda: module, reference=other)) == ("drift", "input")
    with pytest.raises(UsageError, match="PyTorch cannot run the model on these inputs"):
        lowered(lambda: module, reference=torch.nn.Linear(7, 7))


def test_torchscript_runs_from_a_copy_as_relays_importer_needs(torch):
    model, x = network(torch), torch.randn(2, 3, 6, 6)
    script, expected = torch.jit.trace(model, x), model(x).detach()
    run = TorchScript(script, ["image"])
    next(script.parameters()).data.zero_()
    torch.testing.assert_close(torch.tensor(run({"image": x.numpy()})[0]), expected)


def test_watching_leaves_the_import_as_it_is(torch, frontend):
    program, modules = exported(torch, network(torch)), []
    lowered(lambda: modules.append(frontend.from_exported_program(program)) or modules[0])
    tvm.ir.assert_structural_equal(modules[0], frontend.from_exported_program(program))


def test_a_script_needs_no_argument_and_a_flag_turns_it_off():
    """Reported as apache/tvm#20373."""
    Path("halve.py").write_text(
        "import torch, tvm\n"
        "from tvm.relax.frontend.torch import from_exported_program\n"
        "class Halve(torch.nn.Module):\n"
        "    def forward(self, counts):\n"
        "        return counts / 4\n"
        "program = torch.export.export(Halve(), (torch.arange(1, 9),))\n"
        "tvm.compile(from_exported_program(program), 'llvm')\n"
    )
    done = run_cli("run", "--mode", "bisect", "--jobs", "1", "halve.py")
    assert done.returncode == 1 and "drift: input" in done.stderr + done.stdout
    assert "converts aten.div.Tensor" in " ".join((done.stderr + done.stdout).split())
    done = run_cli("run", "--mode", "bisect", "--jobs", "1", "--no-reference", "halve.py")
    assert done.returncode == 0 and "with no reference" in done.stderr

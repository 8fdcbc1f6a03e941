"""What the journal keeps of each pass, so that it can be applied again."""

import gc
import weakref
from importlib import import_module

import numpy as np
import pytest
import tvm

from relaywatch import RelayWatch
from relaywatch.ir.passes.builtin import default_makers
from relaywatch.ir.passes.constructors import Recipes
from relaywatch.ir.passes.to_source import NoSource, as_source

HOME = "relax" if hasattr(tvm, "tirx") else "relay"
LOOPS = "tirx" if hasattr(tvm, "tirx") else "tir"
transform = import_module(f"tvm.{HOME}.transform")
TAG = "seen"


def tagged(module):
    return module.with_attr(TAG, tvm.ir.GlobalVar("yes"))


@tvm.transform.module_pass(opt_level=0, name="MadeAtImport")
def made_at_import(module, _):
    return tagged(module)


@tvm.transform.module_pass(opt_level=0, name="Tagger")
class Tagger:
    def __init__(self, tag):
        self.tag = tag

    def transform_module(self, module, _):
        return module.with_attr(self.tag, tvm.ir.GlobalVar("yes"))


@pytest.fixture
def watch():
    return RelayWatch()


def makers(made):
    return Recipes().recipe([made.info]).makers


def remade(maker):
    scope = {"tvm": tvm, "np": np}
    exec("\n".join(maker.setup), scope)
    return eval(maker.expression, scope)


def tags_left_by(maker):
    return [str(key) for key in remade(maker)(tvm.IRModule()).attrs.keys()]  # noqa: SIM118


def test_a_factorys_arguments_are_kept_as_they_were_when_it_was_called(watch):
    layouts = {"nn.conv2d": ["NHWC", "OHWI"]}
    made = transform.ConvertLayout(layouts)
    layouts.clear()
    expected = f'{HOME}.transform.ConvertLayout({{"nn.conv2d": ["NHWC", "OHWI"]}})'
    assert [maker.expression for maker in makers(made)] == [expected]


def test_a_users_pass_is_copied_with_its_helpers_and_can_be_imported_too(watch):
    copied, imported = makers(made_at_import)
    assert tags_left_by(copied) == [TAG]
    assert not any("import test_" in line or "from test_" in line for line in copied.setup)
    assert imported.setup == ("from test_pass_capture import made_at_import",)


def test_a_pass_made_in_a_function_keeps_what_it_closed_over(watch):
    def make(tag):
        @tvm.transform.module_pass(opt_level=0, name=tag.title())
        def inner(module, _):
            return module.with_attr(tag, tvm.ir.GlobalVar("yes"))

        return inner

    (maker,) = makers(make("closed"))
    assert (remade(maker).info.name, tags_left_by(maker)) == ("Closed", ["closed"])


def test_an_instance_of_a_class_keeps_its_arguments(watch):
    assert tags_left_by(makers(Tagger('"); odd'))[0]) == ['"); odd']


def test_a_local_class_is_copied_with_the_classes_that_it_uses(watch):
    class Names:
        def tag(self):
            return TAG

    @tvm.transform.module_pass(opt_level=0, name="Local")
    class Local:
        def transform_module(self, module, _):
            return module.with_attr(Names().tag(), tvm.ir.GlobalVar("yes"))

    assert tags_left_by(makers(Local())[0]) == [TAG]


def test_the_context_and_the_target_are_kept():
    config = {f"{LOOPS}.UnrollLoop": {"auto_max_step": 3}, f"{LOOPS}.disable_vectorize": True}
    target = tvm.target.Target({"kind": "llvm", "mcpu": "skylake", "mtriple": "x86_64-linux-gnu"})
    with target, tvm.transform.PassContext(1, disabled_pass=["FuseOps"], config=config):
        recipe = Recipes().recipe([transform.FoldConstant().info])
    context = eval(f"tvm.transform.PassContext({recipe.context})")
    assert (context.opt_level, list(context.disabled_pass)) == (1, ["FuseOps"])
    assert context.config[f"{LOOPS}.UnrollLoop"].auto_max_step == 3
    assert context.config[f"{LOOPS}.disable_vectorize"]
    assert eval(recipe.target).attrs["mcpu"] == "skylake"


def test_passes_without_arguments_are_found_by_the_name_that_they_report():
    found = default_makers('tvm.target.Target("llvm")')
    name, factory = ("DataflowInsertInPlaceCalls", "DataflowUseInplaceCalls")
    name, factory = (name, factory) if HOME == "relax" else ("SimplifyExpr",) * 2
    assert found[name][0].expression == f"{HOME}.transform.{factory}()"


def test_what_is_not_data_is_refused():
    with pytest.raises(NoSource):
        as_source({"file": object()})


if HOME == "relax":

    def test_weights_that_a_pass_is_given_are_not_kept_alive(watch):
        weights = np.ones(1000, "float32")
        alive = weakref.ref(weights)
        assert makers(transform.BindParams("main", {"w": weights})) == ()
        del weights
        gc.collect()
        assert alive() is None

"""The manual's Python blocks that do not use Relay."""

import shutil

import numpy as np
import pytest
import tvm
from example_kit import examples, examples_in, run_example
from manual_kit import DOCS
from support.relax_networks import function
from tvm import relax

from relaywatch import RelayWatch

SAVES_THE_RUN = examples_in(DOCS / "watching.md")[0]


def readers_names():
    """What a block may use without defining it. `x` fits the one parameter of `mod`."""
    mod = function({"x": (2, 4)}, lambda emit, x: emit(relax.op.tanh(x)))
    x = np.linspace(-1, 1, 8, dtype="float32").reshape(2, 4)
    modules = {"tvm": tvm, "relax": relax, "RelayWatch": RelayWatch}
    return {**modules, "mod": mod, "target": tvm.target.Target("llvm"), "x": x}


@pytest.fixture(scope="module")
def saved_run(tmp_path_factory):
    """The folder `run` that the manual's first watch saves. `ConvertLayout` drifts in it."""
    folder = tmp_path_factory.mktemp("manual")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        run_example(SAVES_THE_RUN, {})
    return folder / "run"


@pytest.mark.parametrize("example", examples(for_relay=False))
def test_the_example_runs_and_gives_what_it_states(example, request):
    if example == SAVES_THE_RUN:  # the fixture runs and checks it, once
        assert (request.getfixturevalue("saved_run") / "report.html").exists()
        return
    if '"run"' in example.code:
        shutil.copytree(request.getfixturevalue("saved_run"), "run")
    run_example(example, readers_names())

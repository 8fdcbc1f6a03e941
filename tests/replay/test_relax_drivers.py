"""`driver=` makes the calls for a block that only compiles."""

import json
from pathlib import Path

import numpy as np
import pytest
import tvm
from replay_kit import (
    PLANTED,
    doubling,
    filled,
    memory,
    replayed,
    store_and_recall,
    wrong_above,
    wrong_store,
)
from support.watching import blame, run_cli, watched
from tvm.relax import transform

from relaywatch import RelayWatch, UsageError


def test_a_driver_gets_the_originals_results_and_needs_no_build():
    sums = []
    report = watched(wrong_store, memory(), driver=lambda vm: sums.append(store_and_recall(vm)))
    assert np.array_equal(sums, [[6014] * 4])
    assert (*blame(report), report.culprit.function) == (*PLANTED, "recall")
    assert replayed(report)["store"] == (4, 4)


def test_a_driver_may_give_numpy_arrays_and_call_statefully():
    def driver(vm):
        vm.set_input("main", np.full((2, 4), 5000, "float32"))
        vm.invoke_stateful("main")
        assert (vm.get_outputs("main").numpy() == 10000).all()

    assert blame(watched(wrong_above(), doubling(), driver=driver)) == PLANTED


def test_a_driver_is_for_the_modules_that_it_fits():
    def block():
        transform.LegalizeOps()(doubling())
        wrong_store(memory())

    assert blame(watched(block, driver=store_and_recall)) == PLANTED


@pytest.mark.parametrize(
    ("driver", "words"),
    [
        (lambda vm: vm["mian"](filled(1)), "mian.*main"),
        (lambda vm: vm["main"](filled(1, (3, 4))), r"float32\[3, 4\].*float32\[2, 4\]"),
        (lambda vm: None, "made no call"),
        (lambda vm: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_a_bad_driver_gets_an_error_that_names_the_cause(driver, words):
    with pytest.raises(UsageError, match=words):
        watched(transform.LegalizeOps(), doubling(), driver=driver)


def test_what_cannot_be_called_is_refused_at_once():
    with pytest.raises(UsageError, match="must be a function"):
        RelayWatch(driver="main")


@pytest.mark.slow
def test_the_commands_take_a_driver_from_a_file():
    Path("model.json").write_text(tvm.ir.save_json(doubling()))
    Path("calls.py").write_text(
        "import numpy as np\n\ndef drive(vm):\n    vm['main'](np.ones((2, 4), 'float32'))\n"
    )
    done = run_cli("check", "model.json", "--driver", "calls.py:drive", "--effort=quick", "--json")
    [main] = json.loads(done.stdout)["coverage"]["functions"]
    assert (done.returncode, main["replayed"], main["replayed_from"]) == (0, 1, "driver")
    refused = run_cli("run", "--driver", "calls.py:driev", "calls.py")
    assert (refused.returncode, "Did you mean 'drive'?" in refused.stderr) == (2, True)

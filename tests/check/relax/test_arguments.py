"""`inputs`, `reference`, `entry`, `rtol` and `atol`."""

import numpy as np
import pytest
import tvm
from support import relax_faults as faults
from support.relax_networks import function, tiny
from support.watching import blame, statuses, watched
from tvm.relax import op, transform

from relaywatch import RelayWatch, UsageError

SIGNATURE = "main(x: float32[2, 4], ids: int32[3])"
X = np.linspace(-1, 1, 8).reshape(2, 4)


def lookup():
    return function({"x": (2, 4), "ids": ((3,), "int32")}, lambda emit, x, i: op.take(x, i, axis=1))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"inputs": {"xs": X}}, "no input named 'xs' (did you mean 'x'?)"),
        ({"inputs": [X.T]}, "'x' is float64[4, 2], not float32[2, 4]"),
        ({"inputs": [X, np.ones(3)]}, "'ids' has dtype float64, not int32"),
        ({"inputs": {"ids": np.array([0, 1, 2**40])}}, "values that int32 cannot hold"),
        ({"inputs": [X, None, X]}, "3 inputs were given"),
        ({"entry": "mian"}, "no function 'mian'. Did you mean 'main'?"),
        ({"reference": np.ones((2, 3))}, "the inputs x, ids would be generated"),
        ({"reference": lambda x: x}, "`reference` raised TypeError"),
        ({"reference": lambda x, ids: (x, x)}, "it gives 2 arrays"),
    ],
)
def test_an_argument_that_does_not_fit_gets_one_error_that_shows_the_signature(options, words):
    with pytest.raises(UsageError) as caught:
        watched(transform.ToNonDataflow(), lookup(), **options)
    assert words in str(caught.value)
    assert SIGNATURE in str(caught.value)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("mode", "all"), ("on_drift", True), ("seed", -1), ("jobs", 0), ("timeout", "9")],
        *[("rtol", -1), ("atol", float("nan")), ("entry", 3), ("out", 3), ("inputs", ["x.npy"])],
    ],
)
def test_a_senseless_argument_is_refused_at_once_by_name(name, value):
    with pytest.raises(UsageError, match=name):
        RelayWatch(**{name: value})


def test_the_report_is_not_there_before_the_block_ends():
    with pytest.raises(UsageError, match="no report yet"):
        _ = RelayWatch().report


def test_a_bad_argument_never_replaces_the_users_own_exception():
    watch, module = RelayWatch(entry="nothing"), tiny()
    with pytest.raises(KeyError), tvm.transform.PassContext(instruments=[watch]):
        transform.ToNonDataflow()(module)
        raise KeyError
    assert "no function 'nothing'" in watch.report.reason


@pytest.mark.parametrize(
    "inputs",
    [
        [X, np.array([3, 0, 1])],
        {"ids": [3, 0, 1], "x": tvm.runtime.tensor(X.astype("float32"))},
        (np.asfortranarray(X.astype(">f4")), np.array([3, 0, 1], "uint8")),
    ],
)
def test_inputs_are_taken_as_people_have_them(inputs):
    expected = X.astype("float32")[:, [3, 0, 1]]
    report = watched(transform.ToNonDataflow(), lookup(), inputs=inputs, reference=expected)
    assert (report.verdict, report.steps[0].status) == ("clean", "exact")


def test_the_seed_decides_the_generated_inputs():
    def first_input(seed):
        report = watched(transform.ToNonDataflow(), tiny(), seed=seed)
        return np.load(report.folder / "inputs/module0-entry0-call1.npz")["x"].tolist()

    assert first_input(1) == first_input(1) != first_input(2)


def test_a_module_that_is_wrong_from_the_start_blames_input_and_its_passes_are_still_checked():
    report = watched(faults.on_tensor("gv", faults.scaled(2)), tiny(), reference=np.sin)
    assert [finding.pass_name for finding in report.findings] == ["input", faults.PLANTED]


def test_a_float64_reference_differs_by_rounding_only():
    report = watched(transform.ToNonDataflow(), tiny(), reference=lambda x: np.tanh(x.astype("f8")))
    assert (report.verdict, report.steps[0].status) == ("clean", "rounding")


def product():
    return function({"x": (4, 16), "w": (16, 4)}, lambda emit, x, w: op.matmul(x, w))


def test_a_lossy_step_is_shown_with_its_size_and_is_drift_only_over_a_budget(capsys):
    report = watched(transform.ToMixedPrecision(), product())
    assert (report.verdict, statuses(report)) == ("clean", {"ToMixedPrecision": "lossy"})
    assert 1e-5 < report.steps[1].error < 1e-2
    assert "loses accuracy: relative L2" in capsys.readouterr().err
    assert watched(transform.ToMixedPrecision(), product(), atol=0.1).verdict == "clean"
    tight = watched(transform.ToMixedPrecision(), product(), rtol=1e-6)
    assert blame(tight) == ("drift", "ToMixedPrecision")


def test_the_step_that_takes_the_total_error_over_the_budget_is_blamed():
    first = faults.on_tensor("gv", faults.scaled(1.006), "First")
    second = faults.on_tensor("corrupted", faults.scaled(1.006), "Second")
    report = watched(tvm.transform.Sequential([first, second]), tiny(), rtol=0.01)
    assert statuses(report) == {"First": "lossy", "Second": "drift"}
    assert report.steps[2].total_error == pytest.approx(1.006**2 - 1, rel=1e-3)


def test_a_budget_applies_to_the_outputs_of_a_loop_level_step():
    fault = faults.in_kernel("tanh", "BufferStore", faults.store_scaled(1.006))
    passes = tvm.transform.Sequential([transform.LegalizeOps(), fault])
    assert watched(passes, tiny(), rtol=0.01).verdict == "clean"
    assert blame(watched(passes, tiny(), rtol=0.001)) == ("drift", faults.PLANTED)

"""Findings, steps, skips and warnings say their cause as an enum, also once they are saved."""

from contextlib import suppress

import numpy as np
import pytest
from support import relax_faults as faults
from support.relax_networks import compile_llvm, function, tiny
from support.watching import run_script, watched
from tvm.ir.transform import PassContext, Sequential, module_pass
from tvm.relax import op, transform

from relaywatch import FindingKind, RelayWatch, SkipCode, StepKind, WarningCode, open_run
from relaywatch.ir.tir.nodes import tir

pytestmark = pytest.mark.slow


def in_tanh(change):
    return Sequential([transform.LegalizeOps(), faults.in_kernel("tanh", "BufferStore", change)])


def moved_by(offset):
    def move(store):
        return tir.BufferStore(
            store.buffer, store.value, [store.indices[0] + offset, *store.indices[1:]]
        )

    return move


def undefined_value(store):
    return tir.BufferStore(store.buffer, tir.Var("stray", "float32"), store.indices)


def raise_error(module, _):
    raise ValueError("out of bounds: it dies of a race")  # words that must mislead no one


def tanh():
    return function({"x": (2, 4)}, lambda emit, x: op.tanh(x))


FAULTS = {
    FindingKind.WRONG_VALUES: lambda: faults.on_tensor(0, faults.scaled(2)),
    FindingKind.NOT_FINITE: lambda: faults.on_tensor(0, faults.scaled(np.nan)),
    FindingKind.OUT_OF_BOUNDS: lambda: in_tanh(moved_by(1)),
    FindingKind.UNINITIALISED: lambda: in_tanh(
        lambda store: tir.IfThenElse(store.indices[0] > 0, store, None)
    ),
    FindingKind.DIED_WHEN_RUN: lambda: in_tanh(moved_by(2**40)),
    FindingKind.HUNG: lambda: in_tanh(lambda store: tir.While(store.indices[0] < 5, store)),
    FindingKind.ILL_FORMED: lambda: in_tanh(undefined_value),
    FindingKind.RAISED: lambda: module_pass(raise_error, 0, "Raising"),
    FindingKind.WRONG_SHAPE: lambda: module_pass(
        lambda *_: function({"x": (2, 4)}, lambda emit, x: op.permute_dims(op.tanh(x))), 0, "Turn"
    ),
}
ERRORS = {FindingKind.RAISED: "ValueError: out of", FindingKind.DIED_WHEN_RUN: "SIGSEGV"}


@pytest.mark.parametrize("kind", FAULTS)
def test_a_finding_has_the_kind_of_its_fault(kind):
    watch, module, passes = RelayWatch(timeout=3), tanh(), FAULTS[kind]()
    with suppress(ValueError), PassContext(instruments=[watch]):
        passes(module)
    assert watch.report.culprit.kind is kind
    assert (watch.report.culprit.error_text or "").startswith(ERRORS.get(kind, ""))
    assert open_run(watch.report.folder) == watch.report


def test_a_pass_that_kills_the_process_has_died():
    run_script("""
        import ctypes
        from support.relax_networks import tiny
        from support.watching import watched
        from tvm.ir.transform import module_pass

        watched(module_pass(lambda module, _: ctypes.string_at(0), 0, "Fatal"), tiny(), out="run")
    """)
    assert open_run("run").culprit.kind is FindingKind.DIED


def test_a_step_gets_its_kind_from_what_it_is_and_not_from_its_name():
    def compile_with_namesakes(module):
        for name in ("input", "schedule", "codegen"):
            module = module_pass(lambda same, _: same, 0, name)(module)
        compile_llvm(module)

    first, *passes, last = watched(compile_with_namesakes, tanh()).steps
    assert (first.kind, last.kind) == (StepKind.INPUT, StepKind.CODEGEN)
    assert {step.kind for step in passes} == {StepKind.PASS}


def test_every_skipped_step_has_a_code_and_no_other_step_has():
    passes = Sequential([in_tanh(moved_by(2**40)), transform.ToNonDataflow()])
    broken, bisected = watched(passes, tanh()), watched(compile_llvm, tiny(), mode="bisect")
    for report, code in ((broken, SkipCode.ALREADY_BROKEN), (bisected, SkipCode.BISECTED)):
        pairs = {(step.status == "skipped", step.skip_code) for step in report.steps}
        assert pairs == {(True, code), (False, None)}


def test_an_inconclusive_run_and_each_warning_have_a_code():
    assert watched(lambda: None).reason_code is SkipCode.NO_PASS_RAN
    report = watched(transform.LegalizeOps(), tanh(), inputs=[np.full((2, 4), np.nan, "float32")])
    assert report.reason_code is SkipCode.NOTHING_TO_COMPARE
    assert (report.warning_codes, len(report.warnings)) == ((WarningCode.ALL_NAN,), 1)
    assert watched(transform.LegalizeOps(), tanh()).reason_code is None

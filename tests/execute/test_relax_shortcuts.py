"""What is done to spare a slow program costs no verdict."""

import numpy as np
import psutil
import pytest
import tvm
from support import relax_faults as faults
from support.relax_networks import Weights, compile_llvm, function
from support.watching import blame, statuses, watched
from tvm.relax import op, transform

from relaywatch import UsageError
from relaywatch.check.executions import program
from relaywatch.execute.jobs import RunProgram, ShareCode
from relaywatch.execute.pool.handle import Worker
from relaywatch.execute.pool.idle import IDLE_WORKERS
from relaywatch.ir.tir.nodes import kind_of

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _every_program_is_slow(monkeypatch):
    monkeypatch.setattr(program, "_SLOW_SECONDS", 0.0)


def network(width=96):
    """Its kernels are large enough to be cached on disk, and each is called twice."""
    weights = Weights()

    def body(emit, x):
        for _ in range(2):
            x = emit(op.nn.relu(emit(op.matmul(x, weights.kernel(width, width)))))
        return x

    return function({"x": (64, width)}, body)


def test_every_changed_snapshot_is_still_accounted_for():
    report = watched(compile_llvm, network(), jobs=2)
    assert (report.verdict, report.warnings) == ("clean", ())
    assert set(statuses(report).values()) <= {"exact", "rounding"}
    assert "codegen" in statuses(report)


def test_a_searched_call_that_is_run_ahead_shows_its_fault():
    def ending_in(activation):
        weights = Weights().kernel(96, 96)
        return function({"x": (64, 96)}, lambda emit, x: activation(emit(op.matmul(x, weights))))

    unclamped = tvm.transform.module_pass(lambda *_: ending_in(op.nn.relu), 0, "Unclamp")
    pipeline = tvm.transform.Sequential([unclamped, transform.LegalizeOps()])
    report = watched(pipeline, ending_in(lambda x: op.clip(x, 0, 20)), effort="standard", jobs=2)
    assert blame(report) == ("drift", "Unclamp")
    assert report.culprit.condition.startswith("only where")


@pytest.mark.parametrize("has_linker", [True, False])
def test_codegen_is_checked_whether_or_not_its_code_can_be_shared(
    has_linker, monkeypatch, tmp_path
):
    shared, ask = [], Worker.ask

    def noting(own, job, *rest):
        answer = ask(own, job, *rest)
        shared.extend([answer] if isinstance(job, ShareCode) else [])
        return answer

    monkeypatch.setattr(Worker, "ask", noting)
    monkeypatch.setenv("CXX", "g++" if has_linker else "no-such-compiler")
    IDLE_WORKERS.retire_all()
    report = watched(compile_llvm, network(), jobs=2, cache=tmp_path / "cache")
    IDLE_WORKERS.retire_all()
    assert (report.verdict, statuses(report)["codegen"]) == ("clean", "exact")
    assert shared == [has_linker] * 2


def test_a_hang_is_blamed_though_a_spare_worker_has_started_on_it():
    def endless(loop):
        return faults.tir.While(faults.tir.const(True, "bool"), loop)

    with faults.planted_after("tirx.MakePackedAPI", faults.in_kernel("relu", "For", endless)):
        report = watched(compile_llvm, network(), jobs=2, timeout=2)
    assert [(each.pass_name, each.kind) for each in report.findings] == [(faults.PLANTED, "hung")]


def never_cleared(branch):
    return faults.tir.Evaluate(0) if kind_of(branch.then_case) == "BufferStore" else None


@pytest.mark.parametrize("mode", ["every", "bisect"])
@pytest.mark.parametrize(
    ("place", "fault"),
    [
        ("tirx.NarrowDataType", faults.in_kernel("relu", "For", faults.extent_changed(-1))),
        (
            "tirx.MakePackedAPI",
            faults.in_kernel("matmul", "BufferStore", faults.store_scaled(1.0001)),
        ),
        ("tirx.StorageRewrite", faults.in_kernel("matmul", "IfThenElse", never_cleared)),
    ],
    ids=["unwritten row", "small error once packed", "sum never cleared"],
)
def test_faults_are_still_blamed(place, fault, mode):
    with faults.planted_after(place, fault):
        report = watched(compile_llvm, network(), mode=mode, jobs=2)
    assert [finding.pass_name for finding in report.findings] == [faults.PLANTED]


def test_a_write_past_the_end_of_scratch_memory_is_blamed_where_it_appears():
    module = function({"x": (96, 96)}, lambda emit, x: op.nn.softmax(x))

    def also_one_past(store):
        if store.buffer.name != "T_softmax_exp":
            return None
        far = faults.tir.BufferStore(store.buffer, store.value, [store.indices[0] + 1])
        return faults.tir.SeqStmt([store, far])

    with faults.planted_after(
        "tirx.FlattenBuffer", faults.in_kernel("softmax", "BufferStore", also_one_past)
    ):
        report = watched(compile_llvm, module)
    assert blame(report) == ("drift", faults.PLANTED)
    assert "element 9216 of T_softmax_exp, which has 9216" in report.culprit.reason


def test_bisect_runs_only_the_last_snapshot_of_a_clean_compile():
    ran = statuses(watched(compile_llvm, network(), mode="bisect", jobs=2))
    assert [name for name, status in ran.items() if status != "skipped"] == ["codegen"]


def test_an_original_that_leaves_elements_undefined_is_still_masked_and_reported():
    unwritten = faults.in_kernel("relu", "For", faults.extent_changed(-1))
    module = unwritten(
        transform.LegalizeOps()(function({"x": (128, 128)}, lambda e, x: op.nn.relu(x)))
    )
    report = watched(compile_llvm, module)
    assert report.verdict == "clean"
    assert "128 of 16384 elements" in report.warnings[0]


class TestMemoryBudget:
    def test_a_model_that_cannot_fit_is_refused_before_anything_runs(self):
        budget = psutil.Process().memory_info().rss + 10**9
        huge = function({"x": (2, 1 << 28)}, lambda emit, x: op.tanh(x))
        with pytest.raises(UsageError, match=r"needs about .* GB .* Raise `memory`"):
            watched(transform.LegalizeOps(), huge, memory=budget)

    def test_a_tight_budget_means_one_worker_and_the_same_verdict(self, monkeypatch):
        workers, ask = set(), Worker.ask
        monkeypatch.setattr(Worker, "ask", lambda own, *rest: workers.add(own) or ask(own, *rest))
        monkeypatch.setenv("RELAYWATCH_CACHE", "off")
        monkeypatch.setenv("RELAYWATCH_MEMORY", str(psutil.Process().memory_info().rss + 6 * 10**8))
        pipeline = tvm.transform.Sequential(
            [faults.on_tensor(1, faults.scaled(np.float32(1.001))), transform.LegalizeOps()]
        )
        assert blame(watched(pipeline, network(), jobs=2)) == ("drift", faults.PLANTED)
        assert sum(worker.is_usable for worker in workers) <= 1


def several_functions():
    module = tvm.IRModule()
    for name in ("tanh", "sigmoid", "exp"):
        apply = getattr(op, name)
        module.update(function({"x": (2, 4)}, lambda _, x, f=apply: f(x * x), f"of_{name}"))
    return module


def test_a_function_is_sent_only_the_kernels_that_it_calls(monkeypatch):
    sent, ask = {}, Worker.ask

    def noting(own, job, *rest):
        if isinstance(job, RunProgram):
            sent.setdefault(job.entry, set()).update(job.snapshot.kernels)
        return ask(own, job, *rest)

    monkeypatch.setattr(Worker, "ask", noting)
    report = watched(transform.LegalizeOps(), several_functions(), cache=False)
    assert report.verdict == "clean"
    assert sent["of_tanh"] == {"multiply", "tir_tanh"}
    assert sent["of_exp"] == {"multiply", "tir_exp"}


def test_a_kernel_of_one_function_among_several_is_blamed():
    fault = faults.in_kernel("tir_exp", "BufferStore", faults.store_scaled(1.001))
    with faults.planted_after("tirx.NarrowDataType", fault):
        report = watched(compile_llvm, several_functions())
    assert blame(report) == ("drift", faults.PLANTED)
    assert report.culprit.function == "of_exp"

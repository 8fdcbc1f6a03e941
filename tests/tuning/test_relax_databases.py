"""MetaSchedule databases: in a watched compile, in an audit and in a comparison."""

import json
from pathlib import Path

import database_kit as kit
import pytest
import tvm
from support.dask_cluster import dask_cluster
from support.watching import watched
from tuning_kit import rulings, run, untidy
from tvm import relax, te
from tvm.s_tir import meta_schedule as ms

from relaywatch import UsageError, open_run
from relaywatch.report.text import wording
from relaywatch.tuning.logs import Log

pytestmark = pytest.mark.slow

RECORDS, WORKLOADS = "database_tuning_record.json", "database_workload.json"
RIGHT = [("dense", kit.vectorised, 1e-5), ("pad", kit.inlined, 1e-6)]
MIXED = [
    ("dense", kit.parallel, 3e-5),
    ("dense", kit.relu_inside_the_sum, 1e-5),
    ("dense", kit.vectorised, 2e-5),
    ("pad", kit.inlined, 1e-6),
    ("pad", kit.border_never_written, 2e-6),
    ("pad", kit.inlined, 1e10),
]
OTHER_BATCH = "tuned for batch 1, compiled at batch 2"


def apply(batch, work_dir=None, **options):
    def passes(module):
        with kit.TARGET:
            relax.transform.MetaScheduleApplyDatabase(work_dir)(module)

    with kit.TARGET:
        fused = relax.get_pipeline("zero")(kit.network(batch)) if work_dir else None
    if fused is not None:
        return watched(passes, fused, **options)
    with kit.TARGET:
        return watched(relax.get_pipeline("zero"), kit.network(batch), **options)


def uses(report):
    (log,) = report.tuning
    return {k.kernel: (k.use, (k.record or k.nearest).line, k.reason) for k in log.kernels}


def test_a_drift_names_the_record_and_the_instruction():
    with kit.write_database("db", kit.network(2), *MIXED):
        report = apply(2)
    culprit = report.culprit
    assert (culprit.pass_name, str(culprit.record)) == (
        "MetaScheduleApplyDatabase",
        f"db/{RECORDS}:2",
    )
    assert culprit.instruction.startswith("5 of 8: sch.fuse_reduction_epilogue(")
    assert uses(report) == {"dense": ("tuned", 2, None), "pad": ("tuned", 4, None)}
    assert open_run(report.folder).findings == report.findings
    assert "2 of 2 tunable kernels tuned" in (report.folder / "report.html").read_text()


def test_a_database_in_memory_still_gives_the_instruction():
    database = ms.database.MemoryDatabase()
    kit.commit(database, kit.workloads(kit.network(2))["pad"], kit.border_never_written, 1e-6)
    with database:
        culprit = apply(2).culprit
    assert (culprit.kernel, culprit.record.file) == ("pad", None)
    assert "sch.reverse_compute_at(" in culprit.instruction


def test_a_database_for_batch_1_matches_nothing_at_batch_2():
    kit.write_database("db", kit.network(1), *RIGHT)
    report = apply(2, "db")
    assert uses(report) == {
        "dense": ("fallback", 1, OTHER_BATCH),
        "pad": ("fallback", 2, OTHER_BATCH),
    }
    assert report.verdict == "clean"
    assert wording.headline(report).endswith("but the tuning log matches nothing")


def test_a_pass_made_before_the_block_is_traced_to_its_folder():
    kit.write_database("other", kit.network(1), *RIGHT)
    kit.write_database("db", kit.network(2), *RIGHT)
    with kit.TARGET:
        fused = relax.get_pipeline("zero")(kit.network(2))
        report = watched(relax.transform.MetaScheduleApplyDatabase("db"), fused)
    assert report.tuning[0].files == ("db",)


def test_a_mistyped_folder_and_a_database_that_no_pass_applies_are_warnings():
    assert "has no records" in apply(2, "mistyped").warnings[0]
    with ms.database.JSONDatabase(work_dir="mistyped"):
        assert "has no records" in apply(2).warnings[0]
    with kit.write_database("db", kit.network(2), *RIGHT):
        report = watched(relax.transform.LegalizeOps(), kit.network(2))
    assert "MetaScheduleApplyDatabase never ran" in report.warnings[0]


def test_a_record_for_another_kind_of_target_is_flagged():
    gpu = tvm.target.Target({"kind": "cuda", "arch": "sm_80"})
    with kit.write_database("db", kit.network(2), RIGHT[1], target=gpu):
        kernels = {kernel.kernel: kernel for kernel in apply(2).tuning[0].kernels}
    assert kernels["pad"].use == "misapplied"
    assert kernels["pad"].reason.startswith("tuned for another target (cuda -arch=sm_80)")
    assert kernels["dense"].reason == "the log has no record for this operator"


def test_check_applies_a_database_that_tvm_could_not_read():
    kit.write_database("db", kit.network(2), *RIGHT)
    lines = Path("db", RECORDS).read_text().splitlines()
    Path("db", RECORDS).write_bytes(untidy([*lines, lines[0][:50]]))
    Path("model.json").write_text(tvm.ir.save_json(kit.network(2)))
    result = run("check", "model.json", "--tuning-log", "db", "--mode", "bisect", "--json")
    places = {k["kernel"]: k["record"]["line"] for k in result.data["tuning"][0]["kernels"]}
    assert (result.code, places) == (0, {"dense": 3, "pad": 4})
    assert f"db/{RECORDS}:5: it is cut off" in result.data["warnings"][0]


def test_an_audit_names_each_wrong_record_and_its_instruction():
    kit.write_database("db", kit.network(2), *MIXED)
    before = Path("db", RECORDS).read_bytes()
    result = run("tuning", "db", "--all", "--write-clean", "clean", "--json")
    assert result.code == 1
    assert rulings(result) == {1: "right", 2: "wrong", 3: "right", 4: "right", 5: "wrong"}
    records = result.data["records"]
    assert "sch.fuse_reduction_epilogue(" in records[1]["instruction"]
    assert "sch.reverse_compute_at(" in records[4]["instruction"]
    assert [record["line"] for record in records if record["is_best"]] == [2, 4]
    assert Path("db", RECORDS).read_bytes() == before
    with ms.database.JSONDatabase(work_dir="clean") as clean:
        assert len(clean) == 4
        assert apply(2).verdict == "clean"


def test_a_fault_in_the_real_lowering_is_found_and_what_cannot_be_run_is_unchecked():
    def scratch_shared_by_lanes(a):
        kept = te.compute((8,), lambda i: a[i] * 2, name="kept")
        return te.compute((8,), lambda i: kept[i] + 1, name="out")

    def calls_out(a):
        return te.compute(
            (8,), lambda i: tvm.tirx.call_extern("float32", "fabsf", a[i]), name="out"
        )

    def vectorise(schedule):
        _, lanes = schedule.split(schedule.get_loops("out")[0], [None, 4])
        schedule.compute_at("kept", lanes)
        schedule.vectorize(lanes)

    def unroll(schedule):
        schedule.unroll(schedule.get_loops("out")[0])

    Path("db").mkdir()
    database = ms.database.JSONDatabase(work_dir="db")
    for compute, steps in ((scratch_shared_by_lanes, vectorise), (calls_out, unroll)):
        a = te.placeholder((8,), name="a")
        kit.commit(database, tvm.IRModule({"main": te.create_prim_func([a, compute(a)])}), steps, 1)
    with Path("db", RECORDS).open("r+") as file:
        file.write(file.readlines()[0].replace("Vectorize", "FromANewerTvm"))
    result = run("tuning", "db", "--all", "--json")
    assert (result.code, rulings(result)) == (1, {1: "wrong", 2: "unchecked", 3: "unchecked"})
    assert result.data["records"][0]["pass"] == "tirx.VectorizeLoop"
    assert "not allowed to run code" in result.data["records"][1]["reason"]
    assert "cannot replay its trace" in result.data["records"][2]["reason"]


def test_databases_joined_with_cat_keep_their_own_workloads():
    kit.write_database("a", kit.network(1), *RIGHT)
    kit.write_database("b", kit.network(2), *RIGHT[::-1])
    Path("both").mkdir()
    for name in (RECORDS, WORKLOADS):
        Path("both", name).write_text("".join(Path(part, name).read_text() for part in "aba"))
    joined = Log.open(Path("both", WORKLOADS))
    apart = [record.workload for part in "aba" for record in Log.open(Path(part)).records()]
    assert [record.workload for record in joined.records()] == apart
    assert "several databases joined" in joined.warnings[0]


def test_a_record_for_a_gpu_is_audited_on_the_simulator_and_never_timed_there():
    def bound(schedule):
        for block in ("dot", "out"):
            schedule.bind(schedule.get_loops(block)[0], "threadIdx.x")

    gpu = tvm.target.Target("apple/m1-gpu", host="llvm")
    kit.write_database("db", kit.network(2), ("dense", bound, 1e-5), target=gpu)
    assert rulings(run("tuning", "db", "--json")) == {1: "right"}
    with pytest.raises(UsageError, match="cannot time a schedule"):
        run("tuning", "db", "--against", "db", "--device", "sim")


def test_a_comparison_weights_kernels_by_their_calls():
    kit.write_database("<a>", kit.network(2), *RIGHT)
    kit.write_database("b", kit.network(2), ("dense", kit.parallel, 3e-5))
    Path("model.json").write_text(tvm.ir.save_json(kit.network(2)))
    result = run("tuning", "<a>", "--against", "b", "--model", "model.json", "--json")
    pairs = {pair["workload"].split("+")[0]: pair for pair in result.data["workloads"]}
    dense, pad = pairs["dot"], pairs["doubled"]
    assert (result.code, dense["log"]["calls"], pad["log"]["calls"]) == (0, 2, 1)
    assert (dense["log"]["recorded_seconds"], dense["against"]["recorded_seconds"]) == (1e-5, 3e-5)
    assert pad["against"]["line"] is None
    timing = pad["against"]["measured"]
    assert 0 < timing["low"] <= timing["median"] <= timing["high"]
    page = Path(result.data["chart"]).read_text()
    assert page.count("<rect") == 4
    assert "&lt;a&gt;" in page and "<a>" not in page


def test_the_untuned_default_makes_the_same_calls_and_a_miss_is_a_warning():
    kit.write_database("db", kit.network(1), *RIGHT)
    Path("model.json").write_text(tvm.ir.save_json(kit.network(2)))
    result = run("tuning", "db", "--against", "default", "--model", "model.json", "--json")
    calls = {(pair["log"]["calls"], pair["against"]["calls"]) for pair in result.data["workloads"]}
    assert calls == {(2, 2), (1, 1)}
    assert result.data["warnings"] == [f"db matches nothing in the model: {OTHER_BATCH}."]


def test_another_tuners_log_is_refused_with_the_remedy():
    record = {"input": ["llvm", "t", [], {}], "config": {"entity": []}, "result": [[1.0], 0, 0, 0]}
    Path("old.log").write_text(json.dumps(record))
    with pytest.raises(UsageError, match="beside the TVM that wrote it"):
        run("tuning", "old.log")


def test_an_audit_on_a_cluster_gives_the_same_rulings(tmp_path):
    kit.write_database("db", kit.network(2), *MIXED)
    with dask_cluster(tmp_path / "cluster") as cluster:
        result = run("tuning", "db", "--all", "--scheduler", cluster.address, "--json")
    assert rulings(result) == {1: "right", 2: "wrong", 3: "right", 4: "right", 5: "wrong"}
    assert "sch.reverse_compute_at(" in result.data["records"][4]["instruction"]

"""The disk cache may make a check quicker, and may never change what it finds."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import tvm
from support.watching import blame, run_cli, statuses, watched
from tvm import te

from relaywatch import UsageError
from relaywatch.data.cache import CachePlace
from relaywatch.execute.cache.files import CacheFiles
from relaywatch.execute.jobs import RunKernel, RunProgram
from relaywatch.execute.pool.handle import Worker
from relaywatch.ir.compat import build_info
from relaywatch.ir.compat.registry import register_function
from relaywatch.ir.tir.nodes import rewrite, tir
from relaywatch.options.sizes import parse_size

CACHE = Path("cache")
ENTRIES = CACHE / "entries-1"


def kernel():
    data = te.placeholder((100, 100), name="data")
    doubled = te.compute(data.shape, lambda i, j: data[i, j] * 2)
    return tvm.IRModule({"main": te.create_prim_func([data, doubled])})


def storing(value, name="Edit"):
    def change(store):
        return tir.BufferStore(store.buffer, value(store.value), store.indices)

    def edit(module, _):
        main = module["main"]
        return tvm.IRModule({"main": main.with_body(rewrite(main.body, ["BufferStore"], change))})

    return tvm.transform.module_pass(edit, opt_level=0, name=name)


RIGHT = storing(lambda value: tir.Max(value, value - 1))
WRONG = storing(lambda value: value * 1.01)


@pytest.fixture
def executions(monkeypatch):
    """The jobs that reach a worker and run something, leaving out reruns, which always must."""
    seen, ask = [], Worker.ask

    def counted(self, job, *rest):
        if isinstance(job, RunKernel | RunProgram) and not job.variation.fresh:
            seen.append(job)
        return ask(self, job, *rest)

    monkeypatch.setenv("RELAYWATCH_CACHE", str(CACHE))
    monkeypatch.setattr(Worker, "ask", counted)
    return seen


def findings(report):
    return report.findings, statuses(report), report.warnings


def test_a_second_check_runs_nothing_again_and_finds_the_same(executions):
    first = watched(WRONG, kernel())
    assert executions
    executions.clear()
    assert findings(watched(WRONG, kernel())) == findings(first)
    assert blame(first) == ("drift", "Edit")
    assert executions == []


def test_a_pass_that_has_been_edited_is_not_given_its_old_verdict(executions):
    assert watched(RIGHT, kernel()).verdict == "clean"
    assert blame(watched(WRONG, kernel())) == ("drift", "Edit")
    assert watched(RIGHT, kernel(), seed=1).verdict == "clean"


def test_a_function_outside_the_snapshot_is_asked_again(executions):
    asking = storing(lambda value: value + tir.Cast("float32", tir.call_packed("test.offset")))
    data = te.placeholder((4,), name="data")
    small = tvm.IRModule({"main": te.create_prim_func([data, te.compute((4,), lambda i: data[i])])})
    verdicts = []
    for offset in (0, 1):
        register_function("test.offset", lambda offset=offset: offset)
        verdicts.append(watched(asking, small).verdict)
    assert verdicts == ["clean", "drift"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda content, other: content[: len(content) // 2],
        lambda content, other: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:],
        lambda content, other: b"",
        lambda content, other: other,
    ],
    ids=["cut off", "one bit flipped", "empty", "another entry"],
)
def test_a_damaged_entry_is_rebuilt(executions, damage):
    first = watched(WRONG, kernel())
    needed = len(executions)
    files = [path for path in ENTRIES.iterdir() if path.name != "written"]
    contents = [path.read_bytes() for path in files]
    for path, content, other in zip(files, contents, contents[1:] + contents[:1], strict=True):
        path.write_bytes(damage(content, other))
    assert findings(watched(WRONG, kernel())) == findings(first)
    assert len(executions) == 2 * needed
    watched(WRONG, kernel())
    assert len(executions) == 2 * needed


def test_another_build_of_tvm_shares_no_entry(executions, monkeypatch):
    watched(RIGHT, kernel())
    needed = len(executions)
    monkeypatch.setattr("relaywatch.check.memory_budget.build_fingerprint", lambda: "rebuilt")
    watched(RIGHT, kernel())
    assert len(executions) == 2 * needed


def test_an_edit_to_tvms_own_files_is_another_build(monkeypatch):
    Path("tvm").mkdir()
    monkeypatch.setattr(tvm, "__file__", str(Path("tvm/__init__.py").absolute()))
    prints = []
    for source in ("x = 1", "x = 22"):
        Path("tvm/legalize.py").write_text(source)
        prints.append(build_info.build_fingerprint.__wrapped__())
    assert prints[0] != prints[1]


def test_it_can_be_turned_off(executions, monkeypatch):
    assert blame(watched(WRONG, kernel(), cache=False)) == ("drift", "Edit")
    monkeypatch.setenv("RELAYWATCH_CACHE", "off")
    assert blame(watched(WRONG, kernel())) == ("drift", "Edit")
    assert not CACHE.exists()
    assert "off" in run_cli("cache").stdout


def test_it_is_private_and_one_that_others_can_write_to_is_not_used(executions):
    watched(RIGHT, kernel())
    needed = len(executions)
    assert {path.stat().st_mode & 0o077 for path in (ENTRIES, *ENTRIES.glob("?" * 32))} == {0}
    ENTRIES.chmod(0o777)
    report = watched(RIGHT, kernel())
    assert report.verdict == "clean"
    assert "other users have access" in report.warnings[0]
    assert len(executions) == 2 * needed


def test_clearing_removes_its_entries_and_nothing_else(executions):
    watched(RIGHT, kernel())
    (CACHE / "notes.txt").write_text("mine")
    assert ": 0 MB" not in run_cli("cache").stdout
    assert ": 0 MB of at most 4.0 GB" in run_cli("cache", "--clear").stdout
    assert (CACHE / "notes.txt").read_text() == "mine"


def test_it_stays_within_its_limit_and_drops_what_was_used_longest_ago():
    store = CacheFiles(CachePlace(CACHE, 400_000))
    assert store.problem() is None
    names = [f"{number:032x}" for number in range(100)]
    for number, name in enumerate(names):
        store.write(name, bytes(10_000))
        os.utime(ENTRIES / name, (number, number))
        assert store.read(names[0]) is not None
        assert store.size() < 400_000 * 1.1
    assert [store.read(name) is not None for name in (names[1], names[-1])] == [False, True]


def test_writers_that_share_it_and_are_killed_leave_only_whole_entries():
    code = """if True:
        import itertools, pathlib, sys
        from relaywatch.data.cache import CachePlace
        from relaywatch.execute.cache.files import CacheFiles
        store = CacheFiles(CachePlace(pathlib.Path("cache"), 20_000_000))
        assert store.problem() is None
        for turn in itertools.count():
            store.write(f"{turn % 40:032x}", bytes([turn % 40]) * 1_000_000)
            assert store.read(f"{turn % 7:032x}") in (None, bytes([turn % 7]) * 1_000_000)
            print(flush=True)
    """
    writers = [subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) for _ in "ab"]
    for writer in writers:
        assert len(writer.stdout.read(60)) == 60
    for writer in writers:
        writer.kill()
        assert writer.wait() == -9
    store = CacheFiles(CachePlace(CACHE, 20_000_000))
    found = {number: store.read(f"{number:032x}") for number in range(40)}
    assert any(found.values())
    assert all(body in (None, bytes([number]) * 1_000_000) for number, body in found.items())


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("4GB", 4 * 10**9),
        ("1.5 GiB", 3 << 29),
        ("500m", 5 * 10**8),
        (2e9, 2 * 10**9),
        ("6400", 6400),
    ],
)
def test_sizes_are_read_as_people_write_them(text, count):
    assert parse_size("memory", text) == count


@pytest.mark.parametrize("text", ["lots", "-1GB", "0", 4, True, float("nan")])
def test_a_bad_size_is_refused(text):
    with pytest.raises(UsageError, match="such as 4GB"):
        parse_size("memory", text)

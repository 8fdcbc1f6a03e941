"""RelayWatch removes and replaces only what it wrote, and only while that is as it wrote it."""

import json
import shutil
from pathlib import Path

import pytest
import tvm
from models.model_kit import cli
from support.either_ir import python_pass, small
from support.watching import TESTS, watched

from relaywatch import RelayWatch, UsageError, open_run
from relaywatch.data.cache import CachePlace
from relaywatch.execute.cache.files import CacheFiles
from relaywatch.reduce.repro.publish import require_own_files
from relaywatch.runfolder.folder import RunFolder
from relaywatch.sweep.results.folder import open_sweep, opened

SAVED = TESTS / "saved_runs"
ADDED = ["notes.txt", "weights/mine.bin", "inputs/mine.npz", "diffs/a/b", "snapshots/.hidden"]
ADDED += [f"weights/{'0' * 32}.txt", ".report.json.partial", "repro.py"]


def add(folder, *names):
    files = [Path(folder, name) for name in names]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("mine")
    return files


def are_intact(files):
    return all(file.exists() and file.read_text() == "mine" for file in files)


def files_in(folder):
    return {str(file.relative_to(folder)) for file in Path(folder).rglob("*") if file.is_file()}


def watch_into(out):
    return watched(python_pass("Harmless"), small(), out=out)


def blocks(watch, count):
    for _ in range(count):
        with tvm.transform.PassContext(instruments=[watch]):
            pass
    return [report.folder.name for report in watch.reports]


@pytest.fixture(params=["new", "format 1"])
def run(request):
    if request.param == "new":
        watch_into("run")
    else:
        shutil.copytree(SAVED / "format-1", "run")
    return Path("run")


def test_a_new_run_removes_all_of_the_old_one_and_nothing_that_was_added(run):
    mine = add(run, *ADDED)
    assert blocks(RelayWatch(out=run), 1) == ["run"]
    ours = {"report.json", "report.html", "journal.jsonl", ".relaywatch-files"}
    assert files_in(run) == {*ADDED, *ours}
    assert are_intact(mine)


@pytest.mark.parametrize("name", ["inputs/reference.npz", f"weights/{'0' * 32}.bin"])
def test_an_added_file_with_a_name_that_runs_use_is_refused(run, name):
    mine = add(run, name)
    with pytest.raises(UsageError, match=rf"{name} was not written by RelayWatch.*Move that away"):
        RelayWatch(out=run)
    assert are_intact(mine)


@pytest.mark.parametrize("name", ["report.html", "inputs/module0-entry0-call1.npz"])
def test_a_file_of_the_run_that_was_edited_is_refused(name):
    watch_into("run")
    add("run", name)
    with pytest.raises(UsageError, match="has been changed since"):
        RelayWatch(out="run")


@pytest.mark.parametrize("text", ["", "my diary\n", '{"tried": "relaywatch"}\n'])
def test_a_journal_of_the_users_is_refused(text):
    Path("journal.jsonl").write_text(text)
    with pytest.raises(UsageError, match=r"'journal\.jsonl' is not part of a RelayWatch run"):
        RelayWatch(out=".")


@pytest.mark.parametrize("name", ["weights", "journal.jsonl", "report.json"])
def test_a_link_in_a_run_is_neither_followed_nor_removed(run, name):
    (run / name).rename("moved")
    (run / name).symlink_to(Path("moved").absolute())
    before = files_in("moved")
    with pytest.raises(UsageError, match=name):
        RelayWatch(out=run)
    RunFolder(run).discard()
    assert (run / name).is_symlink() and Path("moved").exists() and files_in("moved") == before


def test_a_backup_made_of_hard_links_is_not_changed(run):
    Path("backup").hardlink_to(run / "journal.jsonl")
    before = Path("backup").read_bytes()
    blocks(RelayWatch(out=run), 1)
    assert Path("backup").read_bytes() == before


def test_later_blocks_skip_the_numbers_that_are_taken_and_reuse_their_own():
    mine = add(".", "exp-2/weights/mine.bin", "exp-2/report.json", "exp-3/notes.txt", "exp-5")
    watch_into("exp-6")  # a run that the user named
    for _ in range(2):
        assert blocks(RelayWatch(out="exp"), 3) == ["exp", "exp-4", "exp-7"]
    assert are_intact(mine) and open_run("exp-6").verdict == "clean"


def test_a_file_that_appears_once_the_watch_is_made_is_kept_and_the_build_goes_on():
    watch = RelayWatch(out="exp")
    early = add("exp", "journal.jsonl")
    with tvm.transform.PassContext(instruments=[watch]):
        python_pass("Harmless")(small())
        late = add("exp-2", "report.html")
    assert are_intact(early + late)
    assert (watch.report.verdict, watch.report.warning_codes) == ("clean", ("folder not written",))
    assert "report.html was not written by RelayWatch" in watch.report.warnings[0]


def test_a_discarded_run_leaves_the_users_files_or_else_nothing(run):
    shutil.copytree(run, "copy")
    mine = add(run, *ADDED)
    for folder in (run, Path("copy")):
        RunFolder(folder).discard()
    assert are_intact(mine) and files_in(run) == {*ADDED, ".relaywatch-files"}
    assert not Path("copy").exists()
    assert watch_into(run).verdict == "clean"


def test_an_edited_reproducer_outlives_a_new_run_and_stops_a_new_reduction(run):
    for name in ("repro.py", "issue.md"):
        RunFolder(run).write(name, b"generated")
    require_own_files(run)
    mine = add(run, "repro.py")
    with pytest.raises(UsageError, match=r"repro\.py .* has been changed since\. Move it away"):
        require_own_files(run)
    blocks(RelayWatch(out=run), 1)
    assert are_intact(mine) and not (run / "issue.md").exists()


def test_a_reproducer_from_before_the_manifest_is_kept_since_it_may_have_been_edited():
    shutil.copytree(SAVED / "format-1", "run")
    Path("run/reduced.json").write_text(json.dumps({"format": 1, "files": ["repro.py"]}))
    mine = add("run", "repro.py")
    blocks(RelayWatch(out="run"), 1)
    assert are_intact(mine) and not Path("run/reduced.json").exists()


def test_a_sweep_clears_only_its_own_files_from_a_runs_folder():
    shutil.copytree(SAVED / "sweep-format-1", "sweep")
    run = open_sweep(Path("sweep")).runs[1]
    with opened(Path("sweep"), "plan") as folder:
        place = folder.path / folder.place_of(run)
        mine = add(place, *ADDED)
        assert folder.obstacle(run) is None
        folder.clear(run)
        assert files_in(place) == {*ADDED, ".relaywatch-files"}
        folder.add_files(run, "a log", {})
        mine += add(place, "log.txt")
        assert "log.txt was not written by RelayWatch" in folder.obstacle(run)
        folder.clear(run)
        folder.manifest.write("index.html", b"generated")
    mine += add("sweep", "index.html")
    with pytest.raises(UsageError, match=r"index\.html was not"), opened(Path("sweep"), "plan"):
        pass
    assert are_intact(mine)


def test_clearing_the_cache_follows_no_link_and_keeps_other_files(monkeypatch):
    store = CacheFiles(CachePlace(Path("real"), 10**6))
    assert store.problem() is None
    store.write("a" * 32, b"entry")
    mine = add(".", "real/entries-1/partial-results", f"data/{'b' * 32}", "data/written")
    Path("linked").mkdir()
    Path("linked/entries-1").symlink_to(Path("data").absolute())
    for folder in ("real", "linked"):
        monkeypatch.setenv("RELAYWATCH_CACHE", folder)
        assert cli("cache", "--clear").code == 0
    assert are_intact(mine) and store.read("a" * 32) is None

"""Tasks on local processes and on Dask."""

import socket
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
import tvm
from support import cluster_tasks as tasks
from support.dask_cluster import dask_cluster

from relaywatch import RelayWatchError, UsageError
from relaywatch.cluster import remote, run_tasks
from relaywatch.process import limits


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with dask_cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_each_item_comes_back_with_its_result_and_an_error_is_raised():
    assert dict(run_tasks(tasks.square, range(5), jobs=2)) == {n: n * n for n in range(5)}
    with pytest.raises(UsageError, match="-1 is negative"):
        list(run_tasks(tasks.square, [-1]))


def test_a_task_whose_process_dies_is_tried_again_but_not_for_ever():
    items = [("once", 1), ("always", 9)]
    assert dict(run_tasks(tasks.die, items, if_lost=lambda _, why: why)) == {
        ("once", 1): "survived",
        ("always", 9): "its process died (Killed), in each of 3 attempts",
    }
    assert Path("always").read_text() == "xxx"


def test_tasks_that_do_not_fit_in_memory_together_run_in_turn():
    too_much = 2 * limits.spare_memory()
    done = run_tasks(tasks.span, range(2), jobs=2, memory_of=lambda _: too_much)
    first, second = sorted(span for _, span in done)
    assert first[1] <= second[0]


@pytest.mark.parametrize("on_dask", [False, True])
def test_stopping_early_ends_what_the_tasks_started(on_dask, cluster, tmp_path):
    file = tmp_path / "pid"
    scheduler = cluster.address if on_dask else None
    results = run_tasks(tasks.linger, [str(file), None], scheduler=scheduler, jobs=2)
    assert next(results) == (None, None)
    wait_until(file.exists)
    results.close()
    wait_until(lambda: has_ended(int(file.read_text())))


def test_a_worker_with_another_tvm_is_refused_before_any_task_runs(cluster, monkeypatch, tmp_path):
    theirs = tvm.__version__
    monkeypatch.setattr(tvm, "__version__", "0.1.2")
    with pytest.raises(UsageError, match=r"The worker at tcp://127\.0\.0\.1:") as refusal:
        list(run_tasks(tasks.die, [(str(tmp_path / "ran"), 0)], scheduler=cluster.address))
    assert f"has TVM {theirs}" in str(refusal.value)
    assert "but this machine has 0.1.2" in str(refusal.value)
    assert not (tmp_path / "ran").exists()


def test_a_cluster_without_workers_is_an_error_in_the_end(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(remote, "SECONDS_WITHOUT_WORKERS", 0)
    with dask_cluster(tmp_path, 0) as empty, pytest.raises(UsageError, match="has had no worker"):
        list(run_tasks(tasks.square, [1], scheduler=empty.address))
    assert "Waiting for a worker" in capsys.readouterr().err


def test_losing_the_scheduler_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "CONNECT_SECONDS", 2)

    def items():
        stack.close()
        yield 1

    with ExitStack() as stack, pytest.raises(RelayWatchError, match="went away"):
        address = stack.enter_context(dask_cluster(tmp_path, 0)).address
        list(run_tasks(tasks.square, items(), scheduler=address))


def test_an_address_with_no_scheduler_is_an_error(monkeypatch):
    monkeypatch.setattr(remote, "CONNECT_SECONDS", 0.3)
    with socket.socket() as ours:  # bound, so that nothing else can be listening there
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(RelayWatchError, match="Cannot reach a Dask scheduler"):
            list(run_tasks(tasks.square, [1], scheduler=f"127.0.0.1:{ours.getsockname()[1]}"))
    with pytest.raises(UsageError, match="--scheduler is empty"):
        list(run_tasks(tasks.square, [1], scheduler=""))

"""Where workers come from, how long they last, and what happens when none can be had."""

import os
from contextlib import closing

import psutil
import pytest
from support.processes import has_ended

from relaywatch.data.snapshot import Snapshot
from relaywatch.execute.jobs import GetSignatures, Signatures
from relaywatch.execute.pool import Pool, idle

JOB = GetSignatures(Snapshot(None, {}))


def new_pool():
    """A pool, and the process that its workers are forked from."""
    idle.IDLE_WORKERS.retire_all()
    known = psutil.Process().children()
    pool = Pool(1)
    (server,) = (child for child in psutil.Process().children() if child not in known)
    return pool, server


def test_workers_serve_the_next_check_and_end_when_none_comes(monkeypatch):
    pool, server = new_pool()
    with closing(pool):
        assert pool.ask(JOB) == Signatures({})
        (worker,) = server.children()
    with closing(Pool(1)) as later:
        pool.cancel()  # too late to concern it
        assert later.ask(JOB) == Signatures({})
        assert server.children() == [worker]
        monkeypatch.setattr(idle, "IDLE_SECONDS", 0.01)
    assert has_ended(worker.pid)
    assert has_ended(server.pid)


def test_no_worker_is_a_fork_once_a_gpu_is_wanted():
    pool, server = new_pool()
    with closing(pool):
        pool.ask(JOB)
    with closing(Pool(1)) as pool:
        pool.prepare_for_gpu()
        assert (pool.ask(JOB), server.children()) == (Signatures({}), [])
        pool.cancel()


def test_a_check_goes_on_if_the_fork_server_is_killed():
    pool, server = new_pool()
    with closing(pool):
        assert pool.ask(JOB) == Signatures({})
        (worker,) = server.children()
        server.kill()
        assert has_ended(worker.pid)
        assert pool.ask(JOB) == Signatures({})


def test_a_fork_of_the_users_process_gets_workers_of_its_own():
    with closing(Pool(1)) as pool:
        pool.ask(JOB)
    if (fork := os.fork()) == 0:
        try:
            own = Pool(1)
            os._exit(own.ask(JOB) != Signatures({}) or not psutil.Process().children())
        finally:
            os._exit(2)
    assert os.waitpid(fork, 0)[1] == 0
    with closing(Pool(1)) as pool:
        assert pool.ask(JOB) == Signatures({})


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("raise ImportError('no such library')", "no such library"),
        ("import os; os.abort()", "no worker process could be started: it dies of SIGABRT"),
    ],
)
def test_a_library_that_cannot_be_imported_is_named_in_the_failure(
    source, reason, tmp_path, monkeypatch
):
    (tmp_path / "tvm.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    pool, _ = new_pool()
    with closing(pool):
        failure = pool.ask(JOB)
        pool.cancel()
    assert reason in failure.reason

"""The one way to call a child process: its results, its errors, its deaths and its deadline."""

import ctypes
import gc
import operator
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support.processes import has_ended

from relaywatch.options import parse_count
from relaywatch.process.child import Child, TaskEnd, TaskFailed, serve_calls
from relaywatch.process.forkserver import ForkedChild, ForkServer, ServerDied, note
from relaywatch.process.launch import ExitStatus, python_command, run_command

SEGFAULT = ExitStatus(-11)
ENDINGS = [
    (partial(operator.truediv, 1, 0), TaskEnd.RAISED, None),
    (partial(parse_count, "jobs", 0, 1), TaskEnd.REFUSED, None),
    (partial(ctypes.string_at, 0), TaskEnd.DIED, SEGFAULT),
    (partial(os._exit, 7), TaskEnd.DIED, ExitStatus(7)),
]


def start_sleeper():
    return subprocess.Popen(["sleep", "600"]).pid


def note_and_die():
    note("last words")
    ctypes.string_at(0)


@pytest.fixture
def child():
    with closing(Child()) as running:
        yield running


@pytest.mark.parametrize(
    ("task", "end", "status"), [*ENDINGS, (partial(sys.exit, 5), TaskEnd.DIED, ExitStatus(5))]
)
def test_a_child_says_how_a_call_ended_and_survives_an_exception(child, task, end, status):
    assert child.call(os.getppid) == os.getpid()
    with pytest.raises(TaskFailed) as caught:
        child.call(task)
    assert (caught.value.end, caught.value.status) == (end, status)
    assert child.is_alive == (status is None)


def test_at_its_deadline_a_child_is_killed_with_all_that_it_started(child):
    sleeper = child.call(start_sleeper)
    with pytest.raises(TaskFailed) as caught:
        child.call(time.sleep, 600, seconds=0.2)
    assert caught.value.end is TaskEnd.TIMED_OUT
    assert not child.is_alive
    assert has_ended(sleeper)


def test_a_busy_child_ends_with_its_parent_and_removes_its_scratch_folder():
    code = (
        "import os, tempfile, time\n"
        "from relaywatch.process.child import Child\n"
        "child = Child(has_scratch=True)\n"
        "print(child.call(os.getpid), child.call(tempfile.gettempdir), flush=True)\n"
        "child.submit(time.sleep, 600)\n"
        "os._exit(0)"
    )
    pid, scratch = run_command(python_command(code), 120).stdout.decode().split()
    assert has_ended(int(pid))
    assert scratch != tempfile.gettempdir()
    assert not Path(scratch).exists()


def test_a_fork_server_outlives_each_way_that_a_task_can_fail():
    with closing(ForkServer(gc.disable)) as server:
        for task, end, status in [*ENDINGS, (partial(time.sleep, 600), TaskEnd.TIMED_OUT, None)]:
            with pytest.raises(TaskFailed) as caught:
                server.call(task, 0.2 if end is TaskEnd.TIMED_OUT else 60)
            assert (caught.value.end, caught.value.status) == (end, status)
        with pytest.raises(TaskFailed) as caught:
            server.call(note_and_die, 60)
        assert caught.value.notes == ("last words",)
        server.call(gc.enable, 60)
        assert server.call(gc.isenabled, 60) is False  # the warm-up lasts, and a task's change not


def test_a_command_gives_the_end_of_its_output_and_its_status():
    done = run_command(["sh", "-c", "cat; echo no >&2; exit 4"], 60, stdin=b"abcdef", most_bytes=3)
    assert (done.status, done.stdout, done.stderr) == (ExitStatus(4), b"def", b"no\n")


def test_a_late_command_is_killed_with_all_that_it_started_and_its_output_is_kept():
    done = run_command(["sh", "-c", "sleep 600 & echo $!; wait"], 2)
    assert done.status is None
    assert has_ended(int(done.stdout))


def draw():
    return np.random.random()


@pytest.fixture
def server():
    with closing(ForkServer(gc.disable)) as running:
        yield running


@pytest.mark.parametrize(("task", "end", "status"), ENDINGS)
def test_a_forked_child_says_how_a_call_ended_and_spares_its_siblings(server, task, end, status):
    first, second = ForkedChild(server, serve_calls), ForkedChild(server, serve_calls)
    with closing(first), closing(second):
        with pytest.raises(TaskFailed) as caught:
            first.call(task)
        assert (caught.value.end, caught.value.status) == (end, status)
        assert first.is_alive == (status is None)
        assert second.call(gc.isenabled) is False


def test_a_forked_child_is_killed_with_all_that_it_started(server):
    with closing(ForkedChild(server, serve_calls)) as fork:
        started = fork.call(os.getpid), fork.call(start_sleeper)
    assert all(map(has_ended, started))
    assert server.is_alive


def test_forks_draw_different_random_numbers(server):
    server.ask(draw)
    with closing(ForkedChild(server, serve_calls)) as fork:
        assert len({fork.call(draw), server.call(draw, 60), server.call(draw, 60)}) == 3


def test_a_busy_fork_ends_with_its_server(server):
    with closing(ForkedChild(server, serve_calls)) as fork:
        fork.submit(time.sleep, 600)
        server.kill()
        with pytest.raises(TaskFailed) as caught:
            fork.result(60)
    assert caught.value.status.was_killed
    with pytest.raises(ServerDied):
        ForkedChild(server, serve_calls)

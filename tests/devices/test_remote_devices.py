"""Snapshots on the far side of TVM's RPC."""

import gc
import weakref

import pytest
import rpc_kit
import tvm
from rpc_kit import HOST, Cable
from support.watching import blame, statuses, watched
from tvm import te

from relaywatch.ir.tir.lowering.targets import host_target
from relaywatch.ir.tir.nodes import rewrite, tir

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server():
    with rpc_kit.server() as running:
        yield running


def kernel():
    data = te.placeholder((8,), name="data")
    return tvm.IRModule(
        {"main": te.create_prim_func([data, te.compute((8,), lambda i: data[i] * 3)])}
    )


def storing(name, value):
    def change(store):
        return tir.BufferStore(store.buffer, value(store.value), store.indices)

    def plant(module, _):
        main = module["main"]
        return tvm.IRModule({"main": main.with_body(rewrite(main.body, ["BufferStore"], change))})

    return tvm.transform.module_pass(plant, opt_level=0, name=name)


RIGHT = storing("Right", lambda value: tir.Max(value, value - 1))
ALSO_RIGHT = storing("AlsoRight", lambda value: tir.Min(value, value + 1))
WRONG = storing("Wrong", lambda value: value * 1.01)
PIPELINE = tvm.transform.Sequential([RIGHT, WRONG, ALSO_RIGHT])


def build(module):
    return (getattr(tvm, "compile", None) or tvm.build)(module, target=host_target(3))


def test_a_whole_compile_is_checked_on_a_server(server):
    report = watched(build, kernel(), device=f"rpc://{HOST}:{server.port}")
    assert report.verdict == "clean"
    assert set(statuses(report).values()) == {"exact"}
    assert "codegen" in statuses(report)
    assert report.environment["device"] == "remote cpu:0"


@pytest.mark.parametrize("form", [lambda session: session, lambda session: session.cpu()])
def test_the_users_own_session_is_used_and_left_open(server, form):
    session = tvm.rpc.connect(HOST, server.port)
    report = watched(PIPELINE, kernel(), device=form(session))
    session.upload(bytearray(b"still open"), "note")
    held = weakref.ref(session)
    del session
    gc.collect()
    assert held() is None  # or the server would take no one else
    assert blame(report) == ("drift", "Wrong")
    assert report.environment["device"] == "remote cpu:0"


def test_a_kernel_for_another_machine_is_sent_as_objects_and_a_refusal_blames_no_pass(server):
    def cross_compile(module):
        target = tvm.target.Target({"kind": "llvm", "mtriple": "aarch64-linux-gnu"})
        return (getattr(tvm, "compile", None) or tvm.build)(module, target=target)

    report = watched(cross_compile, kernel(), device=f"rpc://{HOST}:{server.port}")
    assert blame(report) == ("inconclusive", None)
    assert "the remote machine cannot load it" in report.reason


def test_a_device_is_requested_from_a_tracker():
    with (
        rpc_kit.tracker() as tracker,
        rpc_kit.server(key="board", tracker_addr=(HOST, tracker.port)),
    ):
        report = watched(PIPELINE, kernel(), device=f"tracker://{HOST}:{tracker.port}/board/cpu")
    assert blame(report) == ("drift", "Wrong")
    assert report.environment["device"] == "remote cpu:0"


def test_a_dropped_connection_is_opened_again(server):
    cable = Cable(server.port, lambda uploads: uploads == 2)
    report = watched(PIPELINE, kernel(), device=cable.address)
    assert cable.cuts == 1
    assert statuses(report) == {"Right": "exact", "Wrong": "drift", "AlsoRight": "exact"}


def test_a_connection_that_stays_down_blames_no_pass(server):
    cable = Cable(server.port, lambda uploads: uploads == 2, for_good=True)
    report = watched(tvm.transform.Sequential([RIGHT, ALSO_RIGHT]), kernel(), device=cable.address)
    assert blame(report) == ("inconclusive", None)
    assert "cannot be reached" in report.reason


def test_a_snapshot_that_always_loses_the_connection_is_skipped_and_the_check_goes_on(server):
    cable = Cable(server.port, lambda uploads: uploads in (2, 3, 4))
    report = watched(
        tvm.transform.Sequential([RIGHT, ALSO_RIGHT, WRONG]), kernel(), device=cable.address
    )
    assert statuses(report) == {"Right": "skipped", "AlsoRight": "exact", "Wrong": "drift"}
    assert "or a kernel crashed it" in report.steps[1].reason


def test_with_no_server_the_cpu_checks_what_it_can_and_the_run_is_not_clean():
    address = f"rpc://{HOST}:{rpc_kit.unused_port()}"
    report = watched(RIGHT, kernel(), device=address)
    assert (report.verdict, statuses(report)) == ("inconclusive", {"Right": "exact"})
    assert "cannot be reached" in report.reason
    assert blame(watched(WRONG, kernel(), device=address)) == ("drift", "Wrong")

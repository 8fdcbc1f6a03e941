"""`relaywatch doctor`: runs the probes of `ir/selftest.py`, with a remedy for each failure."""

from __future__ import annotations

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass

import typer
from rich.text import Text

from relaywatch.ir import selftest
from relaywatch.ir.compat import INSTALL_TVM
from relaywatch.ir.selftest import ProbeResult
from relaywatch.process.child import Child, TaskFailed
from relaywatch.report.text import terminal

_PROBE_SECONDS = 300


@dataclass(frozen=True)
class _Check:
    title: str
    probe: Callable[[], str]
    remedy: str  # for a failure that does not name its own


_CHECKS = (
    _Check("TVM", selftest.tvm_version, f"Install a supported one: {INSTALL_TVM}"),
    _Check(
        "tvm-ffi",
        selftest.saving,
        "TVM and its FFI library do not match. With TVM's wheel, run: pip install "
        "'apache-tvm-ffi==0.1.14.post1'. With a source build, install its 3rdparty/tvm-ffi.",
    ),
    _Check("LLVM", selftest.llvm, f"Rebuild TVM with USE_LLVM=ON, or use the wheel: {INSTALL_TVM}"),
    _Check(
        "devices",
        selftest.devices,
        "Check the device's driver, or rebuild TVM without that device.",
    ),
)


def command() -> None:
    """Check TVM, tvm-ffi, LLVM and the devices, and say how to mend each fault."""
    is_healthy = True
    for check, result in _results():
        is_healthy &= result.is_ok
        mark = ("✓", "green") if result.is_ok else ("✗", "red")
        lines = [result.detail, *([] if result.is_ok or result.has_remedy else [check.remedy])]
        text = f"\n{'':12}".join(map(terminal.inert, lines))
        terminal.write(Text.assemble(mark, f" {check.title:10}", text), sys.stdout)
    raise typer.Exit(0 if is_healthy else 1)


def _results() -> Iterator[tuple[_Check, ProbeResult]]:
    """Run the probes in a child process, and in a new one after each that crashes or hangs."""
    pending = list(_CHECKS)
    while pending:
        with closing(Child(environment={})) as child:
            while pending:
                check = pending.pop(0)
                result = _probe(child, check)
                yield check, result
                if check is _CHECKS[0] and not result.is_ok:
                    return  # the others need a TVM
                if not child.is_alive:
                    break


def _probe(child: Child, check: _Check) -> ProbeResult:
    try:
        return child.call(selftest.run_probe, check.probe, seconds=_PROBE_SECONDS)
    except TaskFailed as failure:
        code = -signal.SIGKILL if failure.status is None else failure.status.code
        return ProbeResult(False, f"the test crashed or hung (status {code})")

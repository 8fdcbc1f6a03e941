"""`relaywatch doctor`."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import typer
from rich.text import Text

from relaywatch.ir.compat import INSTALL_TVM
from relaywatch.process.launch import start_python
from relaywatch.report.text import terminal

_PROBE_SECONDS = 300
_PROBES = """
from relaywatch.errors import RelayWatchError, brief
from relaywatch.ir import selftest
for name in sys.argv[1:]:
    try:
        print("\\nrelaywatch: ok", getattr(selftest, name)(), flush=True)
    except RelayWatchError as error:
        print("\\nrelaywatch: advice", error, flush=True)
    except Exception as error:
        print("\\nrelaywatch: fault", brief(error), flush=True)
"""


@dataclass(frozen=True)
class _Check:
    title: str
    probe: str
    remedy: str


_CHECKS = (
    _Check("TVM", "tvm_version", f"Install a supported one: {INSTALL_TVM}"),
    _Check(
        "tvm-ffi",
        "saving",
        "TVM and its FFI library do not match. With TVM's wheel, run: pip install "
        "'apache-tvm-ffi==0.1.14.post1'. With a source build, install its 3rdparty/tvm-ffi.",
    ),
    _Check("LLVM", "llvm", f"Rebuild TVM with USE_LLVM=ON, or use the wheel: {INSTALL_TVM}"),
    _Check("devices", "devices", "Check the device's driver, or rebuild TVM without that device."),
)


def command() -> None:
    """Check TVM, tvm-ffi, LLVM and the devices, and say how to mend each fault."""
    is_healthy = True
    for check, state, detail in _results():
        is_healthy &= state == "ok"
        mark = ("✓", "green") if state == "ok" else ("✗", "red")
        lines = [detail.removesuffix(" Run `relaywatch doctor`.")]
        lines += [check.remedy] if state == "fault" or lines != [detail] else []
        text = f"\n{'':12}".join(map(terminal.inert, lines))
        terminal.write(Text.assemble(mark, f" {check.title:10}", text), sys.stdout)
        if state != "ok" and check is _CHECKS[0]:
            break
    raise typer.Exit(0 if is_healthy else 1)


def _results() -> Iterator[tuple[_Check, str, str]]:
    """One process runs the probes until one kills it, and another goes on from there."""
    pending = list(_CHECKS)
    while pending:
        arguments = [check.probe for check in pending]
        process = start_python(
            _PROBES, arguments, {}, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        try:
            output = process.communicate(timeout=_PROBE_SECONDS)[0]
        except subprocess.TimeoutExpired:
            process.kill()
            output = process.communicate()[0]
        for line in output.decode(errors="replace").splitlines():
            if line.startswith("relaywatch: ") and pending:
                _, state, detail = line.split(" ", 2)
                yield pending.pop(0), state, detail
        if pending:
            yield pending.pop(0), "fault", f"the test crashed or hung (status {process.returncode})"

"""Which TVM is installed."""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import os
import platform
import re
from functools import cache
from typing import Any

from relaywatch.errors import UnsupportedTVMError, brief

INSTALL_TVM = "pip install 'apache-tvm>=0.26,<0.28' 'apache-tvm-ffi==0.1.14.post1'"


def require_tvm() -> Any:
    """The `tvm` module, or an error that says what to install."""
    if importlib.util.find_spec("tvm") is None:
        raise UnsupportedTVMError(
            f"RelayWatch needs Apache TVM, which is not installed. Run: {INSTALL_TVM}"
        )
    try:
        tvm = importlib.import_module("tvm")
    except Exception as error:
        raise UnsupportedTVMError(
            f"TVM is installed but does not import ({brief(error)}). Run `relaywatch doctor`."
        ) from error
    if not hasattr(getattr(getattr(tvm, "ir", None), "instrument", None), "pass_instrument"):
        raise UnsupportedTVMError(
            f"TVM {getattr(tvm, '__version__', '(unknown version)')} has no pass instruments, so "
            "its passes cannot be watched. RelayWatch needs TVM 0.8 or later."
        )
    if problem := broken_pairing():
        raise UnsupportedTVMError(problem)
    return tvm


def broken_pairing() -> str | None:
    """TVM's wheels accept later releases of tvm-ffi, with which saving a module crashes."""
    wheel, ffi = package_version("apache-tvm"), package_version("apache-tvm-ffi")
    if wheel is None or ffi is None or "dev" in wheel or not has_tirx():
        return None
    if _release(wheel) >= (0, 28) or _release(ffi) < (0, 1, 15):
        return None
    working = "0.1.12" if _release(wheel) < (0, 26) else "0.1.14.post1"
    return (
        f"apache-tvm {wheel} segfaults with apache-tvm-ffi {ffi} when a module is saved. "
        f"Run: pip install 'apache-tvm-ffi=={working}'"
    )


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


@cache
def has_module(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


def has_tirx() -> bool:
    """TVM 0.25 split `tvm.tir` in two, and changed most of its nodes."""
    return has_module("tvm.tirx")


def has_autotvm() -> bool:
    """Whether this TVM has AutoTVM and auto_scheduler, which left with Relay."""
    return has_module("tvm.autotvm")


def supports_meta_schedule() -> bool:
    """Whether RelayWatch can use this TVM's MetaSchedule databases."""
    return has_tirx()


def package_version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def environment() -> dict[str, str]:
    """What a reader of a report needs to know about where it was made."""
    found = {
        "relaywatch": package_version("relaywatch"),
        "tvm": require_tvm().__version__,
        "tvm-ffi": package_version("apache-tvm-ffi"),
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
    }
    return {name: version for name, version in found.items() if version}

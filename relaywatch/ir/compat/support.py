"""Decides whether RelayWatch can work with the installed TVM, and says what to do if it cannot."""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from relaywatch.errors import UnsupportedTVMError, brief
from relaywatch.ir.compat.features import has_relay, has_supported_relax, has_tvm_ffi

INSTALL_TVM = "pip install 'apache-tvm>=0.26,<0.28' 'apache-tvm-ffi==0.1.14.post1'"
_FIRST_WITHOUT_RELAY, _FIRST_WITH_RELAX = (0, 20), (0, 26)


@dataclass(frozen=True)
class TVMProblem:
    """Why the installed TVM cannot be used.

    `message` ends with the remedy, unless the cause is an `import_error` that is not understood.
    """

    message: str
    import_error: Exception | None = None


def require_tvm() -> Any:
    """Return the `tvm` module, or raise `UnsupportedTVMError` with the cause and the remedy."""
    problem = find_problem()
    if problem is None:
        return importlib.import_module("tvm")
    advice = "" if problem.import_error is None else " Run `relaywatch doctor`."
    raise UnsupportedTVMError(problem.message + advice) from problem.import_error


def find_problem() -> TVMProblem | None:
    """Import TVM, and return the reason that RelayWatch cannot use it, if there is one."""
    spec = importlib.util.find_spec("tvm")
    if spec is None:
        return TVMProblem(
            f"RelayWatch needs Apache TVM, which is not installed. Run: {INSTALL_TVM}"
        )
    try:
        tvm = importlib.import_module("tvm")
    except Exception as error:
        # A plain install of the 0.25 wheel does not import, and repairing it would not help.
        wheel = _wheel_version(spec.origin)
        if wheel is not None and _FIRST_WITHOUT_RELAY <= _release(wheel) < _FIRST_WITH_RELAX:
            return _between_relay_and_relax(wheel)
        return TVMProblem(f"TVM is installed but does not import ({brief(error)}).", error)
    version = getattr(tvm, "__version__", "(unknown version)")
    if not hasattr(getattr(getattr(tvm, "ir", None), "instrument", None), "pass_instrument"):
        return TVMProblem(
            f"TVM {version} has no pass instruments, so its passes cannot be watched. "
            "RelayWatch needs TVM 0.8 or later."
        )
    if not has_relay() and not has_supported_relax():
        return _between_relay_and_relax(version)
    return _ffi_mismatch()


def package_version(name: str) -> str | None:
    """Return the version of an installed distribution, or None if it is not installed."""
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def _between_relay_and_relax(version: str) -> TVMProblem:
    return TVMProblem(
        f"TVM {version} is not supported: it has no Relay, and its Relax predates the 0.26 "
        f"release. For Relay, use TVM 0.8 to 0.19. For Relax, run: {INSTALL_TVM}"
    )


def _wheel_version(origin: str | None) -> str | None:
    """Return the wheel's version, unless another TVM comes before it on the path."""
    try:
        wheel = importlib.metadata.distribution("apache-tvm")
    except importlib.metadata.PackageNotFoundError:
        return None
    own = Path(str(wheel.locate_file("tvm/__init__.py")))
    return wheel.version if origin and Path(origin).resolve() == own.resolve() else None


def _ffi_mismatch() -> TVMProblem | None:
    """Return a problem if this tvm-ffi crashes with this TVM wheel, which accepts it anyway."""
    wheel, ffi = package_version("apache-tvm"), package_version("apache-tvm-ffi")
    if wheel is None or ffi is None or "dev" in wheel or not has_tvm_ffi():
        return None
    if _release(wheel) >= (0, 28) or _release(ffi) < (0, 1, 15):
        return None
    return TVMProblem(
        f"apache-tvm {wheel} segfaults with apache-tvm-ffi {ffi} when a module is saved. "
        "Run: pip install 'apache-tvm-ffi==0.1.14.post1'"
    )


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))

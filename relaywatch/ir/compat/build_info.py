"""Describes the build of TVM and the machine, for reports, sweeps and the cache."""

from __future__ import annotations

import importlib
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import relaywatch
from relaywatch.data.device import TargetText
from relaywatch.data.tensors import digest_of
from relaywatch.ir.compat.support import package_version, require_tvm

_PACKAGES = ("relaywatch", "apache-tvm-ffi", "numpy", "ml_dtypes")
_NO_CODE = ("__pycache__", "3rdparty", "include", "src", "web")
_CPU_FIELDS = ("model name", "flags", "Features", "CPU part")


@dataclass(frozen=True)
class BuildInfo:
    """The TVM that this process has imported, the packages beside it, and the machine."""

    version: str
    commit: str | None  # as the library reports it
    wheel_commit: str | None  # as the Python package does
    llvm: str | None  # the major version
    folder: Path  # of the Python package
    packages: dict[str, str | None]  # the version of each of `_PACKAGES`
    python: str
    platform: str
    cpu: tuple[str, ...]  # the lines of /proc/cpuinfo that give its model and its features

    @staticmethod
    def current() -> BuildInfo:
        """Describe the installed TVM. Raises `UnsupportedTVMError`."""
        tvm, commit = require_tvm(), ""
        with suppress(Exception):  # not every build records it
            commit = str(importlib.import_module("tvm.support").libinfo()["GIT_COMMIT_HASH"])
        llvm = tvm.get_global_func("target.llvm_version_major", allow_missing=True)
        cpu = (line for line in _lines("/proc/cpuinfo") if line.startswith(_CPU_FIELDS))
        return BuildInfo(
            version=str(tvm.__version__),
            commit=commit if commit.isalnum() else None,
            wheel_commit=getattr(getattr(tvm, "_version", None), "commit_id", None),
            llvm=None if llvm is None else str(llvm()),
            folder=Path(tvm.__file__).parent,
            packages={name: package_version(name) for name in _PACKAGES},
            python=platform.python_version(),
            platform=f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
            cpu=tuple(dict.fromkeys(cpu)),
        )

    @property
    def cpu_model(self) -> str:
        """The processor's name."""
        models = (line.partition(": ")[2] for line in self.cpu if line.startswith("model name"))
        return next(models, None) or platform.processor() or platform.machine()

    def files(self) -> set[str]:
        """Return TVM's Python files and libraries. A source build keeps the latter elsewhere."""
        return {*_code_in(self.folder), *_loaded_libraries("libtvm")}


def environment() -> dict[str, str]:
    """Return what a report says about where it was made. The keys are saved."""
    build = BuildInfo.current()
    return _known(
        {
            "relaywatch": build.packages["relaywatch"],
            "tvm": build.version,
            "tvm-ffi": build.packages["apache-tvm-ffi"],
            "python": build.python,
            "platform": build.platform,
        }
    )


def versions() -> dict[str, str]:
    """Return the releases in use, which do not depend on the hardware. The keys are saved."""
    build = BuildInfo.current()
    return _known(
        {
            "RelayWatch": build.packages["relaywatch"],
            "TVM": build.version + (f" ({build.commit[:9]})" if build.commit else ""),
            "tvm-ffi": build.packages["apache-tvm-ffi"],
        }
    )


def bug_report_facts(target: TargetText | None) -> dict[str, str]:
    """Return what a bug report says in addition to `environment`."""
    build = BuildInfo.current()
    return _known(
        {
            "commit": build.commit or build.wheel_commit or "not recorded in this build",
            "llvm": build.llvm,
            "target": "none was in scope" if target is None else target.text,
            "cpu": build.cpu_model,
        }
    )


def tvm_files() -> list[Path]:
    """Return TVM's Python files and libraries, which can change while its version does not."""
    return sorted(map(Path, BuildInfo.current().files()))


@cache
def build_fingerprint() -> str:
    """Return a digest of all that a cached result depends on, besides its snapshot and inputs.

    A version is not enough: people who work on TVM rebuild it, and edit its Python.
    """
    build = BuildInfo.current()
    ours = _code_in(Path(relaywatch.__file__).parent)
    facts: list[object] = [sys.version, build.version, build.packages, sorted(build.cpu)]
    for file in sorted({*build.files(), *ours, *_loaded_libraries("libLLVM")}):
        with suppress(OSError):
            found = os.stat(file)  # noqa: PTH116 (a `Path` for each would take four times as long)
            facts.append(f"{file} {found.st_size} {found.st_mtime_ns}")
    return digest_of(ascii(facts).encode())


def mapped_files() -> set[str]:
    """Return the files that this process has mapped, such as its libraries. Empty but on Linux."""
    return {line.split(None, 5)[-1] for line in _lines("/proc/self/maps")}


def _known(facts: dict[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in facts.items() if value}


def _code_in(package: Path) -> Iterator[str]:
    for folder, inner, names in os.walk(package):
        inner[:] = [name for name in inner if name not in _NO_CODE]
        yield from (f"{folder}/{name}" for name in names if name.endswith((".py", ".so", ".dylib")))


def _loaded_libraries(prefix: str) -> list[str]:
    paths = (Path(file) for file in mapped_files() if prefix in file)
    return [str(path) for path in paths if path.name.startswith(prefix) and path.is_file()]


def _lines(path: str) -> list[str]:
    try:
        return Path(path).read_text(errors="surrogateescape").splitlines()
    except OSError:
        return []

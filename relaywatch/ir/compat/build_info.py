"""All that a cached result depends on besides the snapshot and its inputs."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import relaywatch
from relaywatch.data.tensors import digest_of
from relaywatch.ir.compat.features import package_version, require_tvm

_PACKAGES = ("apache-tvm-ffi", "numpy", "ml_dtypes")
_NO_CODE = ("__pycache__", "3rdparty", "include", "src", "web")
_CPU_FIELDS = ("model name", "flags", "Features", "CPU part")


@cache
def build_fingerprint() -> str:
    """A version is not enough: people who work on TVM rebuild it, and edit its Python."""
    tvm = require_tvm()
    folders = [Path(tvm.__file__).parent, Path(relaywatch.__file__).parent]
    files = sorted({*(f for folder in folders for f in _code_in(folder)), *_libraries()})
    facts = [sys.version, tvm.__version__, *map(package_version, _PACKAGES), *_cpu()]
    for file in files:
        with suppress(OSError):
            found = Path(file).stat()
            facts.append(f"{file} {found.st_size} {found.st_mtime_ns}")
    return digest_of(ascii(facts).encode())


def _code_in(package: Path) -> Iterator[str]:
    for folder, inner, names in os.walk(package):
        inner[:] = [name for name in inner if name not in _NO_CODE]
        yield from (f"{folder}/{name}" for name in names if name.endswith((".py", ".so", ".dylib")))


def mapped_files() -> set[str]:
    """Those that this process has in its memory, such as its libraries."""
    return {line.split(None, 5)[-1] for line in _lines("/proc/self/maps")}


def _libraries() -> set[str]:
    """A source build keeps them outside the package."""
    return {path for path in mapped_files() if Path(path).name.startswith(("libtvm", "libLLVM"))}


def _cpu() -> list[str]:
    return sorted({line for line in _lines("/proc/cpuinfo") if line.startswith(_CPU_FIELDS)})


def _lines(path: str) -> list[str]:
    try:
        return Path(path).read_text(errors="surrogateescape").splitlines()
    except OSError:
        return []


def versions() -> dict[str, str]:
    """Equal on two machines that have the same releases, whatever their hardware."""
    tvm = str(require_tvm().__version__)
    with suppress(Exception):  # not every build says
        commit = str(importlib.import_module("tvm.support").libinfo()["GIT_COMMIT_HASH"])
        tvm += f" ({commit[:9]})" if commit.isalnum() else ""
    found = {
        "RelayWatch": package_version("relaywatch"),
        "TVM": tvm,
        "tvm-ffi": package_version("apache-tvm-ffi"),
    }
    return {name: version for name, version in found.items() if version}


def tvm_files() -> list[Path]:
    """Its Python and its libraries. A TVM that is being worked on changes under one version."""
    import psutil

    home = Path(require_tvm().__file__).parent
    loaded = []
    with suppress(AttributeError, psutil.Error):  # macOS has no memory maps
        loaded = [Path(region.path) for region in psutil.Process().memory_maps()]
    libraries = [path for path in loaded if path.name.startswith("libtvm") and path.is_file()]
    return sorted({*home.rglob("*.py"), *home.rglob("libtvm*"), *libraries})

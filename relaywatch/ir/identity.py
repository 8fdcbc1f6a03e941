"""What tells one TVM from another."""

from __future__ import annotations

import importlib
from contextlib import suppress
from pathlib import Path

from relaywatch.ir.versions import package_version, require_tvm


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

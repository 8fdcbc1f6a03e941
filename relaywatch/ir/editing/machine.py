"""What a bug report says about the build of TVM and the machine."""

from __future__ import annotations

import platform
import re
from contextlib import suppress
from pathlib import Path

import tvm

from relaywatch.data.device import TargetText
from relaywatch.ir.compat.registry import find_function


def build_facts(target: TargetText | None) -> dict[str, str]:
    info: dict[str, str] = {}
    with suppress(Exception):  # not every build has it
        info = {str(key): str(value) for key, value in tvm.support.libinfo().items()}
    commit = info.get("GIT_COMMIT_HASH") or getattr(
        getattr(tvm, "_version", None), "commit_id", None
    )
    llvm = find_function("target.llvm_version_major")
    facts = {
        "commit": commit if commit and commit != "NOT-FOUND" else "not recorded in this build",
        "llvm": llvm and str(llvm()),
        "target": "none was in scope" if target is None else target.text,
        "cpu": _processor(),
    }
    return {name: value for name, value in facts.items() if value}


def _processor() -> str:
    with suppress(OSError):
        if model := re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M):
            return model[1]
    return platform.processor() or platform.machine()

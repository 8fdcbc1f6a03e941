"""Generates code, for this machine or for the user's target."""

from __future__ import annotations

import platform
import re
from functools import cache
from typing import Any

import tvm

from relaywatch.errors import Unsupported
from relaywatch.ir.compat.registry import find_function
from relaywatch.ir.compat.targets import PACKED_PREFIX, host_triple, llvm_source, option_types
from relaywatch.ir.tir.nodes import attribute

_SAME_MACHINE = {"arm64": "aarch64", "amd64": "x86_64"}


@cache
def host_target(opt_level: int, *, native: bool = False) -> Any:
    """Return this machine's target. `native` enables this CPU's own instructions."""
    settings: dict[str, Any] = {"kind": "llvm"}
    if "opt-level" in option_types("llvm"):
        settings["opt-level"] = opt_level
    if triple := host_triple():
        settings["mtriple"] = triple
    if native and (system_cpu := find_function("target.llvm_get_system_cpu")):
        settings["mcpu"] = str(system_cpu())
    return tvm.target.Target(settings)


def compile_function(module: Any, target: Any, symbol: str) -> Any:
    """Compile a lowered module and return `symbol`. Looking it up makes the JIT run now."""
    library = generate(module, target)
    return library[symbol]


def symbol_of(function: Any) -> str:
    """Return the name by which a kernel is looked up once it is built."""
    return str(attribute(function, "global_symbol")).removeprefix(PACKED_PREFIX)


def generate_as_user(function: Any, callees: dict[Any, Any]) -> Any:
    """Build a fully lowered kernel as it is, with the target that the user's build gave it."""
    target = attribute(function, "target")
    if target is None or target.kind.name != "llvm":
        raise CannotRunHere(f"code for the target {target and target.kind.name} cannot run here")
    module = tvm.IRModule({**callees, tvm.ir.GlobalVar(symbol_of(function)): function})
    library = generate(module, target)
    require_this_machine(library, target)
    return library


class CannotRunHere(Unsupported):
    """The user's target is another machine."""


def generate(module: Any, target: Any) -> Any:
    """Run only the target's code generator on a lowered module, and return the library."""
    build = find_function(f"target.build.{target.kind.name}")
    if build is None:
        raise Unsupported(f"this TVM was built without a code generator for {target.kind.name}")
    with target:  # which is where CUDA's compiler looks for the architecture
        return build(module, target)


def _triple(library: Any) -> list[str]:
    # Only the generated code knows: a target without a triple means whatever LLVM was built for.
    triple = re.search(r'target triple = "([^"]*)"', llvm_source(library))
    return triple.group(1).split("-") if triple else []


def _is_this_machine(name: str) -> bool:
    here = platform.machine().lower()
    return _SAME_MACHINE.get(name, name) == _SAME_MACHINE.get(here, here)


def is_for_this_system(library: Any) -> bool:
    """Whether the library is for this architecture and GNU/Linux, and so links here."""
    parts = _triple(library)
    return bool(parts) and _is_this_machine(parts[0]) and parts[-2:] == ["linux", "gnu"]


def require_this_machine(library: Any, target: Any) -> None:
    """Raise `CannotRunHere` if the library needs another architecture or a better CPU."""
    parts, here = _triple(library), platform.machine().lower()
    if parts and not _is_this_machine(parts[0]):
        raise CannotRunHere(f"code for {parts[0]} cannot run on this {here} machine")
    if missing := _missing_features(target):
        raise CannotRunHere(f"the target needs {', '.join(missing[:3])}, which this CPU lacks")


def _missing_features(target: Any) -> list[str]:
    """Return the vector extensions that this CPU lacks. Kernels use no other features."""
    features = find_function("target.llvm_get_cpu_features")
    if features is None or not (target.attrs.get("mcpu") or target.attrs.get("mattr")):
        return []
    wanted = {str(name) for name in features(target)}
    wanted |= {str(name)[1:] for name in target.attrs.get("mattr") or () if name[0] == "+"}
    present = {str(name) for name in features(host_target(0, native=True))}
    vector = ("avx", "amx", "fma", "f16c", "sve", "sme", "dotprod", "i8mm")
    return sorted(name for name in wanted - present if name.startswith(vector))

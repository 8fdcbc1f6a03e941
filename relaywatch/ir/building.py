"""Parses targets, finds passes and compiles modules, as a user of this TVM would."""

from __future__ import annotations

import importlib
import json
import shlex
from collections.abc import Callable
from difflib import get_close_matches
from typing import Any

import tvm

from relaywatch.errors import UsageError, brief
from relaywatch.ir.compat.features import accepts_target_flags
from relaywatch.ir.compat.nodes import TIR_PACKAGES, tir
from relaywatch.ir.compat.targets import option_types
from relaywatch.ir.dialects import default_dialect, dialect_of_module
from relaywatch.ir.modules import ModuleView
from relaywatch.ir.tir.lowering.targets import host_target


def parse_target(text: str | None) -> Any:
    """Return the target for `--target`, or this machine's for None. Raises `UsageError`.

    The text is a kind, a tag, JSON, or an old-style string such as `llvm -mcpu=skylake`.
    """
    if text is None:
        return host_target(3)
    try:
        if text.lstrip().startswith("{"):
            return tvm.target.Target(json.loads(text))
        kind, *flags = shlex.split(text) or [""]
        kinds = [str(name) for name in tvm.target.Target.list_kinds()]
        if kind not in kinds and "/" not in kind:
            raise ValueError(f"there is no target kind {kind!r}; there are {', '.join(kinds)}")
        if flags and not accepts_target_flags():
            return tvm.target.Target(_settings(kind, flags))
        return tvm.target.Target(text.strip())
    except Exception as error:
        raise UsageError(
            f"Bad --target {text!r} ({brief(error, 250)}). Write it as 'llvm -mcpu=skylake'."
        ) from error


def _settings(kind: str, flags: list[str]) -> dict[str, Any]:
    types = option_types(kind)
    settings: dict[str, Any] = {"kind": kind}
    while flags:
        key, has_value, value = flags.pop(0).lstrip("-").partition("=")
        if key not in types:
            guess = "".join(f"; did you mean -{near}?" for near in get_close_matches(key, types, 1))
            raise ValueError(f"{kind} has no option -{key}{guess}")
        if not has_value:
            value = flags.pop(0) if flags and not flags[0].startswith("-") else "1"
        if types[key].startswith("Array"):
            settings[key] = value.split(",")
        elif types[key] == "bool":
            settings[key] = value.lower() not in ("0", "false")
        else:
            settings[key] = int(value) if types[key] == "int" else value
    if settings.get("mcpu") == "native":  # TVM would fall back to a generic CPU
        settings["mcpu"] = str(host_target(3, native=True).attrs["mcpu"])
    return settings


def pass_factories() -> dict[str, Callable[..., Any]]:
    """Return TVM's pass factories by plain name, and by qualified name such as `tir.Simplify`.

    Where a graph-level pass and a TIR pass share a name, the plain name means the former.
    """
    tir_homes = (f"{package}.transform" for package in reversed(TIR_PACKAGES))
    found = {}
    for home in (*tir_homes, default_dialect().pass_homes[0]):
        for name, value in vars(importlib.import_module(f"tvm.{home}")).items():
            if name[0].isupper() and callable(value) and not name.endswith(("Pass", "Info")):
                found[name] = found[f"{home.partition('.')[0]}.{name}"] = value
    return found


def is_pass(value: Any) -> bool:
    """Whether the value is a TVM pass."""
    return isinstance(value, tvm.transform.Pass)


def is_kernel_pass(value: Any) -> bool:
    """Whether the value is a pass that TVM applies to each PrimFunc, and to nothing else."""
    return isinstance(value, tir.transform.PrimFuncPass)


def is_module(value: Any) -> bool:
    """Whether the value is an IRModule."""
    return isinstance(value, tvm.IRModule)


def function_as_pass(function: Callable[[Any], Any], name: str) -> Any:
    """Wrap a function from module to module in a pass, so that an instrument sees it."""
    return tvm.transform.module_pass(lambda module, _: function(module), opt_level=0, name=name)


def layout_pass(layout: str) -> Any:
    """Return the `ConvertLayout` that puts convolutions in NHWC or NCHW."""
    return pass_factories()["ConvertLayout"](default_dialect().build.conv_layouts(layout))


def require_pipeline(name: str | None) -> None:
    """Raise `UsageError` unless this TVM has a pipeline of that name."""
    build = default_dialect().build
    if name is not None and name not in build.pipelines:
        choices = build.pipelines_text
        raise UsageError(f"Bad --pipeline {name!r}. This TVM has {choices}; or use --passes.")


def pass_context(
    opt_level: int, disabled: list[str], instrument: Any, config: dict[str, Any]
) -> Any:
    """Return a `PassContext` with these settings, and the one instrument if it is not None."""
    instruments = [] if instrument is None else [instrument]
    return tvm.transform.PassContext(
        opt_level, disabled_pass=disabled, instruments=instruments, config=config
    )


def apply_pass(transform: Any, module: Any) -> Any:
    """Apply a pass directly, since a `Sequential` silently skips one whose level is too high."""
    if ModuleView.of(module).graph:
        module = dialect_of_module(module).editor.typed(module)
    return transform(module)


def compile_module(
    module: Any, target: Any, pipeline: str | None, *, is_tuned: bool = False
) -> None:
    """Compile a module with one of TVM's pipelines. `is_tuned` says that a tuning log is open."""
    dialect_of_module(module).build.compile(module, target, pipeline, is_tuned=is_tuned)

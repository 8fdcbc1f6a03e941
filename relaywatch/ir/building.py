"""Compiling a module as a user of this TVM would."""

from __future__ import annotations

import importlib
import json
import os
import shlex
from collections.abc import Callable
from difflib import get_close_matches
from typing import Any

import tvm

from relaywatch.errors import UsageError, brief
from relaywatch.ir.compat.features import has_tirx
from relaywatch.ir.modules import ModuleView
from relaywatch.ir.tir.lowering.targets import host_target

_RELAX_KERNEL_LAYOUTS = {"NHWC": "OHWI", "NCHW": "OIHW"}
_PIPELINES = ("zero", "default", "target")


def parse_target(text: str | None) -> Any:
    """A kind, a tag, JSON, or an old-style string such as `llvm -mcpu=skylake`."""
    if text is None:
        return host_target(3)
    try:
        if text.lstrip().startswith("{"):
            return tvm.target.Target(json.loads(text))
        kind, *flags = shlex.split(text) or [""]
        kinds = [str(name) for name in tvm.target.Target.list_kinds()]
        if kind not in kinds and "/" not in kind:
            raise ValueError(f"there is no target kind {kind!r}; there are {', '.join(kinds)}")
        return tvm.target.Target(_settings(kind, flags) if flags and has_tirx() else text.strip())
    except Exception as error:
        raise UsageError(
            f"Bad --target {text!r} ({brief(error, 250)}). Write it as 'llvm -mcpu=skylake'."
        ) from error


def _settings(kind: str, flags: list[str]) -> dict[str, Any]:
    types = {str(k): str(v) for k, v in tvm.target.TargetKind.options_from_name(kind).items()}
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
    """By plain name and by qualified name. A plain name means the graph-level pass."""
    homes = ("s_tir", "tirx", "relax") if has_tirx() else ("tir", "relay")
    found = {}
    for home in homes:
        for name, value in vars(importlib.import_module(f"tvm.{home}.transform")).items():
            if name[0].isupper() and callable(value) and not name.endswith(("Pass", "Info")):
                found[name] = found[f"{home}.{name}"] = value
    return found


def is_pass(value: Any) -> bool:
    return isinstance(value, tvm.transform.Pass)


def is_module(value: Any) -> bool:
    return isinstance(value, tvm.IRModule)


def function_as_pass(function: Callable[[Any], Any], name: str) -> Any:
    return tvm.transform.module_pass(lambda module, _: function(module), opt_level=0, name=name)


def layout_pass(layout: str) -> Any:
    if has_tirx():
        layouts = {"relax.nn.conv2d": [layout, _RELAX_KERNEL_LAYOUTS[layout]]}
    else:
        layouts = {name: [layout, "default"] for name in ("nn.conv2d", "qnn.conv2d")}
    return pass_factories()["ConvertLayout"](layouts)


def require_pipeline(name: str | None) -> None:
    if name is not None and name not in (_PIPELINES if has_tirx() else ("default",)):
        choices = ", ".join(_PIPELINES) if has_tirx() else "only default, which is relay.build"
        raise UsageError(f"Bad --pipeline {name!r}. This TVM has {choices}; or use --passes.")


def pass_context(
    opt_level: int, disabled: list[str], instrument: Any, config: dict[str, Any]
) -> Any:
    return tvm.transform.PassContext(
        opt_level, disabled_pass=disabled, instruments=[instrument], config=config
    )


def apply_pass(transform: Any, module: Any) -> Any:
    """Directly, since a `Sequential` would drop it without a word if its level is too high."""
    if not has_tirx() and ModuleView.of(module).graph:
        module = pass_factories()["InferType"]()(module)
    return transform(module)


def compile_module(
    module: Any, target: Any, pipeline: str | None, *, is_tuned: bool = False
) -> None:
    """`is_tuned` says that a tuning log is open."""
    has_graph = bool(ModuleView.of(module).graph)
    if not has_tirx():
        os.environ.setdefault("TOPHUB_LOCATION", "NONE")  # or it downloads tuning logs
        build = importlib.import_module("tvm.relay").build if has_graph else tvm.build
        build(module, target=target)
        return
    relax = importlib.import_module("tvm.relax")
    with target:
        if has_graph and (pipeline in (None, "zero") or (is_tuned and pipeline == "target")):
            module = relax.get_pipeline("zero")(module)  # which applies an open database
        elif is_tuned:
            module = relax.transform.LegalizeOps()(module) if has_graph else module
            module = relax.transform.MetaScheduleApplyDatabase()(module)
    chosen = relax.get_default_pipeline(target) if pipeline == "target" else "default"
    tvm.compile(module, target, relax_pipeline=chosen)

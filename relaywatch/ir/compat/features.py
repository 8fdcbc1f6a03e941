"""The ways in which TVM's versions differ, each as a question named for what differs.

The supported versions are 0.8 to 0.19 and 0.26 onwards, so every change made in between is detected
in the same way. TVM itself is asked, since the version of a source build says little. Importing
this module does not import TVM, but calling its functions does.
"""

from __future__ import annotations

import json
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from operator import attrgetter


@cache
def _has_module(name: str) -> bool:
    return find_spec(name) is not None


def _has_attribute(module: str, path: str) -> bool:
    try:
        attrgetter(path)(import_module(module))
    except AttributeError:
        return False
    return True


# Which IRs and tuners there are.


def has_relay() -> bool:
    """Whether this TVM has Relay. Up to 0.19."""
    return _has_module("tvm.relay")


def has_split_tir() -> bool:
    """Whether `tvm.tir` has become `tvm.tirx` and `tvm.s_tir`. From 0.24."""
    return _has_module("tvm.tirx")


def has_supported_relax() -> bool:
    """Whether Relax and TIR have the shared type system that RelayWatch reads. From 0.26."""
    return has_split_tir() and _has_attribute("tvm.tirx", "BufferType")


def has_autotvm() -> bool:
    """Whether this TVM has AutoTVM and auto_scheduler, which left with Relay. Up to 0.19."""
    return _has_module("tvm.autotvm")


def supports_meta_schedule() -> bool:
    """Whether MetaSchedule is in `tvm.s_tir`, the only one that RelayWatch reads. From 0.24."""
    return has_split_tir()


def supports_dlight() -> bool:
    """Whether dlight is in `tvm.s_tir`, the only one that RelayWatch schedules with. From 0.24."""
    return has_split_tir()


# The runtime and the drivers.


def has_tvm_ffi() -> bool:
    """Whether objects, tensors and the function registry come from `tvm_ffi`. From 0.22."""
    return has_split_tir()


def has_tvm_compile() -> bool:
    """Whether `tvm.compile` builds modules of any IR, in place of `tvm.build`. From 0.20."""
    return has_split_tir()


def has_linkers_in_support() -> bool:
    """Whether `cc` and `ndk` are in `tvm.support`, and not in `tvm.contrib`. From 0.25."""
    return has_split_tir()


def has_numpy_float8_names() -> bool:
    """Whether float8 types have NumPy's names, such as `float8_e4m3fn`. From 0.26 at the latest."""
    return has_split_tir()


def has_tensor_views() -> bool:
    """Whether a tensor has `_create_view`. From 0.9."""
    return has_tvm_ffi() or _has_attribute("tvm", "nd.NDArray._create_view")


def accepts_target_flags() -> bool:
    """Whether a target can be written as `llvm -mcpu=skylake`. Up to 0.23."""
    return not has_split_tir()


def needs_host_triple() -> bool:
    """Whether a bare `llvm` target may mean another chip, as in vendors' builds. Up to 0.19."""
    return not has_split_tir()


def has_options_from_name() -> bool:
    """Whether a target kind's options can be listed without making a target. From 0.9."""
    return _has_attribute("tvm.target", "TargetKind.options_from_name")


# TIR.


def has_typed_expressions() -> bool:
    """Whether a TIR expression has a type, `ty`, in place of a `dtype`. From 0.26."""
    return has_split_tir()


def has_buffer_variables() -> bool:
    """Whether a buffer is a variable of `BufferType`, and there is no `buffer_map`. From 0.26."""
    return has_split_tir()


def has_flat_allocations() -> bool:
    """Whether an allocation has no body, and lasts to the end of its `SeqStmt`. From 0.24."""
    return has_split_tir()


def has_loop_steps() -> bool:
    """Whether a `For` loop has a `step`. From 0.23."""
    return has_split_tir()


def has_te_schedules() -> bool:
    """Whether a kernel may come from a TE schedule, and so need `StorageFlatten`. Up to 0.19."""
    return not has_split_tir()


def needs_flattening_for_bool() -> bool:
    """Whether a buffer of bool compiles only once flattening has made it int8. Up to 0.19."""
    return not has_split_tir()


def merges_shared_memory_before_split() -> bool:
    """Whether shared memory is merged before `SplitHostDevice`. From 0.26 at the latest."""
    return has_split_tir()


@cache
def saves_integers_apart() -> bool:
    """Whether, in JSON, an IntImm's `value` is the index of another node. From 0.27."""
    ir = import_module("tvm.ir")
    nodes = json.loads(ir.save_json(ir.Range(1000)))["nodes"]
    return any(node.get("data") == 1000 for node in nodes)


def has_without_attr() -> bool:
    """Whether a function has `without_attr`. From 0.14."""
    return _has_attribute("tvm.ir", "BaseFunc.without_attr")


def has_script_ir() -> bool:
    """Whether TVMScript has the namespace `I`. From 0.11."""
    return _has_attribute("tvm.script", "ir")


# Relay.


def has_relay_parser() -> bool:
    """Whether Relay's parser is in `tvm.relay`, and not in `tvm.parser`. From 0.12."""
    return _has_attribute("tvm.relay", "fromtext")


def has_relay_with_fields() -> bool:
    """Whether `CallWithFields` and its kin can copy a Relay node with its type. From 0.12."""
    return _has_attribute("tvm.relay", "expr.CallWithFields")


def has_infer_type_local() -> bool:
    """Whether Relay can infer the type of an expression outside a module. From 0.9."""
    return _has_attribute("tvm.relay", "transform.InferTypeLocal")

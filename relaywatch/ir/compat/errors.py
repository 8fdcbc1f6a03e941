"""Classifies the errors of TVM and of device drivers, which tell their cause only in their text."""

from __future__ import annotations

import re
import sys
import traceback
from pathlib import Path

from relaywatch.errors import brief

# Drivers compile at the first launch, and RelayWatch's unoptimised kernels may need more room.
_DRIVER_REFUSAL = re.compile(
    r"build.(program.)?(error|fail)|compil|ptx|out.of.(host.)?(memory|resources)|allocation.fail",
    re.IGNORECASE,
)
_FROM_A_DRIVER = re.compile(
    r"CUDA|\bcu(da)?[A-Z]|OpenCL|\bCL_|Vulkan|\bVK_|ROCM|\bhip[A-Z]|Metal|MTL|dynamic shared memory"
)
_KERNELS_FAULT = re.compile(
    r"illegal.?(memory|address|instruction)|misaligned|invalid.?(address|pc\b|program counter)"
    r"|hardware.?stack|ERROR_ASSERT|device-side assert|launch.?fail|page.?fault|address.?fault",
    re.IGNORECASE,
)
_NO_TOOLKIT = re.compile(
    r"(cannot|could not) find (CUDA|ROCm|ld\.lld|bitcode|libdevice)|No ROCm runtime|cuda-bindings"
    r"|No such file or directory: '(nvcc|xcrun)'|Unsupported gpu architecture",
    re.IGNORECASE,
)
_UNDEFINED_VARIABLE = re.compile(
    "cannot find variable|are used, but are not passed in|used before (its )?definition"
)
_STRIDES_OF_ANOTHER_RANK = "self->shape.size() == self->strides.size()"
_OUT_OF_MEMORY = re.compile(r"bad_alloc|[Oo]ut of memory")
_MISSING_FUNCTION = re.compile(r"Cannot find (?:ffi::|Packed)Function (\S+)")
_STATES_A_LIMIT = re.compile(
    r"support(?!_level)|implemented|only applies"
    r"|Expected \w+ argument|cannot emit this Relax operator",
    re.IGNORECASE,
)
_FAILED_CHECK = re.compile(r"Check failed: (.*?)(?: \([^()]* vs\. | is false)")
_TVMS_PASSES = re.compile(r"/tvm/(topi|relax/transform|relax/backend)/")


def is_refusal(error: Exception) -> bool:
    """Whether a pass raised on purpose, to say that it does not take a program.

    That is a `raise` or an `assert` in the pass's own Python, or an error from C++ that states a
    limit. Any other error of what a pass calls, such as type inference or a lookup, is its bug.
    """
    last = _frames(error)[-1]  # by its file, since TVM makes new frames when it passes an error on
    if not last.filename.endswith(".py"):
        return _STATES_A_LIMIT.search(brief(error)) is not None
    homes = [Path(str(sys.modules[name].__file__)).parent for name in ("tvm", "tvm_ffi", "numpy")]
    is_in_a_library = any(map(Path(last.filename).is_relative_to, homes))
    is_in_a_pass = not is_in_a_library or _TVMS_PASSES.search(last.filename) is not None
    return is_in_a_pass and (last.line or "").startswith(("raise ", "assert "))


def is_from_lowering_rule(error: Exception) -> bool:
    """Whether the error came from an operator's rule of legalization, whichever pass applied it."""
    return any("legalize_ops" in frame.filename for frame in _frames(error))


def _frames(error: Exception) -> traceback.StackSummary:
    return traceback.extract_tb(error.__traceback__)


def failed_check(error_text: str) -> str | None:
    """Return the condition of the `ICHECK` that an error comes from, if it does."""
    found = _FAILED_CHECK.search(error_text)
    return found[1] if found else None


def is_driver_refusal(error: Exception) -> bool:
    """Whether a launch failed because the driver would not compile the kernel, or lacked memory."""
    text = _without_source(error)
    return bool(_DRIVER_REFUSAL.search(text)) and not _KERNELS_FAULT.search(text)


def is_machines_trouble(error: Exception) -> bool:
    """Whether a driver gave the error, and does not say that the kernel misbehaved.

    The GPU may be in use, be of another architecture, or have too little shared memory.
    """
    text = _without_source(error)
    return bool(_FROM_A_DRIVER.search(text)) and not _KERNELS_FAULT.search(text)


def lacks_toolkit(build_error: Exception) -> bool:
    """Whether code generation failed because this machine has no compiler for the GPU."""
    return _NO_TOOLKIT.search(str(build_error)) is not None


def _without_source(error: Exception) -> str:
    return brief(error, 2000).partition("// func_name")[0]


def is_kernels_own_fault(build_error: Exception) -> bool:
    """Whether a failed build shows that the kernel is ill-formed.

    It uses an undefined variable or buffer, or a buffer's strides do not match its shape.
    Any other failure may be a gap in RelayWatch's minimal lowering. TVM's verifier cannot tell the
    two apart, since it also rejects kernels from the middle of the stock pipelines.
    """
    text = str(build_error)
    return _UNDEFINED_VARIABLE.search(text) is not None or _STRIDES_OF_ANOTHER_RANK in text


def is_out_of_memory(error: Exception) -> bool:
    """Whether Python or TVM could not allocate memory."""
    return isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)) is not None


def missing_function(error: Exception) -> str | None:
    """Return the name of the global function that the Relax VM could not find, if that is why."""
    found = _MISSING_FUNCTION.search(str(error))
    return found[1] if found else None


def trace_error(error: Exception) -> str:
    """Return why MetaSchedule could not load a record. Its message starts with the whole record."""
    return " ".join(str(error).rpartition("The error is:")[2].split())

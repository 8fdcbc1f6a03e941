"""Classifies the errors of TVM and of device drivers, which tell their cause only in their text."""

from __future__ import annotations

import re
import traceback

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
_UNDEFINED_VARIABLE = re.compile("cannot find variable|are used, but are not passed in")
_OUT_OF_MEMORY = re.compile(r"bad_alloc|[Oo]ut of memory")
_MISSING_FUNCTION = re.compile(r"Cannot find (?:ffi::|Packed)Function (\S+)")
_NOT_SUPPORTED = re.compile(r"support|implemented", re.IGNORECASE)


def is_refusal(error: Exception) -> bool:
    """Whether a pass raised on purpose, to say that it does not take a program.

    That is a `raise` or an `assert` in Python, or an error that says what is supported. An error of
    the code that a pass calls, such as type inference or a lookup, is the pass's bug.
    """
    frames = traceback.extract_tb(error.__traceback__)
    statement = frames[-1].line or "" if frames else ""
    is_own = statement.startswith(("raise ", "assert ")) and frames[-1].filename.endswith(".py")
    return (
        is_own
        or isinstance(error, NotImplementedError)
        or bool(_NOT_SUPPORTED.search(brief(error)))
    )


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
    """Whether a failed build shows that the kernel is ill-formed, by using an undefined variable.

    Any other failure may be a gap in RelayWatch's minimal lowering. TVM's verifier cannot tell the
    two apart, since it also rejects kernels from the middle of the stock pipelines.
    """
    return _UNDEFINED_VARIABLE.search(str(build_error)) is not None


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

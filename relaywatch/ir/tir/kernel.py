"""Loads a saved kernel once in each worker, and builds it in the ways that the engines need."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, cached_property, lru_cache, partial
from typing import Any, TypeVar

from relaywatch.data.branches import Branch
from relaywatch.data.execution import UndefinedOperation
from relaywatch.data.signature import Dim
from relaywatch.data.snapshot import Kernel
from relaywatch.data.tensors import Blob, Tensor, Value
from relaywatch.errors import Unsupported
from relaywatch.ir.tir.analysis.contents import KernelContents
from relaywatch.ir.tir.builds import Build, BuildOptions, Compiled, minimal_build
from relaywatch.ir.tir.instrumenting import with_branch_log, with_checks
from relaywatch.ir.tir.lowering.cpu import is_gpu_code, require_host_only
from relaywatch.ir.tir.lowering.targets import generate_as_user, symbol_of
from relaywatch.ir.tir.lowering.widen import widen
from relaywatch.ir.tir.nodes import (
    buffer_type,
    is_device_kernel,
    is_packed,
    kind_of,
    parameter_buffers,
    post_order,
    to_dim,
)
from relaywatch.ir.tir.source import load_kernel, save_kernel

_Cells = TypeVar("_Cells")
_CACHED_KERNELS = 4096
_RESOLVED_BY_TVM = ("TVM", "__tvm", "llvm.")
_IMPORTS = frozenset({"pragma_import_llvm", "pragma_import_c"})
_CALLS_OUT = (
    "call_extern",
    "anylist_setitem_call_packed",
    "anylist_setitem_call_cpacked",
    *(
        f"tvm_call_{kind}{stage}"
        for kind in ("packed", "cpacked", "trace_packed")
        for stage in ("", "_lowered")
    ),
)


class LoadedKernel:
    """A saved kernel as a PrimFunc, with the kernels that it calls and with its builds."""

    def __init__(self, source: Blob) -> None:
        self._source = source
        self.function, self.callees = load_kernel(source.text)
        self.contents = KernelContents(source.text)
        self._builds: dict[BuildOptions, Build] = {}

    def minimal_build(self, options: BuildOptions) -> Build:
        """Return its build for this CPU, with minimal lowering. Raises `OutOfBounds`."""
        if options not in self._builds:
            self._require_symbols()
            self._builds[options] = minimal_build(
                self._source.digest, self.function, self.callees, self.contents, options
            )
        return self._builds[options]

    @cached_property
    def _fixed_parameters(self) -> list[tuple[str, tuple[Dim, ...]] | None]:
        kinds = (None if b is None else buffer_type(b) for b in parameter_buffers(self.function))
        return [None if k is None else (str(k.dtype), tuple(map(to_dim, k.shape))) for k in kinds]

    def is_sure_to_accept(self, arguments: Sequence[Value]) -> bool:
        """Whether its asserts would pass. Those of a packed kernel were tried before packing."""
        if is_packed(self.function):
            return True
        given = [(a.dtype, a.shape) if isinstance(a, Tensor) else a for a in arguments]
        return given == self._fixed_parameters and not self.contents.has("AssertStmt")

    @cached_property
    def users_build(self) -> Build:
        """The build of a fully lowered kernel, for the target that the user gave it."""
        require_host_only(self.contents)

        def make() -> Compiled:
            return Compiled(generate_as_user(self.function, self.callees)[symbol_of(self.function)])

        return Build(self._source.digest, make)

    @cached_property
    def can_be_instrumented(self) -> bool:
        """Whether it can be given a log, as one more argument."""
        return not (self.callees or is_packed(self.function) or is_gpu_code(self.contents))

    @cached_property
    def checked(self) -> tuple[LoadedKernel, list[UndefinedOperation]] | None:
        """The result of `with_checks`, loaded."""
        return self._instrumented(partial(with_checks, is_strict=False))

    @cached_property
    def strictly_checked(self) -> tuple[LoadedKernel, list[UndefinedOperation]] | None:
        """The same, with the strict checks too."""
        return self._instrumented(partial(with_checks, is_strict=True))

    @cached_property
    def logging_branches(self) -> tuple[LoadedKernel, list[Branch]] | None:
        """The result of `with_branch_log`, loaded."""
        return self._instrumented(with_branch_log)

    def _instrumented(
        self, instrument: Callable[[Any], tuple[Any, _Cells] | None]
    ) -> tuple[LoadedKernel, _Cells] | None:
        found = instrument(self.function) if self.can_be_instrumented else None
        return found and (load(save_kernel(found[0], {})[0]), found[1])

    @property
    def functions(self) -> dict[str, Any]:
        """Its callees by name, and itself under the empty name."""
        callees = {str(variable.name_hint): callee for variable, callee in self.callees.items()}
        return {**callees, "": self.function}

    @cached_property
    def callee_names(self) -> frozenset[str]:
        """The names of the kernels that it calls or launches."""
        return frozenset(str(variable.name_hint) for variable in self.callees)

    @cached_property
    def widened(self) -> LoadedKernel | None:
        """The same kernel in float64, or None if that would change its meaning."""
        text = None if is_packed(self.function) else widen(self._source.text, self.contents)
        return None if text is None else _load(Blob.of(text.encode()))

    @cached_property
    def calls_out(self) -> bool:
        """Whether it may run code that is not in the snapshot, so that no result can be reused.

        The C library's mathematics and a GPU's built-in functions do not count. TVM lowers its own
        intrinsics to those.
        """
        if self.imports_code or self.contents.calls(*_CALLS_OUT):
            return True
        if not self.contents.calls("call_pure_extern") or is_gpu_code(self.contents):
            return False
        return not all(map(_is_in_c_library, self._symbols("call_pure_extern")))

    def _symbols(self, *ops: str) -> list[str]:
        """The C functions that it calls by these operators."""
        functions = (self.function, *self.callees.values()) if self.contents.calls(*ops) else ()
        return [
            str(node.args[0].value)
            for function in functions
            for node in post_order(function.body)
            if kind_of(node) == "Call" and getattr(node.op, "name", "").endswith(ops)
        ]

    def _require_symbols(self) -> None:
        """LLVM's JIT may leave an unknown function at address 0, and the crash would be blamed."""
        if self.imports_code or is_gpu_code(self.contents):
            return
        for symbol in self._symbols("call_extern", "call_pure_extern"):
            is_tvms = symbol.startswith(_RESOLVED_BY_TVM) or symbol in self.callee_names
            if not (is_tvms or _is_in_c_library(symbol) or hasattr(ctypes.CDLL(None), symbol)):
                raise Unsupported(f"it calls the C function {symbol}, which is not linked here")

    @property
    def imports_code(self) -> bool:
        """Whether building it may read files, so that a build must not outlive its check."""
        return not _IMPORTS.isdisjoint(self.contents.strings)

    @property
    def is_ready_for_codegen(self) -> bool:
        """Whether it is a host function that needs no more lowering."""
        is_host = not is_device_kernel(self.function)
        return is_host and is_packed(self.function) and "device_type" not in self.contents.strings


@cache
def _is_in_c_library(symbol: str) -> bool:
    try:
        return hasattr(ctypes.CDLL("libm.so.6"), symbol)
    except OSError:  # it is not glibc
        return False


@lru_cache(_CACHED_KERNELS)
def _load(source: Blob) -> LoadedKernel:
    return LoadedKernel(source)


def load(kernel: Kernel) -> LoadedKernel:
    """Return the loaded form of a kernel, from a cache if possible."""
    return _load(kernel.source)

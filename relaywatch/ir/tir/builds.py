"""Builds kernels with the minimal lowering. Those that compute the same thing share one build."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from relaywatch.data.tensors import digest_of
from relaywatch.ir.compat.nodes import structural_equal, structural_hash
from relaywatch.ir.tir.analysis.contents import KernelContents
from relaywatch.ir.tir.analysis.normal_form import NormalForm, normal_form
from relaywatch.ir.tir.lowering.cpu import SYMBOL, flatten, pack
from relaywatch.ir.tir.lowering.targets import compile_function, host_target, symbol_of
from relaywatch.ir.tir.lowering.vectorize import vectorize_reductions
from relaywatch.ir.tir.nodes import is_packed

_STORES_TO_OPTIMISE = 8_000_000  # fewer do not repay the time that LLVM's optimiser takes
_SECONDS_OF_A_STORE = 1e-9


class BuildOptions(NamedTuple):
    """How a kernel may be built. A build that gains nothing from an option does without."""

    opt_level: int = 0
    asserts: bool = True
    vectorizes: bool = False  # only for arguments that do not overlap


class Compiled(NamedTuple):
    """A function, and how much longer one call would take with its loops as they are written."""

    function: Any
    saved_seconds: float = 0.0


@dataclass(eq=False)
class Build:
    """A kernel's machine code, compiled on first use since its results may be cached already.

    Builds with the same `key` compute the same thing.
    """

    key: str
    make: Callable[[], Compiled]
    outputs: frozenset[int] = frozenset()  # as in `NormalForm`

    @cached_property
    def compiled(self) -> Compiled:
        """The machine code."""
        return self.make()

    @property
    def is_made(self) -> bool:
        """Whether it has been compiled yet."""
        return "compiled" in vars(self)


class OutOfBounds(Exception):
    """The kernel is sure to write outside its scratch memory.

    That memory has no guard zones, so this is found by analysing the kernel.
    """


@dataclass(frozen=True, eq=False)
class LoweredKernel:
    """A module that is ready for code generation, compared by its structure.

    Many snapshots of one kernel are equal once they are lowered, and so share one build.
    """

    module: Any
    target: Any
    fingerprint: int = field(repr=False)

    @staticmethod
    def of(module: Any, target: Any) -> LoweredKernel:
        """Wrap a lowered module, and hash it."""
        hashes = (structural_hash(f, map_free_vars=True) for f in module.functions.values())
        return LoweredKernel(module, target, hash(frozenset(hashes)))

    def __hash__(self) -> int:
        return self.fingerprint

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, LoweredKernel)
            and self.fingerprint == other.fingerprint
            and self.target.same_as(other.target)
            and structural_equal(self.module, other.module, map_free_vars=True)
        )


_BY_KEY: WeakValueDictionary[str, Build] = WeakValueDictionary()
_BY_CODE: WeakValueDictionary[tuple[LoweredKernel, BuildOptions], Build] = WeakValueDictionary()
# By symbol, the latest build with a normal form. It is lowered for `_BY_CODE` only when needed.
_UNLISTED: dict[tuple[str, BuildOptions], tuple[Callable[[], LoweredKernel], Build]] = {}


def minimal_build(
    digest: str,
    function: Any,
    callees: dict[Any, Any],
    contents: KernelContents,
    options: BuildOptions,
) -> Build:
    """Return a kernel's build for this CPU. `digest` is its source's. Raises `OutOfBounds`."""
    names_instructions = contents.calls("call_llvm_intrin") or any(
        name.startswith(("llvm.x86", "llvm.aarch64")) for name in contents.strings
    )
    target = host_target(options.opt_level, native=names_instructions)
    flat = flatten(function, callees, contents, target)
    is_plain = not (options.asserts or callees or is_packed(function))
    form = normal_form(flat[SYMBOL]) if is_plain else None
    if form is not None and form.out_of_bounds_write is not None:
        raise OutOfBounds(form.out_of_bounds_write)
    key = digest_of(f"{options} {form.text if form else digest}".encode())
    symbol = symbol_of(function), options

    def lower() -> LoweredKernel:
        return LoweredKernel.of(pack(flat, contents, asserts=options.asserts), target)

    if form is not None:
        make = partial(_compile_plain, flat, form, contents, options, names_instructions)
        build = _BY_KEY.setdefault(key, Build(key, make, form.outputs))
        _UNLISTED[symbol] = lower, build
        return build
    # A packed snapshot has no normal form, but lowers to the same code as the one before it.
    if earlier := _UNLISTED.pop(symbol, None):
        with suppress(Exception):  # which would not be this kernel's fault
            _BY_CODE.setdefault((earlier[0](), options), earlier[1])
    lowered = lower()
    new = Build(key, lambda: Compiled(compile_function(lowered.module, target, SYMBOL)))
    return _BY_CODE.setdefault((lowered, options), new)


def _compile_plain(
    flat: Any, form: NormalForm, contents: KernelContents, options: BuildOptions, native: bool
) -> Compiled:
    stores = form.scalar_stores
    if options.vectorizes:
        function = vectorize_reductions(flat[SYMBOL])
        if (faster := normal_form(function)) is not None:
            flat, stores = type(flat)({SYMBOL: function}), faster.scalar_stores
    # The optimiser turns some powers into products, which round differently. `codegen` has it too.
    is_optimised = stores > _STORES_TO_OPTIMISE or contents.calls("pow")
    target = host_target(options.opt_level * is_optimised, native=native)
    compiled = compile_function(pack(flat, contents, asserts=False), target, SYMBOL)
    return Compiled(compiled, (form.scalar_stores - stores) * _SECONDS_OF_A_STORE)

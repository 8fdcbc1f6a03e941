"""Writes the part of `repro.py` that builds and calls a single kernel."""

from __future__ import annotations

from dataclasses import dataclass

from relaywatch.ir.compat.features import has_tvm_ffi
from relaywatch.ir.compat.targets import BUILD_SOURCE, host_triple
from relaywatch.ir.passes.to_source import as_source
from relaywatch.ir.protocol import Runner
from relaywatch.ir.tir.nodes import find_pass

_GENERATE = 'built = tvm.get_global_func("target.build.llvm")(mod, target)'
_BOUND_TARGET = 'target = mod[{}].attrs["target"]\n'
_PADDED = """\
padded = {}  # so that a read past the end of an argument gives 77 and not 0, and a write shows
for index, arg in enumerate(args):
    if hasattr(arg, "numpy"):
        padded[index] = tvm.runtime.tensor(np.full(arg.numpy().size + 4096, 77, arg.numpy().dtype))
        args[index] = padded[index]._create_view(arg.shape).copyfrom(arg)
"""
_UNOPTIMISED = """\
target = tvm.target.Target({**target.export(), "opt-level": 0})  # or LLVM may drop the access
"""
_CHECK_PADDING = """
for index, larger in padded.items():
    if (larger.numpy()[-4096:] != np.array(77).astype(larger.numpy().dtype)).any():
        print("FAIL: a write past the end of argument", index)
        return 1"""
_KERNEL_LOWERING = {  # each pass, with text that shows that a kernel needs it
    "StorageFlatten": ("from_legacy_te_schedule",),
    "LowerInitBlock": ("T.init",),
    "ConvertBlocksToOpaque": ("T.axis.",),
    "LowerMatchBuffer": ("T.match_buffer",),
    "LowerOpaqueBlock": ("block(",),
    "FlattenBuffer": ("",),
    "VectorizeLoop": ("T.vectorized",),
    "FP8ComputeLegalize": ("float8",),
    "BF16ComputeLegalize": ("bfloat16",),
    "MakePackedAPI": ("",),
    "FP8StorageLegalize": ("float8",),
    "BF16StorageLegalize": ("bfloat16",),
    "LowerTVMBuiltin": ("",),
    "LowerIntrin": ("",),
}


@dataclass(frozen=True)
class KernelToRun:
    """What a script needs to know about a kernel in order to build it."""

    entry: str
    target: str  # a Python expression
    text: str  # of the IR, before and after the passes
    is_ready_for_codegen: bool
    is_out_of_bounds: bool = False  # in a read or a write

    @property
    def is_packed(self) -> bool:
        """Whether MakePackedAPI has been applied to it."""
        return '"calling_conv": 1' in self.text


def plain_target() -> str:
    """Return a Python expression for the simplest target that means this machine."""
    triple = host_triple()
    return as_source("llvm" if triple is None else f"llvm -mtriple={triple}")


def kernel_runners(kernel: KernelToRun) -> list[Runner]:
    """Return the ways to build and call a kernel. The first uses the fewest of TVM's passes."""
    entry, call = as_source(kernel.entry), built_kernel_runner(kernel.entry).body
    generate, bound = f"{_GENERATE}\n", _BOUND_TARGET.format(entry)
    if kernel.is_ready_for_codegen:
        return [Runner(bound + generate + call)]
    names = [n for n, words in _KERNEL_LOWERING.items() if any(w in kernel.text for w in words)]
    if kernel.is_packed:
        names = names[names.index("MakePackedAPI") + 1 :]
    homes = {name: str(f.__module__).split(".")[1] for name in names if (f := find_pass(name))}
    arguments = {"StorageFlatten": "64", "VectorizeLoop": "False"}  # False makes the loops serial
    lines = [
        f"mod = {home}.transform.{n}({arguments.get(n, '')})(mod)\n" for n, home in homes.items()
    ]
    public = f'mod = tvm.IRModule({{{entry}: mod[{entry}].with_attr("global_symbol", {entry})}})\n'
    public = "" if kernel.is_packed or "private=True" not in kernel.text else public
    aim = (
        f"target = tvm.target.Target({kernel.target}, host={kernel.target})\n"
        f'mod = tvm.IRModule({{{entry}: mod[{entry}].with_attr("target", target)}})\n'
    )
    comment = (
        "# No more lowering than LLVM needs, so that no other pass can hide or cause the fault.\n"
    )
    lower = comment + public + (bound if kernel.is_packed else aim) + "".join(lines)
    imports = tuple(f"from tvm import {home}" for home in homes.values())
    stock = f"{public}built = {BUILD_SOURCE}(mod, target={kernel.target})\n{call}"
    plain = [Runner(lower + generate + call, imports), Runner(stock)]
    if kernel.is_out_of_bounds and has_tvm_ffi():
        padded = _PADDED + lower + _UNOPTIMISED + generate + call + _CHECK_PADDING
        return [Runner(padded, imports), *plain]
    return plain


def code_generator(entry: str) -> Runner:
    """Return source that generates code for a fully lowered CPU kernel, and does not call it."""
    return Runner(_BOUND_TARGET.format(as_source(entry)) + _GENERATE)


def built_kernel_runner(entry: str) -> Runner:
    """Return source that calls a kernel of the library named `built`."""
    return Runner(f"built[{as_source(entry)}](*args)\nresults = [args[index] for index in OUTPUTS]")

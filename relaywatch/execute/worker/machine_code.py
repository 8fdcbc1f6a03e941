"""Shares the machine code of `codegen` kernels among workers and runs, through the disk cache.

It is only a saving. A kernel that cannot be linked or loaded is built by each worker that calls it.
"""

from __future__ import annotations

from contextlib import suppress

from relaywatch.execute.cache.disk import DiskCache
from relaywatch.ir.compat.libraries import has_linker, linked, load_linked
from relaywatch.ir.tir.builds import Compiled
from relaywatch.ir.tir.kernel import LoadedKernel
from relaywatch.ir.tir.lowering.cpu import is_gpu_code
from relaywatch.ir.tir.lowering.targets import generate_as_user, symbol_of


def store(disk: DiskCache, loaded: LoadedKernel) -> bool:
    """Build a fully lowered kernel for the user's target. Returns whether its code was stored."""
    is_plain = loaded.is_ready_for_codegen and not (
        loaded.calls_out or is_gpu_code(loaded.contents)
    )
    with suppress(Exception):  # a fault of the kernel's own is met again when it is run
        if is_plain and has_linker():
            disk.put(_key(loaded), {}, linked(generate_as_user(loaded.function, loaded.callees)))
            return True
    return False


def stored_or_new(disk: DiskCache | None, loaded: LoadedKernel) -> Compiled:
    """Return a fully lowered kernel's function, for the user's target."""
    if disk is not None and (content := disk.get(_key(loaded), {})) is not None:
        with suppress(Exception):  # the folder for temporary files may forbid running code
            return Compiled(load_linked(content)[symbol_of(loaded.function)])
    return loaded.users_build.compiled


def _key(loaded: LoadedKernel) -> str:
    return f"machine code {loaded.users_build.key}"

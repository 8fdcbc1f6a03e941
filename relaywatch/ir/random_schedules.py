"""Applies random schedule primitives to a kernel, for `relaywatch fuzz`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from random import Random
from typing import Any

import tvm

from relaywatch.ir.building import compile_module
from relaywatch.ir.compat.nodes import post_order
from relaywatch.ir.modules import ModuleView
from relaywatch.ir.schedules import schedule_class
from relaywatch.ir.tir.analysis.contents import KernelContents

_FACTORS = (2, 2, 3, 4, 4, 5, 8)
_ATTEMPTS_FOR_EACH = 6
_MOST_NODES = 5000  # a few cubic resizes have 60,000, and LLVM takes over 20 s on them
_LONGEST_VECTOR = 64  # LLVM takes minutes over much longer ones


class _Choices:
    """Random arguments for one primitive, which concern one block."""

    def __init__(self, schedule: Any, random: Random) -> None:
        self.schedule, self.random = schedule, random
        self.block = random.choice(self._blocks(schedule.get_sblock("root")))
        self.loops = list(schedule.get_loops(self.block))
        self.statement = schedule.get(self.block)

    def _blocks(self, parent: Any) -> list[Any]:
        children = self.schedule.get_child_blocks(parent)
        return [block for child in children for block in (child, *self._blocks(child))]

    def loop(self) -> Any:
        return self.random.choice(self.loops)

    def short(self, loop: Any) -> Any:
        return loop if int(self.schedule.get(loop).extent) <= _LONGEST_VECTOR else None

    def adjacent_loops(self) -> list[Any]:
        start = self.random.randrange(len(self.loops) - 1)
        return self.loops[start : start + self.random.randint(2, 3)]

    def factor(self) -> int:
        return self.random.choice(_FACTORS)

    def factors(self) -> list[int | None]:
        factors = [None, *(self.factor() for _ in range(self.random.choice((1, 1, 2))))]
        return self.random.sample(factors, len(factors))

    def consumer(self) -> Any:
        return self.random.choice(list(self.schedule.get_consumers(self.block)))

    def loop_of(self, relatives: Any) -> Any:
        block = self.random.choice(list(relatives(self.block)))
        return self.random.choice(list(self.schedule.get_loops(block)))

    def read(self) -> int:
        return self.random.randrange(len(self.statement.reads))

    def order(self, count: int) -> list[int]:
        return self.random.sample(range(count), count)

    def permutation(self, count: int) -> Callable[..., list[Any]]:
        order = self.order(count)
        return lambda *indices: [indices[axis] for axis in order]

    def inner_buffer(self) -> tuple[str, int]:
        """The block's result, unless it is a parameter, whose layout its callers depend on."""
        self.consumer()
        return "write", 0

    def blocking(self) -> Callable[..., list[Any]]:
        factor = self.factor()
        return lambda *indices: [*indices[:-1], indices[-1] // factor, indices[-1] % factor]


# Each gives the arguments of a primitive, or raises if the block has nothing to apply it to.
_ARGUMENTS: dict[str, Callable[[_Choices], list[Any]]] = {
    "add_unit_loop": lambda c: [c.loop()],
    "blockize": lambda c: [c.loop()],
    "cache_index": lambda c: [c.block, "global"],
    "cache_read": lambda c: [c.block, c.read(), "local"],
    "cache_write": lambda c: [c.block, 0, "local"],
    "compute_at": lambda c: [c.block, c.loop_of(c.schedule.get_consumers), c.random.random() < 0.3],
    "compute_inline": lambda c: [c.block],
    "decompose_padding": lambda c: [c.block, c.loop()],
    "decompose_reduction": lambda c: [c.block, c.loop()],
    "fuse": lambda c: c.adjacent_loops(),
    "fuse_reduction_epilogue": lambda c: [c.block, c.consumer()],
    "loop_partition": lambda c: [c.loop(), [c.factor(), None]],
    "pad_einsum": lambda c: [c.block, [c.random.choice((1, 4)) for _ in c.statement.iter_vars]],
    "parallel": lambda c: [c.loops[0]],
    "reindex": lambda c: [c.block, c.random.choice([("read", c.read()), ("write", 0)])],
    "reorder": lambda c: c.random.sample(c.loops, c.random.randint(2, len(c.loops))),
    "reorder_block_iter_var": lambda c: [c.block, c.order(len(c.statement.iter_vars))],
    "reverse_compute_at": lambda c: [c.block, c.loop_of(c.schedule.get_producers)],
    "reverse_compute_inline": lambda c: [c.block],
    "rfactor": lambda c: [c.loop(), c.random.choice((0, -1))],
    "rolling_buffer": lambda c: [c.block, 0],
    "split": lambda c: [c.loop(), c.factors()],
    "storage_align": lambda c: [c.block, c.inner_buffer()[1], 0, 8, c.random.choice((0, 1, 3))],
    "transform_block_layout": lambda c: [c.block, c.permutation(len(c.statement.iter_vars))],
    "transform_layout": lambda c: [c.block, c.inner_buffer(), c.blocking()],
    "unroll": lambda c: [c.short(c.loop())],
    "vectorize": lambda c: [c.short(c.loops[-1])],
}
_USUAL = ("split", "split", "split", "fuse", "reorder", "compute_at", "reverse_compute_at")


def has_small_kernels(module: Any) -> bool:
    """Whether each kernel is small enough to be scheduled and built quickly."""
    kernels = ModuleView.of(module).kernels.values()
    return all(len(post_order(kernel.body)) <= _MOST_NODES for kernel in kernels)


def is_valid_kernel(module: Any, target: Any) -> bool:
    """Whether the types in a module of one kernel agree, and TVM can compile it."""
    if KernelContents(tvm.ir.save_json(module["main"])).type_mismatches:
        return False
    try:
        compile_module(module, target, "default")
    except Exception:
        return False
    return True


def inlined(module: Any) -> Any:
    """Return the module of one kernel, with each block inlined into its consumers if it can be."""
    schedule, blocks = schedule_class()(module), []
    with suppress(Exception):  # a kernel that is one opaque block has no root
        blocks = schedule.get_child_blocks(schedule.get_sblock("root"))
    for block in blocks:
        with suppress(Exception):  # such as a reduction, or a result
            schedule.compute_inline(block)
    return schedule.mod if has_small_kernels(schedule.mod) else module


def scheduled(module: Any, random: Random, on_call: Callable[[str], None] = lambda _: None) -> Any:
    """Return the module of one kernel after a few primitives, skipping those that TVM refuses.

    `on_call` is given the name of each before it is tried, since it may kill the process.
    """
    schedule, wanted = schedule_class()(module), random.randint(2, 8)
    names = [name for name in (*_ARGUMENTS, *_USUAL) if hasattr(schedule, name)]
    for _ in range(wanted * _ATTEMPTS_FOR_EACH):
        name, before = random.choice(names), schedule.copy()
        on_call(name)
        try:
            getattr(schedule, name)(*_ARGUMENTS[name](_Choices(schedule, random)))
        except Exception:  # a refusal, which may have left the schedule half changed
            schedule = before
            continue
        if (wanted := wanted - 1) == 0:
            break
    return schedule.mod

"""One launch of a GPU kernel: its grid, who owns each memory, and what its barriers order."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ..batch import LARGEST_BATCH, Batch
from ..copies import Copies
from ..errors import Fault, NoOpinion, Race, TooMuchWork
from ..history import MOST_MEMBERS, Group
from ..jumps import Return
from ..machine import Machine, Thunk
from ..memory import GLOBAL, Indices, Memory

THREAD_AXES = ("threadIdx.x", "threadIdx.y", "threadIdx.z")
AXES = (*THREAD_AXES, "blockIdx.x", "blockIdx.y", "blockIdx.z")
_SHARED = ("shared", "shared.dyn")
_USUAL_WARP = 32


class Launch(Group):
    """The threads of a launch. An id counts through `AXES`, with the first changing fastest."""

    is_gpu = True

    def __init__(
        self, machine: Machine, extents: Mapping[str, int], shared_bytes: int | None, is_fixed: bool
    ) -> None:
        """`is_fixed` is for extents that the host has given, and not the kernel's own loops."""
        super().__init__(machine.events)
        self._gpu, self.shared_bytes, self.is_fixed = machine.gpu, shared_bytes, is_fixed
        self.extents = {tag: extents.get(tag, 1) for tag in AXES}
        sizes = list(self.extents.values())
        self._strides = {tag: math.prod(sizes[:place]) for place, tag in enumerate(AXES)}
        self.threads, self.blocks = math.prod(sizes[:3]), math.prod(sizes[3:])
        self.warp_size = machine.gpu.warp_size
        self._warps = -(-self.threads // self.warp_size)  # in a block
        self.copy_queues: dict[int, Any] = {}

    def start(self, first_block: int, count: int) -> Batch:
        """Return the batch of these blocks' threads."""
        self.first_id, self.members = (
            first_block * self.threads,
            Batch(np.arange(count * self.threads)),
        )
        # The event that followed each block's and each warp's last barrier.
        self._block_barriers = np.full(count, self.now)
        self._warp_barriers = np.full(count * self._warps, self.now)
        self._all_passed = self._statement = self._reduction = self.now
        self._indices: dict[str, Any] = {}
        self.copy_queues.clear()
        return self.members

    def index(self, tag: str, batch: Batch) -> Any:
        """Return each member's value of `threadIdx.x`, or of another axis."""
        if tag not in self._indices:
            every = (self.members.ids + self.first_id) // self._strides[tag] % self.extents[tag]
            self._indices[tag] = every if every.min() != every.max() else int(every[0])
        found = self._indices[tag]
        return found if type(found) is int or batch is self.members else found[batch.ids]

    def leaders(self, tags: Collection[str], batch: Batch) -> Indices:
        """Return the id that each member would have with these axes at 0."""
        return batch.ids - sum(self.index(tag, batch) * self._strides[tag] for tag in tags)

    def warps(self, ids: Indices) -> Indices:
        """Return the warp of each of these threads, numbered through the blocks."""
        return ids // self.threads * self._warps + ids % self.threads // self.warp_size

    def rows(self, ids: Indices) -> Indices:
        """Return the owner of each thread's warp memory: its warp, within its row of threads."""
        width = self.extents["threadIdx.x"]
        return ids // width * -(-width // self.warp_size) + ids % width // self.warp_size

    def thread_name(self, member: int) -> str:
        """Return a thread's name, such as "thread 3 of block (1, 0)"."""
        names = []
        for tags in (AXES[:3], AXES[3:]):
            used = max((n for n, tag in enumerate(tags) if self.extents[tag] > 1), default=0)
            place = tuple(member // self._strides[t] % self.extents[t] for t in tags[: used + 1])
            names.append(place if used else place[0])
        return f"thread {names[0]} of block {names[1]}"

    def pass_block_barrier(self, batch: Batch) -> None:
        """Order all that these threads' blocks have done before all that they will do."""
        self._block_barriers[
            slice(None) if batch is self.members else batch.ids // self.threads
        ] = self.now
        self._all_passed = int(self._block_barriers.min())

    def pass_warp_barrier(self, batch: Batch) -> None:
        """Do the same for their warps."""
        self._warp_barriers[self.warps(batch.ids)] = self.now

    def pass_reduction(self) -> None:
        """Order global memory, as the barriers that a reduction is lowered to may."""
        self._reduction = self.now

    def owners(self, copies: Copies, batch: Batch) -> Indices:
        """Shared memory is a block's, local memory a thread's, and the rest a warp's."""
        if copies.scope in _SHARED:
            copies.start(self, self.members, self.members.size // self.threads)
            return batch.ids // self.threads
        if copies.scope.startswith("local"):
            copies.start(self, self.members, self.members.size)
            return self.leaders(copies.reduced_over, batch) if copies.reduced_over else batch.ids
        copies.start(self, self.members, int(self.rows(self.members.ids[-1:])[0]) + 1)
        return self.rows(batch.ids)

    def is_shared(self, memory: Memory) -> bool:
        """A warp runs in step as far as its own memory goes, since that becomes shuffles."""
        return memory.scope == GLOBAL or memory.scope in _SHARED

    def _block_floor(self, memory: Memory) -> int:
        """The event before which every block's accesses are in order.

        While barriers are still to be placed, there is taken to be one between any two statements.
        """
        scopes = (
            self._gpu.scopes.intersection(_SHARED) if memory.scope == GLOBAL else {memory.scope}
        )
        if not scopes <= self._gpu.synced:
            return self._statement
        return max(self._all_passed, self._reduction if memory.scope == GLOBAL else 0)

    def settled(self, memory: Memory) -> int:
        """Nothing orders two blocks, so accesses to global memory count until the launch ends."""
        return self.began if memory.scope == GLOBAL else self._block_floor(memory)

    def are_unordered(self, memory: Memory, ids: Indices, events: Indices, now: Indices) -> Any:
        """Two accesses are in order if a barrier of their block or their warp came between.

        So are those of one warp in one statement, which no barrier can separate. TVM's scan relies
        on a warp loading before it stores.
        """
        own = now - self.first_id
        block_floor = np.maximum(
            self._block_barriers[own // self.threads], self._block_floor(memory)
        )
        width = max(self.warp_size, _USUAL_WARP)
        in_step = (ids % self.threads // width == now % self.threads // width) & (
            events >= self._statement
        )
        by_warp = (self.warps(ids) == self.warps(now)) & (
            events < self._warp_barriers[self.warps(own)]
        )
        is_same_block = ids // self.threads == now // self.threads
        return ~(is_same_block & ((events < block_floor) | in_step | by_warp))

    def teams(self, ids: Indices, writers: Indices) -> Indices:
        """Against another block's store, an equal one from anywhere in the reader's counts."""
        return np.where(ids // self.threads == writers // self.threads, 1, self.threads)

    def conflict(self, first: tuple[int, int], second: tuple[int, int], index: int) -> Exception:
        """Describe the race."""
        (old_site, old_verb), (site, verb) = (
            self.events[event - 1] for _, event in (first, second)
        )
        one, other = self.thread_name(first[0]), self.thread_name(second[0])
        cell = f"a race on element {index} of {site.buffer}"
        if first[1] == second[1]:
            return Race(f"{cell}: {one} and {other} write different values to it in {site}")
        is_one_block = first[0] // self.threads == second[0] // self.threads
        why = "with no barrier between" if is_one_block else "and nothing orders two blocks"
        return Race(
            f"{cell}: {one} {old_verb.value} it in {old_site}, and {other} {verb.value} it in "
            f"{site}, {why}"
        )

    def before_write(self, memory: Memory, batch: Batch) -> None:
        """Nothing is ever undone."""

    def between_statements(self) -> None:
        """Stand in for a barrier, where those are still to be placed."""
        self._statement = self.now

    def require_all(self, batch: Batch, teams: Indices, what: str) -> None:
        """Raise `Race` if only part of a team is in the batch. `teams` has each member's team."""
        if batch.size == self.members.size:
            return
        is_absent = np.isin(teams, teams[batch.ids])
        is_absent[batch.ids] = False
        if is_absent.any():
            absent = int(np.argmax(is_absent))
            present = int(batch.ids[np.argmax(teams[batch.ids] == teams[absent])])
            one, other = (self.thread_name(self.first_id + each) for each in (present, absent))
            raise Race(f"threads that diverge: {one} reaches {what}, and {other} does not")


def current(machine: Machine, what: str) -> tuple[Launch, Batch]:
    """Return the launch and the batch, for something that only a GPU thread can do."""
    if machine.gpu.launch is None or machine.batch is None:
        raise NoOpinion(f"{what} outside any GPU thread")
    return machine.gpu.launch, machine.batch


def launch(
    machine: Machine,
    extents: Mapping[str, int],
    body: Thunk,
    shared_bytes: int | None = None,
    *,
    is_fixed: bool = False,
) -> None:
    """Run `body` in every thread of a grid, a batch of whole blocks at a time."""
    if machine.group is not None or machine.log is not None:
        raise NoOpinion("the kernel uses GPU threads")
    if unknown := extents.keys() - set(AXES):
        raise NoOpinion(f"unsupported thread axis {min(unknown)}")
    grid = Launch(machine, extents, shared_bytes, is_fixed)
    if min(grid.extents.values()) <= 0:
        return
    if grid.threads > LARGEST_BATCH:
        raise Fault(f"a block has {grid.threads} threads, which no GPU allows")
    if grid.threads * grid.blocks > MOST_MEMBERS:
        raise TooMuchWork(f"the kernel has more than {MOST_MEMBERS} threads")
    width, repeats = LARGEST_BATCH // grid.threads, machine.repeats
    starts = range(0, grid.blocks, width)
    machine.group = machine.gpu.launch = grid
    try:
        for first in starts:
            before, machine.repeats = machine.stores, repeats * max(grid.blocks // width, 1)
            machine.batch = grid.start(first, min(width, grid.blocks - first))
            with suppress(Return):
                body()
            if (machine.stores - before) * machine.repeats > 2 * machine.max_stores:
                machine.refuse_more_stores()
    finally:
        machine.group = machine.gpu.launch = machine.batch = None
        machine.repeats = repeats

"""Copies a kernel's arguments between guard zones, which show whether it writes out of bounds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relaywatch.data.dtypes import numpy_dtype
from relaywatch.data.execution import POISON_BYTES, KernelCall
from relaywatch.data.tensors import Array, Tensor
from relaywatch.ir.compat.arrays import ALIGNMENT, aligned_bytes

_LEAST_GUARD, _MOST_GUARD = 1 << 12, 1 << 20
# NaN shows up a stray read but absorbs `+=`, as a huge number would; 12.08 absorbs nothing.
GUARD_BYTES = {POISON_BYTES[0]: 0xFF, POISON_BYTES[1]: 0x41}


def guard_size(size: int) -> int:
    """Return the bytes of guard zone for an allocation of `size` bytes."""
    return min(max(size, _LEAST_GUARD), _MOST_GUARD) // ALIGNMENT * ALIGNMENT


def places_of(arguments: Sequence[Any]) -> tuple[tuple[int, int] | None, ...]:
    """Return `KernelCall.places`. Each group is numbered after its first argument in memory."""
    places: list[tuple[int, int] | None] = [None] * len(arguments)
    spans = [(a.ctypes.data, i) for i, a in enumerate(arguments) if isinstance(a, np.ndarray)]
    group = start = end = 0
    for address, index in sorted(spans):
        if address >= end:
            group, start = index, address
        end = max(end, address + arguments[index].nbytes)
        places[index] = (group, address - start)
    return tuple(places)


class GuardedMemory:
    """A call's `arguments` as writable arrays, which overlap just as the recorded ones did.

    `in_place` may give a view to use for a tensor that overlaps none. Those have no guard zones.
    `copies` is `arguments` with None for all but the copied tensors.
    """

    def __init__(
        self, call: KernelCall, in_place: Callable[[Tensor], Array | None] = lambda _: None
    ) -> None:
        self.copies: list[Array | None] = [None] * len(call.arguments)
        self.arguments: list[Any] = list(call.arguments)
        self._guard_byte = GUARD_BYTES[call.poison_byte]
        self._guards: list[tuple[int, str, Array]] = []
        groups: dict[int, list[tuple[int, int, Tensor]]] = {}
        for index, (tensor, place) in enumerate(zip(call.arguments, call.places, strict=True)):
            if isinstance(tensor, Tensor) and place is not None:
                groups.setdefault(place[0], []).append((index, place[1], tensor))
        for group, members in groups.items():
            if len(members) == 1 and (view := in_place(members[0][2])) is not None:
                self.arguments[members[0][0]] = view
            else:
                self._lay_out(group, members)

    def _lay_out(self, group: int, members: list[tuple[int, int, Tensor]]) -> None:
        size = max(offset + tensor.blob.data.size for _, offset, tensor in members)
        guard = guard_size(size)
        memory = aligned_bytes(guard + size + guard)
        for side, zone in (("before", memory[:guard]), ("past", memory[guard + size :])):
            zone[:] = self._guard_byte
            self._guards.append((group, side, zone))
        for index, offset, tensor in members:
            inside = memory[guard + offset :][: tensor.blob.data.size]
            inside[:] = tensor.blob.data
            copy = inside.view(numpy_dtype(tensor.dtype)).reshape(tensor.shape)
            self.arguments[index] = self.copies[index] = copy

    def out_of_bounds_write(self) -> str | None:
        """Describe what the kernel wrote into a guard zone, or return None."""
        for index, side, zone in self._guards:
            if not zone.min() == zone.max() == self._guard_byte:
                count = np.count_nonzero(zone != self._guard_byte)
                edge = "the start" if side == "before" else "the end"
                return f"writes out of bounds: {count} bytes {side} {edge} of argument {index}"
        return None


def changes(call: KernelCall, after: Sequence[Any]) -> tuple[Tensor | None, ...]:
    """Return the new content of each argument that is no longer what the call gave."""
    now = [Tensor.of(item) if isinstance(item, np.ndarray) else None for item in after]
    return tuple(None if new == old else new for new, old in zip(now, call.arguments, strict=True))

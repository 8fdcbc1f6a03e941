"""Translates barriers, and the shuffles that pass values within a warp."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from .. import nodes
from ..batch import defined, parts_of, spread, uniform
from ..errors import NoOpinion, Race
from ..history import Site
from ..machine import Machine, Thunk, Translator, always
from .launch import current

_MODES = ("", "_up", "_down", "_xor")


def barrier(machine: Machine, scope: str) -> Thunk:
    """Return a thunk for a barrier. A block's orders all memory, whichever scope it names."""
    if scope not in ("shared", "shared.dyn", "warp"):
        raise NoOpinion(f"unsupported barrier for {scope} memory")

    def run() -> None:
        grid, batch = current(machine, "a barrier")
        if scope == "warp":
            grid.pass_warp_barrier(batch)
        else:
            grid.require_all(batch, grid.members.ids // grid.threads, "a barrier")
            grid.pass_block_barrier(batch)

    return run


def _active_mask(machine: Machine, call: Any) -> Thunk:
    def mask() -> Any:
        grid, batch = current(machine, "a warp's mask")
        warps, lanes = grid.warps(batch.ids), batch.ids % grid.threads % grid.warp_size
        masks = np.zeros(int(warps.max()) + 1, np.int64)
        np.bitwise_or.at(masks, warps, 1 << lanes % 32)
        return masks[warps]

    return mask


def _shuffle(mode: str, has_mask: bool, machine: Machine, call: Any) -> Thunk:
    return shuffle(mode, has_mask, machine, call, list(call.args))


def shuffle(
    mode: str, has_mask: bool, machine: Machine, call: Any, operands: Sequence[Any]
) -> Thunk:
    """Translate a shuffle. Its operands are a mask if it has one, a value, a lane and a width."""
    is_masked = has_mask and nodes.constant(operands[0]) != 0  # a target with no masks is given 0
    mask = machine.translate(operands[0]) if is_masked else always(-1)
    value, lane, *widths = machine.translate_all(operands[has_mask:])
    dtype, site = nodes.type_of(call)[0].array_type, Site("", machine.statement)

    def absent(member: int, source: int) -> Exception:
        return Race(
            f"threads that diverge: {machine.member_name(member)} takes a value from lane {source} "
            f"of its warp, which does not take part, in {site}"
        )

    def run() -> Any:
        grid, batch = current(machine, "a shuffle")
        width = uniform(widths[0](), "a shuffle's width") if widths else grid.warp_size
        if not 0 < width <= grid.warp_size or width & width - 1:
            raise NoOpinion(f"a shuffle of width {width}")
        own = batch.ids % grid.threads % grid.warp_size
        source = _source_lanes(mode, own, defined(lane()), width)
        ids = batch.ids - own + source
        places = np.minimum(batch.ids.searchsorted(ids), batch.size - 1)
        takes_part = (batch.ids[places] == ids) & (ids // grid.threads == batch.ids // grid.threads)
        takes_part &= defined(mask()) >> source % 32 & 1 == 1
        missing = np.where(takes_part, 0, machine.causes.of_access(site, absent, batch.ids, source))

        def moved(lane_value: Any) -> Any:
            values, causes = parts_of(lane_value)
            causes = missing if causes is None else np.where(takes_part, causes[places], missing)
            return machine.causes.mark(spread(values, batch.size, dtype)[places], causes)

        given = value()
        return [moved(each) for each in given] if type(given) is list else moved(given)

    return run


def _source_lanes(mode: str, own: Any, operand: Any, width: int) -> Any:
    """A lane that would read from beyond its part of the warp keeps its own value."""
    start = own - own % width
    if mode == "":
        return start + operand % width
    if mode == "_xor":
        return np.where((own ^ operand) < start + width, own ^ operand, own)
    source = own + operand if mode == "_down" else own - operand
    return np.where((source >= start) & (source < start + width), source, own)


# The C functions that older versions lower shuffles to, with each one's mode and if it has a mask.
C_SHUFFLES = {
    **{f"__shfl{mode}_sync": (mode, True) for mode in _MODES},
    **{f"simd_shuffle{mode}": (mode, False) for mode in _MODES},
}
BUILTINS: dict[str, Translator] = {
    **{f"tvm_warp_shuffle{mode}": partial(_shuffle, mode, True) for mode in _MODES},
    **{f"cuda.__shfl{mode}_sync": partial(_shuffle, mode, True) for mode in _MODES},
    **{f"metal.simd_shuffle{mode}": partial(_shuffle, mode, False) for mode in _MODES},
    **{f"webgpu.subgroup_shuffle{mode}": partial(_shuffle, mode, False) for mode in _MODES},
    "cuda.__activemask": _active_mask,
    "cuda.cta_sync": lambda machine, call: barrier(machine, "shared"),
    "cuda.warp_sync": lambda machine, call: barrier(machine, "warp"),
    "tvm_storage_sync": lambda machine, call: barrier(machine, str(call.args[0].value)),
    "tvm_warp_activemask": _active_mask,
}

"""Reduces a wrong import to the one operator that the check has named."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from relaywatch.data.dtypes import is_float
from relaywatch.data.operator_calls import WrongImport
from relaywatch.data.tensors import Tensor
from relaywatch.ir.dialects import dialect_of_snapshot
from relaywatch.reduce.replay.saved_run import SavedRun
from relaywatch.reduce.repro.import_script import write_import_script
from relaywatch.reduce.repro.running import Reproducer, confirm
from relaywatch.results.reduction import Reduction
from relaywatch.runfolder import folder as names

_LARGEST_SETTING = 16  # a smaller tensor may hold scales or bounds, which must stay


def reduce_import(run: SavedRun, wrong: WrongImport) -> tuple[Reduction, Reproducer] | None:
    """Return a script in the model's framework, or None if the operator alone shows nothing."""
    source = dialect_of_snapshot(run.snapshot_before(0)).repro_source
    tensors = [each.tensor for each in wrong.call.inputs]
    replaceable = tuple(at for at, tensor in enumerate(tensors) if _can_be_made_up(tensor))
    with suppress(LookupError, TypeError, ValueError):  # no script can make this call
        for made_up in dict.fromkeys([replaceable, ()]):
            made = confirm(write_import_script(wrong, source, made_up))
            if made.problem is None:
                return _described(run, wrong, made, len(made_up) < len(tensors)), made
    return None


def _can_be_made_up(tensor: Tensor) -> bool:
    is_data = is_float(tensor.dtype) and tensor.size > _LARGEST_SETTING
    return is_data and bool(np.isfinite(tensor.array).all())


def _described(
    run: SavedRun, wrong: WrongImport, made: Reproducer, has_real_values: bool
) -> Reduction:
    call, folder = wrong.call, run.folder.path
    tensors, graph = [each.tensor for each in call.inputs], run.snapshot_before(0).graph
    before = sum(array.size for array in run.inputs[0].values())
    before += sum(weight.size for weight in graph.weights) if graph else 0
    after = sum(tensor.size for tensor in tensors)
    needs = [
        f"{wrong.framework} installed",
        *[f"{names.SCRIPT_DATA} beside it"] * (len(made.files) > 1),
    ]
    return Reduction(
        run.finding.pass_name,
        True,
        folder / names.SCRIPT,
        folder / names.ISSUE,
        operators=(wrong.operators, 1),
        ops=(call.op,),
        elements=(max(before, after), after),
        shapes=tuple(each.tensor.shape for each in call.inputs if not each.is_constant),
        has_real_values=has_real_values,
        notes=(f"{names.SCRIPT} needs {', and '.join(needs)}.",),
    )

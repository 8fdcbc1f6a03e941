"""What kind of wrong a wrong result is."""

from __future__ import annotations

import numpy as np

from relaywatch.check.comparison import Comparison, Ruled, varying
from relaywatch.check.races import LIKELY_RACE
from relaywatch.check.version import FRESH, Version
from relaywatch.data.tensors import raw_bytes
from relaywatch.execute.jobs import FILLS
from relaywatch.results import OutputFigures, Status


def memory_symptom(version: Version, ruled: Ruled) -> str | None:
    wrong = ruled.ruling.wrong
    if wrong is None or not wrong.any():
        return None
    again = version.tensors(FRESH).get(ruled.slot)
    if again is not None and again != ruled.after:
        return LIKELY_RACE
    undefined = varying(version, ruled.slot)
    if undefined is None or not (undefined & wrong).any():
        return None
    unwritten = np.isin(raw_bytes(ruled.after.array[undefined & wrong]), FILLS).all()
    count = np.count_nonzero(undefined & wrong)
    cause = (
        "hold memory that is never written"
        if unwritten
        else "depend on uninitialised or stray memory"
    )
    return f"{count} of the wrong elements {cause}"


def figures_of(comparison: Comparison) -> tuple[OutputFigures, ...]:
    """For every tensor, the right ones too, unless all are exact."""
    if comparison.status is Status.EXACT:
        return ()
    return tuple(ruled.figures for ruled in comparison.telling)

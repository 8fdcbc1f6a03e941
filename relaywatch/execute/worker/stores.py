"""Answers `FindWrongStore`, by interpreting both kernels with a log of their stores."""

from __future__ import annotations

import numpy as np

from relaywatch.execute.jobs import FindWrongStore
from relaywatch.execute.worker.guarded_memory import GuardedMemory
from relaywatch.ir.tir import interpreter
from relaywatch.ir.tir.kernel import load
from relaywatch.ir.tir.wrong_store import first_wrong_store
from relaywatch.results import WrongStore

_MOST_STORES = 300_000


def find_wrong_store(job: FindWrongStore) -> WrongStore | None:
    """Return the first wrong store, or None if the interpreter cannot run both kernels."""
    logs, results = (interpreter.StoreLog(), interpreter.StoreLog()), []
    for kernel, log in zip(map(load, job.kernels), logs, strict=True):
        try:
            arguments = interpreter.interpret(
                kernel.functions,
                "",
                GuardedMemory(job.call).arguments,
                poison_byte=job.call.poison_byte,
                max_stores=_MOST_STORES,
                log=log,
            )
        except (interpreter.Fault, interpreter.NoOpinion):
            return None
        results.append(np.array(arguments[job.argument]))
    wrong = np.flatnonzero(job.wrong.array).tolist()
    function = load(job.kernels[1]).function
    return first_wrong_store(function, logs, (results[0], results[1]), job.argument, wrong)

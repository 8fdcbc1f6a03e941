"""Generates a snapshot's code again, to find a failure that no pass instrument can see."""

from __future__ import annotations

from dataclasses import replace

from relaywatch.data.snapshot import Engine, Snapshot
from relaywatch.execute.failure import Failure, FailureKind
from relaywatch.execute.jobs import FindLowered, RunCodegen, RunExecutorCodegen
from relaywatch.execute.pool import Pool

_BUILD_FAILURES = (FailureKind.NOT_BUILT, FailureKind.ILL_FORMED)


def kernel_codegen_failure(pool: Pool, snapshot: Snapshot) -> Failure | None:
    """Return the first failure to generate code for one of the fully lowered kernels."""
    lowered = pool.ask(FindLowered(snapshot.kernels))
    for name, kernel in snapshot.kernels.items():
        if not isinstance(lowered, Failure) and name in lowered:
            failure = pool.ask(RunCodegen(name, replace(kernel, engine=Engine.CODEGEN)))
            if failure is not None and failure.kind in _BUILD_FAILURES:
                return replace(failure, kernel=name)
    return None


def executor_codegen_errors(pool: Pool, snapshot: Snapshot) -> tuple[str, ...]:
    """Return the errors of each way to generate the executor's code for a lowered graph."""
    errors = () if snapshot.graph is None else pool.ask(RunExecutorCodegen(snapshot))
    return () if isinstance(errors, Failure) else errors


def codegen_error(pool: Pool, snapshot: Snapshot) -> str | None:
    """Return the first error in generating the code of its kernels, or else of its graph."""
    failure = kernel_codegen_failure(pool, snapshot)
    return failure.reason if failure else next(iter(executor_codegen_errors(pool, snapshot)), None)

"""Has the `codegen` kernels of a large program built once, for all the workers."""

from __future__ import annotations

from functools import partial

from relaywatch.data.device import CPU
from relaywatch.data.recording import Recording
from relaywatch.data.snapshot import Kernel, Snapshot
from relaywatch.execute.jobs import ShareCode
from relaywatch.execute.pool import Pool
from relaywatch.options import Options

MANY_KERNELS = 16


def share_code_jobs(snapshot: Snapshot) -> list[ShareCode]:
    """Return a job for each kernel. The largest are first, so that the workers end together."""
    kernels = sorted(snapshot.kernels.items(), key=lambda item: -item[1].source.data.size)
    return [ShareCode(name, Kernel(kernel.source)) for name, kernel in kernels]


def start_building(recording: Recording, options: Options, pool: Pool) -> None:
    """Start on the last snapshots of a whole recording, if they have many kernels for this CPU."""
    is_elsewhere = options.device.remote is not None or options.device.kind not in (None, CPU)
    if is_elsewhere or options.memory is not None:  # a budget has yet to set the number of workers
        return
    for module in recording.modules:
        if module.original is not None and module.target and module.target.device_kind == CPU:
            jobs = share_code_jobs(module.snapshot_before(len(module.steps)))
            if len(jobs) >= MANY_KERNELS:
                pool.start([partial(pool.ask, job) for job in jobs])

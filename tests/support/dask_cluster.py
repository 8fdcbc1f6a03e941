"""A real Dask cluster on 127.0.0.1, whose workers are processes with folders of their own."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import distributed

import relaywatch

_PATH = [str(Path(relaywatch.__file__).parents[1]), str(Path(__file__).parents[1])]
_PATH += filter(None, [os.environ.get("PYTHONPATH")])
# Dask serves HTTP even without a dashboard, and on every interface unless it is told otherwise.
_LOOPBACK = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
_WORKER = f"""
import asyncio, sys, distributed
async def work():
    async with distributed.Worker(sys.argv[1], nthreads=1, local_directory=".", **{_LOOPBACK}) as w:
        await w.finished()
asyncio.run(work())
"""


class Cluster:
    def __init__(self, scheduler, folder):
        self._folder = Path(folder)
        self.address = scheduler.scheduler_address
        self.workers = []  # as `subprocess.Popen`. Nothing restarts one that is killed

    def add_workers(self, count=1, python=sys.executable):
        with distributed.Client(self.address, set_as_default=False) as client:
            for _ in range(count):
                home = self._folder / f"worker-{len(self.workers)}"
                home.mkdir(parents=True)
                with (home / "log").open("w") as log:
                    command = [python, "-c", _WORKER, self.address]
                    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(_PATH)}
                    self.workers.append(
                        subprocess.Popen(command, cwd=home, env=environment, stdout=log, stderr=log)
                    )
            client.wait_for_workers(sum(w.poll() is None for w in self.workers), timeout=120)


@contextmanager
def dask_cluster(folder, workers=2):
    """For a fixture. Workers can import from `tests/`, and do not share the test's directory."""
    with distributed.LocalCluster(
        n_workers=0,
        host="127.0.0.1",
        protocol="tcp://",
        scheduler_port=0,
        dashboard_address=None,
        scheduler_kwargs={key: _LOOPBACK[key] for key in ("dashboard", "dashboard_address")},
    ) as scheduler:
        cluster = Cluster(scheduler, folder)
        try:
            if workers:
                cluster.add_workers(workers)
            yield cluster
        finally:
            for worker in cluster.workers:
                worker.kill()
                worker.wait()

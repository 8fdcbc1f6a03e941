"""Runs tasks on a Dask cluster that is already running."""

from __future__ import annotations

import logging
import pickle
import time
import uuid
import warnings
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError
from contextlib import closing, suppress
from importlib.util import find_spec
from itertools import count, islice
from typing import Any

from rich.text import Text

from relaywatch.cluster.task import Lost, Raised, pack
from relaywatch.errors import RelayWatchError, UsageError, brief
from relaywatch.ir.compat import versions
from relaywatch.report.text import terminal

CONNECT_SECONDS = 15
SECONDS_WITHOUT_WORKERS = 300
_WORKER_CHECK_SECONDS = 60
_POLL_SECONDS = 0.05


def run_on_dask(
    function: Callable[[Any], Any], items: Iterable[Any], jobs: int | None, address: str
) -> Generator[tuple[Any, Any], None, None]:
    """Yield each item with its result, or a `Raised` or a `Lost`. See `run_tasks`."""
    new = iter(items)
    running: dict[Any, Any] = {}
    with closing(_Cluster(address)) as cluster:
        cluster.check_workers()
        while True:
            threads = max(
                1, sum(cluster.workers().values())
            )  # a waiting task makes a cluster scale up
            for item in islice(new, max(0, min(jobs or threads, threads) - len(running))):
                running[cluster.submit(pack(function, item))] = item
            if not running:
                return
            for future in [future for future in running if future.done()]:
                with suppress(_NotYetError):
                    outcome = cluster.outcome(future)
                    future.release()
                    yield running.pop(future), outcome
            time.sleep(_POLL_SECONDS)


class _NotYetError(Exception):
    """A result was lost with its worker, and is being computed again."""


class _RemoteCall:
    """Calls `run_task` when it is unpickled, so that the scheduler does not need RelayWatch."""

    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments

    def __reduce__(self) -> tuple[Any, ...]:
        from relaywatch.cluster.on_worker import run_task

        return run_task, self._arguments


class _Cluster:
    def __init__(self, address: str) -> None:
        self._address, self._versions = address, versions()
        self._client = _connect(address)
        self._token, self._numbers = uuid.uuid4().hex, count()
        self._workers: dict[str, int] = {}
        self._result_seconds = 60  # how long to wait for one result to arrive
        self._asked_at = float("-inf")
        self._empty_since: float | None = None

    def close(self) -> None:
        with suppress(OSError, TimeoutError):
            self._client.close(timeout=5)

    def workers(self) -> dict[str, int]:
        """Return each worker's number of threads, as of at most a second ago."""
        if (now := time.monotonic()) - self._asked_at < 1:
            return self._workers
        try:
            self._workers, self._asked_at = dict(self._client.nthreads()), now
        except Exception as error:  # its type depends on how far the client is with closing
            raise self._disconnected() from error
        if self._workers:
            self._empty_since = None
        elif self._empty_since is None:
            self._empty_since = now
            terminal.write(Text(f"Waiting for a worker to join {terminal.inert(self._address)}"))
        elif now - self._empty_since > SECONDS_WITHOUT_WORKERS:
            raise UsageError(
                f"The cluster at {self._address} has had no worker for {SECONDS_WITHOUT_WORKERS} "
                f"seconds. Start one with `dask worker {self._address}`."
            )
        return self._workers

    def check_workers(self) -> None:
        """Refuse workers with other versions. One that is busy is checked by its first task."""
        probes = {self.submit(None, worker): worker for worker in self.workers()}
        deadline = time.monotonic() + _WORKER_CHECK_SECONDS
        for probe, worker in probes.items():
            while not probe.done() and worker in self.workers() and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
            with suppress(_NotYetError):
                if probe.done() and isinstance(outcome := self.outcome(probe, worker), Raised):
                    raise outcome.error
            probe.release()

    def submit(self, task: bytes | None, worker: str | None = None) -> Any:
        call = pickle.dumps(_RemoteCall(self._token, self._versions, task), protocol=5)
        key = f"relaywatch-{self._token}-{next(self._numbers)}"
        with warnings.catch_warnings():
            # Scattering, which Dask suggests, would lose a model along with its worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            try:
                return self._client.submit(pickle.loads, call, key=key, workers=worker)
            except Exception as error:
                raise self._disconnected() from error

    def outcome(self, future: Any, worker: str | None = None) -> Any:
        import distributed

        try:
            return pickle.loads(future.result(timeout=self._result_seconds))
        except distributed.TimeoutError:
            self._result_seconds *= 2  # in case it is the network that is slow
            raise _NotYetError from None
        except distributed.KilledWorker:
            return Lost("every worker that it was given to died")
        except CancelledError as error:
            raise self._disconnected() from error
        except Exception as error:
            raise UsageError(
                f"{f'The worker at {worker}' if worker else 'A worker'} cannot run RelayWatch "
                f"({brief(error)}). Check its disk, and that it has this machine's RelayWatch "
                "and TVM."
            ) from error

    def _disconnected(self) -> RelayWatchError:
        return RelayWatchError(
            f"The Dask scheduler at {self._address} went away, or cancelled the work. "
            "Run the command again once it is back."
        )


def _connect(address: str) -> Any:
    if find_spec("distributed") is None:
        raise UsageError("--scheduler needs Dask. Run: pip install 'relaywatch[dask]'")
    import distributed

    remedy = "Give the address that `dask scheduler` prints, such as tcp://HOST:8786."
    if not address.strip():  # an unset variable, for which Dask would start a cluster of its own
        raise UsageError(f"--scheduler is empty. {remedy}")
    for name in ("distributed", "distributed.client"):  # our own errors explain their failures
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        return distributed.Client(address.strip(), timeout=CONNECT_SECONDS, set_as_default=False)
    except Exception as error:
        raise UsageError(
            f"Cannot reach a Dask scheduler at {address} ({brief(error, 150)}). {remedy}"
        ) from error

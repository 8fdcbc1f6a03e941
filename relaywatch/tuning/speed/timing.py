"""Times two builds against each other. This runs in the `TuningChild`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from relaywatch.data.device import DeviceChoice
from relaywatch.data.tuning import Record, Workload
from relaywatch.errors import reason_of
from relaywatch.intercept.tuning import TuningWatch
from relaywatch.ir.tuners import adapter, building
from relaywatch.results.audits import Timing
from relaywatch.results.tuning import Tuner
from relaywatch.tuning.logs import Log
from relaywatch.tuning.recorded_build import recorded, target_for
from relaywatch.tuning.usage import applied, match

ROUNDS = 11


class TimingTarget(NamedTuple):
    """The target and device for both sides, so that only their schedules differ."""

    logged_target: str
    chosen_target: str | None
    device: DeviceChoice

    def target(self) -> Any:
        """Return the TVM target."""
        return target_for(self.logged_target, self.chosen_target)


class WorkloadCalls(NamedTuple):
    """How often a model calls a workload under one log, and the record that schedules it."""

    tuner: Tuner
    workload: Workload
    record: Record | None
    calls: int


@cache
def _bench(device: DeviceChoice) -> building.Bench:
    """Return the device's one `Bench`.

    An RPC server takes one session at a time, and a loaded library keeps its session open.
    """
    return building.Bench(device)


def time_kernels(
    tuner: Tuner, workload: Workload, records: Sequence[Record | None], place: TimingTarget
) -> list[Timing | str]:
    """Time a workload under each record, where None is the untuned default.

    A string in place of a timing says why that one could not be timed.
    """
    bench, target = _bench(place.device), place.target()

    def timer(record: Record | None) -> building.Timer:
        return bench.kernel_timer(adapter(tuner).as_measured(workload, record, target), target)

    return _time_alternately([partial(timer, record) for record in records])


def time_model(
    model: str, logs: Sequence[Path | None], tuners: Sequence[Tuner], place: TimingTarget
) -> tuple[list[list[WorkloadCalls]], list[Timing | str]]:
    """Build the model under each log. Return the workloads that each calls, and its timing."""
    target, usages, builds = place.target(), [], []
    for path in logs:
        log, watch = None if path is None else Log.open(path), TuningWatch()
        build = partial(building.build_model, building.module_from_text(model), target)
        with applied(log, tuners) as settings, watch.listening():
            (built, calls), _ = recorded(build, settings, watch)
        usages.append(_usages(watch, log, calls))
        builds.append(built)
    bench, module = _bench(place.device), building.module_from_text(model)
    return usages, _time_alternately(
        [partial(bench.model_timer, one, module, target) for one in builds]
    )


def _usages(watch: TuningWatch, log: Log | None, calls: Counter[str]) -> list[WorkloadCalls]:
    found: dict[Workload, WorkloadCalls] = {}
    for observed in watch.observed_logs:
        observed.mentioned = []
        for item in match(observed, log).matches:
            if calls[item.query.kernel] and (item.is_tuned or not item.query.is_simple):
                earlier = found[item.workload].calls if item.workload in found else 0
                count = earlier + calls[item.query.kernel]
                found[item.workload] = WorkloadCalls(
                    observed.tuner, item.workload, item.record, count
                )
    return list(found.values())


def _time_alternately(makers: Sequence[Callable[[], building.Timer]]) -> list[Timing | str]:
    """Time in turns, and in alternating order, so that a change of load affects both alike."""
    timers: dict[int, building.Timer] = {}
    problems: dict[int, str] = {}
    for index, make in enumerate(makers):
        try:
            (timer := make())()
            timers[index] = timer
        except Exception as error:
            problems[index] = reason_of(error)
    samples: dict[int, list[float]] = {index: [] for index in timers}
    for number in range(ROUNDS):
        for index in sorted(timers, reverse=number % 2 == 1):
            samples[index].append(timers[index]())
    return [problems.get(index) or Timing.of(samples[index]) for index in range(len(makers))]

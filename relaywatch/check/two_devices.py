"""The original on the device, against the original on this machine's CPU."""

from __future__ import annotations

from dataclasses import replace

from relaywatch.check.comparison import History, compare, largest_error
from relaywatch.check.graph_steps import with_first_wrong
from relaywatch.check.outcome import Exhibits, Outcome
from relaywatch.check.programs import Programs
from relaywatch.check.symptoms import figures_of
from relaywatch.check.version import Version
from relaywatch.data.device import CPU
from relaywatch.execute.jobs import Trouble
from relaywatch.results import Status


def keep_unscheduled_at_home(programs: Programs, why: str) -> bool:
    """Whether that changes anything. The schedule that they got is RelayWatch's, not the user's."""
    device = programs.device
    if device is None or device.kind == CPU or not device.takes_unscheduled:
        return False
    programs.move_to(replace(device, takes_unscheduled=False))
    if programs.original.failure is None:
        programs.context.warn(f"Kernels with no GPU schedule ran on the CPU, since {why}.")
    return True


def rescue_from_device(programs: Programs) -> None:
    failure = programs.original.failure
    if failure is not None and failure.trouble is not Trouble.DISCONNECTED:
        keep_unscheduled_at_home(programs, f"on {programs.device} the original {failure.reason}")


def device_only_fault(programs: Programs) -> Outcome | None:
    """Steps are compared on the device, where a fault that all snapshots share would not show."""
    if programs.device is None:
        return None
    home = programs.at_home()
    if home.original.failure is not None:
        return None  # it is already GPU code
    history, there = History([home.original]), programs.original
    budget = programs.context.options.budget
    comparison = compare(history, there.narrow_only(), budget)
    if not comparison.status.is_wrong or there.lacks_evidence:
        return None
    last = programs.version(max(programs.stages))
    if _agrees(history, last, programs) and keep_unscheduled_at_home(
        programs, f"TVM's fallback schedule gives wrong results on {programs.device}"
    ):
        return None
    reason = (
        f"the original is right on this machine's CPU and wrong on {programs.device}, so suspect "
        "that device's code generator, driver or hardware"
    )
    outcome = Outcome(
        Status.DRIFT,
        reason,
        figures_of(comparison),
        largest_error(home.original, there),
        exhibits=Exhibits(comparison.telling),
    )
    start, call = min(programs.stages), comparison.telling[0].slot.call if comparison.ruled else 0
    return with_first_wrong(
        outcome, comparison, home.events(start, call), programs.events(start, call)
    )


def _agrees(history: History, version: Version, programs: Programs) -> bool:
    budget = programs.context.options.budget
    return (
        version.failure is None
        and not compare(history, version.narrow_only(), budget).status.is_wrong
    )

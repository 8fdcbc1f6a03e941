"""Decides which runs are still to do, hands them to processes, and stores each result."""

from __future__ import annotations

import shlex
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import relaywatch
from relaywatch.cluster import run_tasks
from relaywatch.errors import UsageError
from relaywatch.ir.compat import package_version, tvm_files, versions
from relaywatch.models.formats import format_of
from relaywatch.process import limits
from relaywatch.sweep.plan.check_arguments import ROOT, CommonArguments
from relaywatch.sweep.plan.files import digest, model_files, packed
from relaywatch.sweep.request import Resources, SweepRequest
from relaywatch.sweep.results.folder import SweepFolder
from relaywatch.sweep.results.runs import RunVerdict, SweepRun
from relaywatch.sweep.run import outcome
from relaywatch.sweep.run.task import CheckResult, CheckTask, failed, run_check

_FRAMEWORKS = (
    *("onnx", "onnxruntime", "tensorflow", "tensorflow-cpu", "keras", "tf-keras", "tflite"),
    *("torch", "mxnet", "coremltools"),
)
_BASE_MEMORY, _TENSORFLOW_MEMORY, _COPIES_OF_WEIGHTS = 1 * 10**9, 1 * 10**9, 20


@dataclass(frozen=True)
class _Model:
    path: Path
    files: tuple[Path, ...]
    fingerprint: str
    memory: int  # an estimate of the bytes that checking it takes


class SweepRunner:
    """Makes the runs of a sweep that have no stored result.

    `runs` always lists every run, and those that have not ended are pending. `to_do` has the
    positions of those that were pending at the start, and `reused` counts the stored ones.
    """

    def __init__(
        self, paths: Mapping[str, Path], request: SweepRequest, folder: SweepFolder
    ) -> None:
        self._request, self._common, self._folder = request, request.common, folder
        self._models: dict[str, _Model] = {}
        self.runs: list[SweepRun] = []
        self.reused = 0
        fingerprint = fingerprint_of(request.common)
        for name, path in paths.items():
            row = [SweepRun(name, setting, RunVerdict.PENDING) for setting in request.settings]
            try:
                self._models[name] = model = _read_model(path, fingerprint)
            except (UsageError, OSError) as error:
                self.runs += [outcome.with_error(run, str(error)) for run in row]
                continue
            for run in row:
                finished = None if request.is_fresh else folder.finished(run, model.fingerprint)
                self.reused += finished is not None
                obstacle = None if finished else folder.obstacle(run)
                self.runs.append(outcome.with_error(run, obstacle) if obstacle else finished or run)
        self.to_do = [n for n, run in enumerate(self.runs) if run.verdict is RunVerdict.PENDING]
        for number in self.to_do:  # now, or resuming an interrupted --fresh would reuse them
            folder.forget(self.runs[number])

    def work(self) -> Generator[SweepRun, None, None]:
        """Make the pending runs, and yield each once it is stored. Closing it stops the rest."""
        if not self.to_do:
            return
        resources = self._request.resources
        results = run_tasks(
            run_check,
            self._tasks(resources),
            scheduler=resources.scheduler,
            jobs=resources.jobs,
            memory_of=lambda task: task.memory or 0,
            if_lost=lambda _, why: failed(f"The run was given up: {why}."),
        )
        with closing(results):
            for task, result in results:
                yield self._store(task, result)

    def _tasks(self, resources: Resources) -> Iterator[CheckTask]:
        is_local = resources.scheduler is None
        at_once = min(resources.jobs or limits.cores(), len(self.to_do))
        workers = min(4, max(1, limits.cores() // at_once)) if is_local else 1
        files_to_send = lru_cache(maxsize=1)(self._files_to_send)
        for number in self.to_do:
            run = self.runs[number]
            model = self._models[run.model]
            arguments = (f"{ROOT}{model.path}", *run.setting.arguments(), *self._common.arguments)
            task = CheckTask(
                number,
                self._request.check_main,
                (*arguments, f"--jobs={workers}"),
                str(Path.cwd()),
                str(self._folder.clear(run).absolute()),
                resources.seconds,
                resources.memory,
            )
            if is_local:
                spare = limits.spare_memory()
                share = min(spare, max(model.memory, spare // at_once))
                yield replace(task, memory=resources.memory or share)
                continue
            try:
                task = replace(task, files=files_to_send(model))
            except OSError as error:
                self._store(task, failed(f"Cannot read {error.filename}: {error.strerror}."))
            else:
                yield task

    def _files_to_send(self, model: _Model) -> dict[str, bytes]:
        return packed((*model.files, *self._common.files))

    def _store(self, task: CheckTask, result: CheckResult) -> SweepRun:
        run, folder = self.runs[task.number], Path(task.out)
        command = shlex.join(argument.replace(ROOT, "") for argument in task.arguments)
        self._folder.add_files(run, f"{command}\n{result.log}", result.files)
        run = outcome.with_result(run, result, folder, self._folder.place_of(run))
        self._folder.keep(run, self._models[run.model].fingerprint)
        self.runs[task.number] = run
        return run


def fingerprint_of(common: CommonArguments) -> str:
    """Hash all that a verdict depends on, apart from the model and the setting."""
    ours = sorted(Path(relaywatch.__file__).parent.rglob("*.py"))
    files = [*common.files, *common.installed, *tvm_files(), *ours]
    return digest(files, common.identity, versions(), list(map(package_version, _FRAMEWORKS)))


def _read_model(path: Path, common: str) -> _Model:
    files = model_files(path)
    memory = _BASE_MEMORY + _COPIES_OF_WEIGHTS * sum(file.stat().st_size for file in files)
    if format_of(path).needs_tensorflow:
        memory += _TENSORFLOW_MEMORY
    return _Model(path, tuple(files), digest(files, common), memory)

"""Deciding which runs are still to do, and seeing them done."""

from __future__ import annotations

import shlex
from collections.abc import Generator, Iterator, Mapping, Sequence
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
from relaywatch.sweep.plan.axes import Setting
from relaywatch.sweep.plan.check_arguments import ROOT, Shared
from relaywatch.sweep.plan.files import digest, model_files, unpack
from relaywatch.sweep.results.folder import LOG, SweepFolder, write_whole
from relaywatch.sweep.results.runs import Outcome, Run
from relaywatch.sweep.run import outcome
from relaywatch.sweep.run.task import Ending, Task, failed, run_check

_FRAMEWORKS = ("onnx", "onnxruntime", "tensorflow", "tensorflow-cpu", "keras", "tf-keras", "tflite")
_BASE_MEMORY, _TENSORFLOW_MEMORY, _COPIES_OF_WEIGHTS = 1 * 10**9, 1 * 10**9, 20


@dataclass(frozen=True)
class Resources:
    scheduler: str | None = None
    jobs: int | None = None
    memory: int | None = None  # for each run
    seconds: float = 3600  # likewise


@dataclass(frozen=True)
class _Model:
    path: Path
    files: tuple[Path, ...]
    fingerprint: str
    memory: int  # a guess at what checking it takes


class Driver:
    """`runs` is whole at any moment: those that have not ended are pending."""

    def __init__(
        self,
        paths: Mapping[str, Path],
        settings: Sequence[Setting],
        shared: Shared,
        folder: SweepFolder,
        *,
        is_fresh: bool,
    ) -> None:
        self._shared, self._folder = shared, folder
        self._models: dict[str, _Model] = {}
        self.runs: list[Run] = []
        self.reused = 0
        common = _fingerprint(shared)
        for name, path in paths.items():
            row = [Run(name, setting, Outcome.PENDING) for setting in settings]
            try:
                self._models[name] = model = _read_model(path, common)
            except (UsageError, OSError) as error:
                self.runs += [outcome.unreadable(run, str(error)) for run in row]
                continue
            for run in row:
                finished = None if is_fresh else folder.finished(run, model.fingerprint)
                self.reused += finished is not None
                self.runs.append(finished or run)
        self.to_do = [n for n, run in enumerate(self.runs) if run.verdict is Outcome.PENDING]
        for number in self.to_do:  # now, so that an interrupted --fresh does not revive old ones
            folder.forget(self.runs[number])

    def work(self, resources: Resources) -> Generator[Run, None, None]:
        """Yields each run once it is stored."""
        if not self.to_do:
            return
        results = run_tasks(
            run_check,
            self._tasks(resources),
            scheduler=resources.scheduler,
            jobs=resources.jobs,
            memory_of=lambda task: task.memory or 0,
            if_lost=lambda _, why: failed(f"The run was given up: {why}."),
        )
        with closing(results):
            for task, ending in results:
                yield self._store(task, ending)

    def _tasks(self, resources: Resources) -> Iterator[Task]:
        is_local = resources.scheduler is None
        at_once = min(resources.jobs or limits.cores(), len(self.to_do))
        workers = min(4, max(1, limits.cores() // at_once)) if is_local else 1
        parcel = lru_cache(maxsize=1)(self._parcel)
        for number in self.to_do:
            run = self.runs[number]
            model = self._models[run.model]
            arguments = (f"{ROOT}{model.path}", *run.setting.arguments(), *self._shared.arguments)
            task = Task(
                number,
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
                task = replace(task, files=parcel(model))
            except OSError as error:
                self._store(task, failed(f"Cannot read {error.filename}: {error.strerror}."))
            else:
                yield task

    def _parcel(self, model: _Model) -> dict[str, bytes]:
        files = dict.fromkeys((*model.files, *self._shared.files))
        return {str(file.relative_to(file.anchor)): file.read_bytes() for file in files}

    def _store(self, task: Task, ending: Ending) -> Run:
        run, folder = self.runs[task.number], Path(task.out)
        unpack(ending.files, folder)
        command = shlex.join(argument.replace(ROOT, "") for argument in task.arguments)
        write_whole(folder / LOG, f"$ relaywatch check {command}\n{ending.log}")
        run = outcome.concluded(run, ending, folder, self._folder.place_of(run))
        self._folder.keep(run, self._models[run.model].fingerprint)
        self.runs[task.number] = run
        return run


def _fingerprint(shared: Shared) -> str:
    """Of all that a verdict depends on, apart from the model and the setting."""
    ours = sorted(Path(relaywatch.__file__).parent.rglob("*.py"))
    files = [*shared.files, *shared.installed, *tvm_files(), *ours]
    return digest(files, shared.identity, versions(), list(map(package_version, _FRAMEWORKS)))


def _read_model(path: Path, common: str) -> _Model:
    files = model_files(path)
    memory = _BASE_MEMORY + _COPIES_OF_WEIGHTS * sum(file.stat().st_size for file in files)
    if format_of(path) in ("keras", "saved_model", "tflite"):
        memory += _TENSORFLOW_MEMORY
    return _Model(path, tuple(files), digest(files, common), memory)

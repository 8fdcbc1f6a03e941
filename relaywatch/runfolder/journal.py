"""A recording, written line by line as it is made, so that it survives the user's process."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO, NamedTuple

from relaywatch.data.calls import RecordedCall
from relaywatch.data.device import TargetText
from relaywatch.data.recipe import Recipe
from relaywatch.data.recording import (
    Interruption,
    OpenStep,
    RecordedModule,
    RecordedStep,
    Recording,
)
from relaywatch.data.snapshot import GraphSource, Kernel, Snapshot
from relaywatch.data.tensors import Blob, Tensor
from relaywatch.results import FORMAT, FindingKind, StepKind
from relaywatch.runfolder import legacy
from relaywatch.runfolder.calls import call_from_json, call_to_json
from relaywatch.runfolder.folder import JOURNAL, RunFolder


class Journal:
    """Builds `recording`, and appends each change to the folder's journal, if there is a folder."""

    def __init__(self, folder: RunFolder | None = None) -> None:
        self.recording = Recording()
        self._folder = folder
        self._file: BinaryIO | None = None
        self._stored: set[tuple[str, str]] = set()  # so that no step looks for every file again
        self.is_compiling: bool | None = None  # None if the watch cannot tell
        if folder is not None:
            header = {"event": "relaywatch", "format": FORMAT, "is_numbered": folder.is_numbered}
            if folder.write(JOURNAL, json.dumps(header).encode() + b"\n"):
                with folder.writing():
                    self._file = (folder.path / JOURNAL).open("ab", buffering=0)
                    self._header_bytes = self._file.tell()

    def begin_module(
        self, original: Snapshot | None, problem: str | None = None, place: str | None = None
    ) -> int:
        """Add a module, and return its number. `problem` says why it could not be saved."""
        self.recording.modules.append(RecordedModule(original, problem=problem, place=place))
        stored = self._store(original)
        self._write({"event": "module", "snapshot": stored, "problem": problem, "place": place})
        return len(self.recording.modules) - 1

    def add_module(self, module: RecordedModule) -> None:
        """Add a module with its target and its steps, all of which returned."""
        number = self.begin_module(module.original, module.problem, module.place)
        if module.target is not None:
            self.set_target(number, module.target)
        for step in module.steps:
            assert isinstance(step, RecordedStep)
            self.add_step(number, step)

    def stop_following(self, module: int, problem: str) -> None:
        """Record why a module's later steps are missing."""
        self.recording.modules[module].problem = problem
        self._write({"event": "lost", "module": module, "problem": problem})

    def set_target(self, module: int, target: TargetText) -> None:
        """Record the target that a module is compiled for."""
        self.recording.modules[module].target = target
        self._write({"event": "target", "module": module, "target": target.text})

    def add_step(self, module: int, step: RecordedStep) -> None:
        """Record a step that returned, and save its snapshot."""
        self.recording.modules[module].steps.append(step)
        fields = {**vars(step), "snapshot": self._store(step.snapshot)}
        self._write({"event": "step", "module": module, **fields})

    def interrupt(self, module: int, interruption: Interruption) -> None:
        """Record a step that did not return."""
        self.recording.modules[module].steps.append(interruption)
        self._write({"event": "interruption", "module": module, **vars(interruption)})

    def add_call(self, call: RecordedCall) -> None:
        """Record a call that is about to be made on a built module, and save its tensors."""
        self.recording.calls.kept.append(call)
        if self._folder is not None:
            self._write({"event": "call", **call_to_json(call, self._folder)})

    def keep_steps(self, module: int, count: int) -> None:
        """Drop all but a module's first `count` steps."""
        del self.recording.modules[module].steps[count:]
        self._write({"event": "keep", "module": module, "count": count})

    def set_open_pass(self, place: OpenStep | None) -> None:
        """Record the pass to blame if the process dies before the next call, or None."""
        fields = {} if place is None else {"module": place[0], **vars(place[1])}
        self._write({"event": "in", **fields})

    def set_compiling(self, is_compiling: bool) -> None:
        """Record whether a death before the next call would cut a compile short."""
        if is_compiling != self.is_compiling:
            self.is_compiling = is_compiling
            self._write({"event": "compiling", "is_compiling": is_compiling})

    def cut_short(self, error: str) -> None:
        """Record an error that may have cut a compile short, and that no pass raised."""
        if self.recording.stray_error is None:
            self.recording.stray_error = error
            self._write({"event": "stray", "error": error})

    def stop_recording(self, problem: str) -> None:
        """Record why nothing more is recorded, though the compile goes on."""
        self.recording.recorder_error = problem
        self._write({"event": "stopped", "problem": problem})

    def end(self, script_error: str | None) -> None:
        """Record that the block is over, and what ended the script, if that was in no compile."""
        self.recording.script_error = script_error
        self._write({"event": "end", "script_error": script_error})

    def close(self) -> None:
        """Close the file. `recording` stays usable."""
        if self._file is not None:
            self._file.close()
            self._file = None

    def _write(self, event: dict[str, Any]) -> None:
        if self._file is None or self._folder is None:
            return
        if self._folder.error is None:
            with self._folder.writing():
                line = memoryview(json.dumps(event, default=Recipe.to_json).encode() + b"\n")
                while line:
                    line = line[self._file.write(line) :]
        if self._folder.error is not None:
            # Half a journal would be read as a whole one. Emptying it also makes room to say why.
            problem = f"the journal could not be written ({self._folder.error})"
            with suppress(OSError), self._file as file:
                file.truncate(self._header_bytes)
                file.write(json.dumps({"event": "stopped", "problem": problem}).encode() + b"\n")
            self._file = None

    def _store(self, snapshot: Snapshot | None) -> dict[str, Any] | None:
        if snapshot is None or self._folder is None:
            return None
        for kernel in snapshot.kernels.values():
            self._write_once(self._folder.write_source, kernel.source)
        stored: dict[str, Any] = {
            "graph": None,
            "kernels": {name: kernel.source.digest for name, kernel in snapshot.kernels.items()},
        }
        if graph := snapshot.graph:
            self._write_once(self._folder.write_source, graph.source)
            for weight in graph.weights:
                self._write_once(self._folder.write_weight, weight.blob)
            stored["graph"] = {
                "dialect": graph.dialect,
                "source": graph.source.digest,
                "weights": [[w.blob.digest, w.dtype, w.shape] for w in graph.weights],
            }
        return stored

    def _write_once(self, write: Callable[[Blob], None], blob: Blob) -> None:
        if (key := (write.__name__, blob.digest)) not in self._stored:
            self._stored.add(key)
            write(blob)


class SavedJournal(NamedTuple):
    """A journal's recording, and where the process was when it wrote the last line."""

    recording: Recording
    is_compiling: bool | None  # None if that is not known
    has_ended: bool  # the recording is whole, and its check had begun


def read_recording(folder: RunFolder) -> Recording:
    """Return a folder's recording. If the journal ends inside a pass, that pass died."""
    return read_journal(folder).recording


def read_journal(folder: RunFolder) -> SavedJournal:
    """Return the recording as `read_recording` does, and how the journal ends."""
    reader = _Reader(folder)
    for line in (folder.path / JOURNAL).read_bytes().splitlines():
        with suppress(json.JSONDecodeError):  # the last line may have been cut off
            reader.apply(json.loads(line))
    if reader.open_pass is not None:
        reader.apply({**reader.open_pass, "event": "interruption"})
    return SavedJournal(reader.recording, reader.is_compiling, reader.has_ended)


class _Reader:
    def __init__(self, folder: RunFolder) -> None:
        self.recording = Recording()
        self.open_pass: dict[str, Any] | None = None
        self._folder = folder
        self.is_compiling: bool | None = None
        self.has_ended = False
        self._blobs: dict[str, Any] = {}

    def apply(self, event: dict[str, Any]) -> None:
        kind, modules = event["event"], self.recording.modules
        if kind == "in":
            self.open_pass = event if "module" in event else None
        elif kind == "compiling":
            self.is_compiling = event["is_compiling"]
        elif kind == "stray":
            self.recording.stray_error = event["error"]
        elif kind == "stopped":
            self.recording.recorder_error, self.open_pass = event["problem"], None
        elif kind == "end":
            self.recording.script_error, self.has_ended = event["script_error"], True
        elif kind == "module":
            problem, place = event["problem"], event.get("place")
            modules.append(RecordedModule(self._snapshot(event), problem=problem, place=place))
        elif kind == "lost":
            modules[event["module"]].problem = event["problem"]
        elif kind == "target":
            modules[event["module"]].target = TargetText(event["target"])
        elif kind == "call":
            read_blob = partial(self._once, self._folder.read_weight)
            self.recording.calls.kept.append(call := call_from_json(event, read_blob))
            self.recording.calls.made.update((module, call.function) for module in call.modules)
        elif kind == "keep":
            del modules[event["module"]].steps[event["count"] :]
        elif kind in ("step", "interruption"):
            name, parents = event["pass_name"], tuple(event["parents"])
            recipe = Recipe.from_json(event.get("recipe"))
            step_kind = StepKind(event.get("kind") or legacy.step_kind(name))
            step: RecordedStep | Interruption
            if kind == "step":
                snapshot, is_interim = self._snapshot(event), event["is_interim"]
                step = RecordedStep(
                    name,
                    parents,
                    event["seconds"],
                    snapshot,
                    is_interim,
                    recipe,
                    step_kind,
                    event.get("instruction"),
                    event.get("relaid_parameter"),
                )
            else:
                reason, kernel = event["reason"], event["kernel"]
                cause = FindingKind(event.get("cause") or legacy.crash_kind(reason))
                error = event["error_text"] if "cause" in event else legacy.error_text(reason)
                step = Interruption(
                    name,
                    parents,
                    reason,
                    kernel,
                    recipe,
                    step_kind,
                    cause,
                    error,
                    event.get("traceback"),
                )
            modules[event["module"]].steps.append(step)

    def _snapshot(self, event: dict[str, Any]) -> Snapshot | None:
        stored = event["snapshot"]
        if stored is None:
            return None
        source, weight = self._folder.read_source, self._folder.read_weight
        kernels = {name: Kernel(self._once(source, d)) for name, d in stored["kernels"].items()}
        graph = stored["graph"]
        if graph is None:
            return Snapshot(None, kernels)
        weights = tuple(
            Tensor(self._once(weight, digest), tuple(shape), dtype)
            for digest, dtype, shape in graph["weights"]
        )
        text = self._once(source, graph["source"])
        return Snapshot(GraphSource(graph["dialect"], text, weights), kernels)

    def _once(self, read: Any, digest: str) -> Any:
        if digest not in self._blobs:
            self._blobs[digest] = read(digest)
        return self._blobs[digest]

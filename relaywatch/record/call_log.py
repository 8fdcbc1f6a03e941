"""Writes a sample of the calls that a script makes on its built modules to the journal."""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from relaywatch.data.calls import RecordedCall, Sampler
from relaywatch.data.tensors import Returned, Tensor, leaves
from relaywatch.data.text import describe_size
from relaywatch.errors import Unsupported
from relaywatch.ir.compat.runtime import address_of
from relaywatch.record.call_values import Arguments, objects_returned
from relaywatch.runfolder.journal import Journal

_MOST_BYTES, _MOST_ELEMENTS = 2_000_000_000, 1_000_000_000
_Modules = tuple[int, ...]


@dataclass
class OpenCall:
    """A call that has begun. It has a `key` once it is in the journal."""

    function: str
    arguments: Arguments
    names: tuple[str, ...]
    modules: _Modules
    number: int
    key: int | None = None


class CallLog:
    """Follows each built module to its executors, and each object from call to call.

    It holds no reference to either, so the script frees them when it otherwise would.
    """

    def __init__(self, journal: Journal) -> None:
        self._journal, self._calls = journal, journal.recording.calls
        self._unbuilt: dict[int, set[int]] = defaultdict(set)  # by thread
        self._last_built: dict[int, _Modules] = {}  # by thread
        self._sources: dict[int | str, _Modules] = {}  # by place
        self._objects: dict[int, tuple[type, Returned]] = {}  # by address
        self._samplers: dict[_Modules, Sampler] = defaultdict(Sampler)
        self._numbers: Counter[_Modules] = Counter()
        self._blob_bytes: dict[str, int] = {}

    def note_pass(self, module: int) -> None:
        """Note that a pass runs on a module, which this thread's next build may then be of."""
        self._unbuilt[threading.get_ident()].add(module)

    def note_built(self, place: int | str) -> None:
        """Note a driver's result. An edit outside any pass makes it that of several modules."""
        thread = threading.get_ident()
        if unbuilt := self._unbuilt.pop(thread, None):  # or an inner driver has just returned
            self._last_built[thread] = tuple(sorted(unbuilt))
        self._sources[place] = self._last_built.get(thread, ())

    def note_copy(self, source: int | str, place: int | str) -> None:
        """Note that one runtime module, or library, has the code of another."""
        self._sources.pop(place, None)
        if source in self._sources:
            self._sources[place] = self._sources[source]

    def begin(
        self, place: int | None, function: str, raw: Sequence[Any], names: Sequence[str]
    ) -> OpenCall:
        """Note a call. It is written before it is made, since it may kill the process."""
        arguments = Arguments(raw, self._find_object)
        objects = arguments.objects
        if place is None:
            modules = self._calls.kept[objects[0].call].modules if objects else ()
        else:
            # The source of a library that was copied or built elsewhere may be any module.
            everything = tuple(range(len(self._journal.recording.modules)))
            modules = self._sources.setdefault(place, everything)
            self._numbers[modules] += 1
            self._calls.made.update((module, function) for module in modules)
        number = 0 if place is None else self._numbers[modules]
        call, sampler = OpenCall(function, arguments, tuple(names), modules, number), self._samplers
        if objects:
            if sampler[modules].keeps_with_state(function) and not self._write(call):
                sampler[modules].lose_state()
        elif modules and sampler[modules].keeps(function, arguments.shapes, arguments.elements):
            self._write(call)
        return call

    def end(self, call: OpenCall, result: Any) -> None:
        """Note the objects that a call has returned. A call that makes one is always kept."""
        objects = objects_returned(result)
        is_maker = objects and call.key is None and not call.arguments.objects
        if is_maker and self._samplers[call.modules].keeps_with_state(call.function):
            self._write(call)
        for index, each in enumerate(objects):
            if (address := address_of(each)) is not None and call.key is not None:
                self._objects[address] = type(each), Returned(call.key, index)

    def _find_object(self, value: Any) -> Returned | None:
        kind, found = self._objects.get(address_of(value) or 0, (None, None))
        return found if kind is type(value) else None

    def _write(self, call: OpenCall) -> bool:
        try:
            self._require_room(call.arguments)
            values = call.arguments.values()
        except Unsupported as error:
            for module in call.modules:
                self._calls.problems.setdefault((module, call.function), str(error))
            return False
        blobs = (leaf.blob for leaf in leaves(values) if isinstance(leaf, Tensor))
        self._blob_bytes |= {blob.digest: blob.data.size for blob in blobs}
        call.key = len(self._calls.kept)
        self._journal.add_call(
            RecordedCall(call.key, call.function, values, call.number, call.modules, call.names)
        )
        return True

    def _require_room(self, arguments: Arguments) -> None:
        if sum(arguments.elements) > _MOST_ELEMENTS:
            raise Unsupported(f"its tensors have more than {_MOST_ELEMENTS:,} elements")
        if sum(self._blob_bytes.values()) > _MOST_BYTES:
            raise Unsupported(f"{describe_size(_MOST_BYTES)} of tensors were recorded already")

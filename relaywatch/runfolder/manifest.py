"""Lists the files that RelayWatch wrote in a folder, so that it removes or replaces no other."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import xxhash

from relaywatch.data.tensors import digest_of
from relaywatch.runfolder.files import write_atomically

MANIFEST = ".relaywatch-files"
_CHUNK_BYTES = 1 << 22


class Manifest:
    """The files of a folder that are RelayWatch's: those that are still as it wrote them.

    A link is never one, nor is a file that is reached through a link. `recognise` is asked about a
    file that has no digest in the list, such as one from a release that kept no list.
    """

    def __init__(self, folder: Path, recognise: Callable[[str], bool]) -> None:
        self._folder, self._recognise = folder, recognise

    def _entries(self) -> list[tuple[str, str | None]]:
        """Reads the list. It is not cached, since several processes take turns at one folder."""
        entries = []
        with suppress(OSError):
            for line in (self._folder / MANIFEST).read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # a line may have been cut off
                    name, digest = json.loads(line)
                    entries.append((str(name), digest and str(digest)))
        return entries

    def names(self) -> set[str]:
        """Return the names in the list, whatever has become of their files."""
        return {name for name, _ in self._entries()}

    def own(self, names: Iterable[str]) -> list[str]:
        """Return those of the names whose files are RelayWatch's."""
        entries = set(self._entries())
        hashed = {name for name, digest in entries if digest is not None}

        def is_own(name: str) -> bool:
            file = self._folder / name
            with suppress(OSError):
                if self._is_inside(name) and file.is_file():
                    if name in hashed:
                        return (name, _digest_of_file(file)) in entries
                    return self._recognise(name)
            return False

        return list(filter(is_own, names))

    def foreign(self, names: Iterable[str]) -> list[str]:
        """Return those of the names that cannot be written without harm to a user's file."""
        taken = [n for n in names if os.path.lexists(self._folder / n) or not self._is_inside(n)]
        own = set(self.own(taken)) if taken else set()
        return [name for name in taken if name not in own]

    def write(self, name: str, content: bytes | memoryview, *, will_grow: bool = False) -> None:
        """List a file, and write it atomically. Raises `OSError`, also if it would replace a
        user's file. One that `will_grow` is listed without a digest.
        """
        if self.foreign([name]):
            raise FileExistsError(not_ours(name))
        (self._folder / name).parent.mkdir(exist_ok=True)
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW
        with os.fdopen(os.open(self._folder / MANIFEST, flags, 0o666), "wb") as file:
            file.write(_line((name, None if will_grow else digest_of(content))))
        write_atomically(self._folder / name, content)

    def remove(self, names: Iterable[str]) -> None:
        """Remove those of the files that are RelayWatch's, and any subfolder that this empties."""
        gone = set(own := self.own(names))
        for name in own:
            (self._folder / name).unlink(missing_ok=True)
        for parent in {Path(name).parent for name in own} - {Path()}:
            with suppress(OSError):
                (self._folder / parent).rmdir()
        if own:
            kept = (entry for entry in self._entries() if entry[0] not in gone)
            write_atomically(self._folder / MANIFEST, b"".join(map(_line, kept)))

    def _is_inside(self, name: str) -> bool:
        """Whether the name leads into the folder, by no link and no `..`."""
        direct = Path(os.path.realpath(self._folder), name)
        return not Path(name).is_absolute() and Path(os.path.realpath(direct)) == direct


def not_ours(file: str | Path) -> str:
    """Return the words for a file that is in the way."""
    return f"{file} was not written by RelayWatch, or has been changed since"


def _line(entry: tuple[str, str | None]) -> bytes:
    return b"\n" + json.dumps(entry).encode()  # so it never joins a line that was cut off


def _digest_of_file(path: Path) -> str:
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()

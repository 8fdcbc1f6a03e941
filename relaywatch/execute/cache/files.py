"""The disk cache's files. Any of them may be missing or damaged at any time.

Each appears by a rename, so concurrent runs need no lock, and a kill leaves no half of one in use.
"""

from __future__ import annotations

import os
import re
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from relaywatch.data.cache import CachePlace
from relaywatch.data.tensors import digest_of

_ENTRIES, _SIZE_LOG = "entries-1", "written"
_OURS = re.compile(r"[0-9a-f]{32}|partial-[a-z0-9_]{8}")  # the latter as `mkstemp` names them
_BLOCK = 4096
_KEPT_SHARE = 0.7  # trimming reads the whole folder, so it makes room for a while
_CHECKS_PER_FILL = 16


class CacheFiles:
    """A folder of named, checksummed files, kept under a size limit."""

    def __init__(self, place: CachePlace) -> None:
        self._folder, self._limit = place.folder / _ENTRIES, place.limit
        self._unchecked = 0
        self._verified: set[str] = set()

    def problem(self) -> str | None:
        """Make the folder, and return why it must not be used, or None.

        Entries are unpickled, so no other user may be able to write to it.
        """
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            found, above = self._folder.lstat(), self._folder.parent.stat()
        except OSError as error:
            return error.strerror or str(error)
        is_replaceable = above.st_mode & 0o002 and not above.st_mode & stat.S_ISVTX
        if found.st_uid != os.getuid() or found.st_mode & 0o077 or is_replaceable:
            return "other users have access to it"
        return None

    def read(self, name: str, *, is_digest: bool = False) -> bytes | None:
        """Return a file's content, or None if it is missing or damaged.

        With `is_digest`, the name is the digest of the content, and serves as its checksum.
        """
        path = self._folder / name
        try:
            content = path.read_bytes()
            os.utime(path)
        except OSError:
            return None
        body = content if is_digest else content[32:]
        if (digest_of(body) == name) if is_digest else (_checksum(name, body) == content[:32]):
            self._verified.add(name)
            return body
        with suppress(OSError):
            path.unlink()
        return None

    def write(self, name: str, body: bytes | memoryview, *, is_digest: bool = False) -> None:
        """Store a file. Errors are ignored, since a full disk only makes the next run slower."""
        size = -(-(len(body) + 32) // _BLOCK) * _BLOCK
        if size > self._limit * (1 - _KEPT_SHARE):
            return
        if is_digest and (name in self._verified or self.read(name, is_digest=True) is not None):
            return
        with suppress(OSError):
            self._log_size(size, os.O_APPEND)
            descriptor, partial = tempfile.mkstemp(prefix="partial-", dir=self._folder)
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.write(b"" if is_digest else _checksum(name, bytes(body)))
                    file.write(body)
                Path(partial).replace(self._folder / name)
                self._verified.add(name)
            finally:
                Path(partial).unlink(missing_ok=True)
        self._unchecked += size
        if self._unchecked > self._limit / _CHECKS_PER_FILL:
            self.trim()

    def trim(self) -> None:
        """Remove the files that were used longest ago, if the cache is over its limit."""
        self._unchecked = 0
        with suppress(OSError):
            size_log = (self._folder / _SIZE_LOG).read_bytes()
            if len(size_log) % 8 or sum(memoryview(size_log).cast("Q")) > self._limit:
                self._keep(int(self._limit * _KEPT_SHARE))

    def size(self) -> int:
        """Return the bytes that the files take on disk."""
        return sum(size for _, size, _ in self._files())

    def clear(self) -> None:
        """Remove all of the cache's own files."""
        if self._is_own_folder():
            self._keep(0)

    def _keep(self, room: int) -> None:
        total = kept = 0
        for _, size, path in sorted(self._files(), reverse=True):
            total += size
            if total > room:
                path.unlink(missing_ok=True)
            else:
                kept = total
        self._log_size(kept, os.O_TRUNC)

    def _log_size(self, size: int, mode: int) -> None:
        flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | mode
        with os.fdopen(os.open(self._folder / _SIZE_LOG, flags, 0o600), "wb") as size_log:
            size_log.write(size.to_bytes(8, "little"))

    def _is_own_folder(self) -> bool:
        """Whether it exists, and is no link. `problem` refuses a link, so nothing there is ours."""
        return self._folder.is_dir() and not self._folder.is_symlink()

    def _files(self) -> Iterator[tuple[float, int, Path]]:
        for path in self._folder.iterdir() if self._is_own_folder() else ():
            with suppress(FileNotFoundError):
                if _OURS.fullmatch(path.name) and stat.S_ISREG((found := path.lstat()).st_mode):
                    yield found.st_mtime, max(_BLOCK, -(-found.st_size // _BLOCK) * _BLOCK), path


def _checksum(name: str, body: bytes) -> bytes:
    """A checksum of the name and the content, so that one file cannot pass for another."""
    return digest_of(name.encode() + body).encode()

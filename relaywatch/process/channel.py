"""Pickled messages between a process and its own child."""

from __future__ import annotations

import io
import pickle
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import Any

from relaywatch.data.tensors import Blob, blob_bytes

_PART_BYTES = 1 << 22  # a connection holds a whole message twice while it receives it


class _Pickler(pickle.Pickler):
    new: dict[str, Blob]
    shared: dict[str, Blob]

    def persistent_id(self, value: object) -> str | None:
        if not isinstance(value, Blob):
            return None
        if value.digest not in self.shared:
            self.new[value.digest] = value
        return value.digest


class _Unpickler(pickle.Unpickler):
    shared: dict[str, Blob]

    def persistent_load(self, digest: str) -> Blob:
        return self.shared[digest]


class Channel:
    """One end of a socket. A blob crosses it once, and is then sent by its digest."""

    def __init__(self, descriptor: int) -> None:
        self._connection: Connection[Any, Any] = Connection(descriptor)
        self._shared: dict[str, Blob] = {}

    def forget_blobs(self) -> None:
        """Free the blobs that have crossed. Both ends must do this at the same point."""
        self._shared.clear()

    def send(self, message: object) -> None:
        """Send a message, and any of its blobs that the other end lacks."""
        body = io.BytesIO()
        pickler = _Pickler(body, pickle.HIGHEST_PROTOCOL)
        pickler.new, pickler.shared = {}, self._shared
        pickler.dump(message)
        sizes = {digest: blob.data.size for digest, blob in pickler.new.items()}
        self._connection.send_bytes(pickle.dumps((sizes, body.getvalue())))
        for blob in pickler.new.values():
            for start in range(0, blob.data.size, _PART_BYTES):
                self._connection.send_bytes(blob.data[start : start + _PART_BYTES].data)
        self._shared.update(pickler.new)

    def receive(self) -> Any:
        """Wait for the next message. Raises `EOFError` if the other end has closed."""
        sizes, body = self._connection.recv()
        for digest, size in sizes.items():
            data = blob_bytes(size)
            for start in range(0, size, _PART_BYTES):
                self._connection.recv_bytes_into(data.data, start)
            self._shared[digest] = Blob.adopt(digest, data)
        unpickler = _Unpickler(io.BytesIO(body))
        unpickler.shared = self._shared
        return unpickler.load()

    def send_descriptor(self, descriptor: int) -> None:
        """Give the other end a copy of a file descriptor."""
        reduction.send_handle(self._connection, descriptor, 0)

    def receive_descriptor(self) -> int:
        """Wait for `send_descriptor`."""
        return reduction.recv_handle(self._connection)

    def wait(self, seconds: float) -> bool:
        """Whether a message, or the end of the other process, came in time."""
        return self._connection.poll(seconds)

    def fileno(self) -> int:
        """Return the socket's descriptor."""
        return self._connection.fileno()

    def close(self) -> None:
        """Close this end."""
        self._connection.close()

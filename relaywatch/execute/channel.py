"""Messages between the user's process and its own worker. Each blob crosses once."""

from __future__ import annotations

import io
import pickle
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from relaywatch.data.tensors import Blob


class Channel:
    def __init__(self, descriptor: int) -> None:
        self._connection: Connection[Any, Any] = Connection(descriptor)
        self._shared: dict[str, Blob] = {}

    def forget_blobs(self) -> None:
        """Both ends must do this at the same point."""
        self._shared.clear()

    def send(self, message: object) -> None:
        new: dict[str, Blob] = {}
        shared = self._shared

        class Pickler(pickle.Pickler):
            def persistent_id(self, value: object) -> str | None:
                if not isinstance(value, Blob):
                    return None
                if value.digest not in shared:
                    new[value.digest] = value
                return value.digest

        body = io.BytesIO()
        Pickler(body, pickle.HIGHEST_PROTOCOL).dump(message)
        self._connection.send((list(new), body.getvalue()))
        for blob in new.values():
            self._connection.send_bytes(blob.data.data)
        shared.update(new)

    def receive(self) -> Any:
        digests, body = self._connection.recv()
        shared = self._shared
        for digest in digests:
            shared[digest] = Blob(digest, np.frombuffer(self._connection.recv_bytes(), np.uint8))

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, digest: str) -> Blob:
                return shared[digest]

        return Unpickler(io.BytesIO(body)).load()

    def wait(self, seconds: float) -> bool:
        """Whether a message, or the end of the other process, came in time."""
        return self._connection.poll(seconds)

    def close(self) -> None:
        self._connection.close()

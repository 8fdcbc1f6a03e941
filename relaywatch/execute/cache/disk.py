"""Stores results on disk for other workers and later runs. Each tensor is stored once."""

from __future__ import annotations

import io
import pickle
from collections.abc import Mapping
from typing import Any

import numpy as np

from relaywatch.data.cache import CachePlace
from relaywatch.data.tensors import Blob, digest_of, live_blob
from relaywatch.execute.cache.files import CacheFiles

_LARGEST_INLINE = 1 << 14


class DiskCache:
    """Pickled values by key. Every key is combined with the place's salt."""

    def __init__(self, place: CachePlace) -> None:
        self.store, self._salt = CacheFiles(place), place.salt

    def get(self, key: str, known: Mapping[str, Blob]) -> Any | None:
        """Return the value, or None. `known` has the blobs in the key, which are not stored."""
        body = self.store.read(self._name(key))
        if body is None:
            return None
        unpickler = _Unpickler(io.BytesIO(body))
        unpickler.known, unpickler.store = dict(known), self.store
        try:
            return unpickler.load()
        except LookupError:  # one of its tensors has been dropped
            return None

    def put(self, key: str, known: Mapping[str, Blob], value: Any) -> None:
        """Store a value, and those of its blobs that are not in `known`."""
        body, blobs = _pickled(value, known)
        for digest, blob in blobs.items():
            if digest not in known:
                self.store.write(digest, blob.data.data, is_digest=True)
        self.store.write(self._name(key), body)

    def _name(self, key: str) -> str:
        return digest_of(f"{self._salt} {key}".encode(errors="backslashreplace"))


def blobs_in(value: Any) -> dict[str, Blob]:
    """Return all the blobs in a value, by digest."""
    return _pickled(value, None)[1]


def _pickled(value: Any, known: Mapping[str, Blob] | None) -> tuple[bytes, dict[str, Blob]]:
    body = io.BytesIO()
    pickler = _Pickler(body, pickle.HIGHEST_PROTOCOL)
    pickler.known, pickler.apart = known, {}
    pickler.dump(value)
    return body.getvalue(), pickler.apart


class _Pickler(pickle.Pickler):
    known: Mapping[str, Blob] | None
    apart: dict[str, Blob]

    def persistent_id(self, value: object) -> str | bytes | None:
        if not isinstance(value, Blob):
            return None
        is_new = self.known is not None and value.digest not in self.known
        if is_new and value.data.size <= _LARGEST_INLINE:
            return value.data.tobytes()
        self.apart[value.digest] = value
        return value.digest


class _Unpickler(pickle.Unpickler):
    known: dict[str, Blob]
    store: CacheFiles

    def persistent_load(self, reference: str | bytes) -> Blob:
        if isinstance(reference, bytes):
            return Blob.of(reference)
        blob = self.known.get(reference) or live_blob(reference)
        if blob is None:
            content = self.store.read(reference, is_digest=True)
            if content is None:
                raise LookupError(reference)
            blob = Blob.adopt(reference, np.frombuffer(content, np.uint8))
        self.known[reference] = blob
        return blob

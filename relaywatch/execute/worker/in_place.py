"""Lets programs and kernels read a huge tensor where it lies, to save a worker two copies of it.

Nothing stops them from writing to it. That is found by its hash, and the job is then done again in
a new worker, with copies.
"""

from __future__ import annotations

import numpy as np

from relaywatch.data.tensors import HUGE_BYTES, Array, Blob, Tensor, digest_of
from relaywatch.execute.failure import Failed, Failure, FailureKind
from relaywatch.ir.compat.arrays import ALIGNMENT

_SAMPLE_BYTES = 4096


class InPlaceTensors:
    """The blobs that one job, or one call of a kernel, uses without a copy."""

    def __init__(self, is_allowed: bool = True) -> None:
        self.is_allowed = is_allowed
        self._blobs: set[Blob] = set()

    def view(self, tensor: Tensor) -> Array | None:
        """Return a writable view of a tensor's own memory, or None if it should be copied."""
        data = tensor.blob.data
        if not self.is_allowed or data.size < HUGE_BYTES or data.ctypes.data % ALIGNMENT:
            return None
        is_poison = (data[:_SAMPLE_BYTES] == data[0]).all()  # so it is an output
        if is_poison or not isinstance(data.base, np.ndarray) or not data.base.flags.writeable:
            return None
        self._blobs.add(tensor.blob)
        array = tensor.array
        array.flags.writeable = True
        return array

    def require_unchanged(self) -> None:
        """Raise `Failed` if any has been written to since this was last called."""
        blobs, self._blobs = self._blobs, set()
        if any(digest_of(blob.data.data) != blob.digest for blob in blobs):
            reason = "it wrote to a tensor that was not copied"
            raise Failed(Failure(FailureKind.OVERWROTE_A_BLOB, reason))

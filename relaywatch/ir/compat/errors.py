"""Classifies the errors of TVM and of device drivers, which tell their cause only in their text."""

from __future__ import annotations

import re

from relaywatch.errors import brief

# Drivers compile at the first launch, and RelayWatch's unoptimised kernels may need more room.
_DRIVER_REFUSAL = re.compile(
    r"build.(program.)?(error|fail)|compil|ptx|out.of.(host.)?(memory|resources)|allocation.fail",
    re.IGNORECASE,
)


def is_driver_refusal(error: Exception) -> bool:
    """Whether a launch failed because the driver would not compile the kernel, or lacked memory."""
    return _DRIVER_REFUSAL.search(brief(error, 2000)) is not None

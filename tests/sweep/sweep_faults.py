"""Passes for sweeps to find, on Relax or Relay: `--passes sweep_faults.py:NAME`."""

import ctypes
from pathlib import Path

import tvm
from sweep_rewrites import reverse_batch  # beside this file, so a worker must be sent it too


def _level():
    return int(tvm.transform.PassContext.current().opt_level)


def MixBatch(module):
    """At level 3, reads the batch backwards. That changes nothing at batch 1."""
    return reverse_batch(module) if _level() == 3 else module


def Segfault(module):
    with Path("attempts").open("a") as attempts:
        attempts.write("x")
    return ctypes.string_at(0)

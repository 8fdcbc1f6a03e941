"""The functions on a PrimFunc that code outside the workers may use, in place of `ir.tir`."""

from relaywatch.ir.tir.analysis.uses import ParameterUses
from relaywatch.ir.tir.nodes import is_device_kernel, is_packed
from relaywatch.ir.tir.source import allocated_constants, is_same_kernel, save_kernel

__all__ = [
    "ParameterUses",
    "allocated_constants",
    "is_device_kernel",
    "is_packed",
    "is_same_kernel",
    "save_kernel",
]

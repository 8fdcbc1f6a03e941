"""Everything that differs between TVM's versions."""

from relaywatch.ir.compat.build_info import build_fingerprint, tvm_files, versions
from relaywatch.ir.compat.features import INSTALL_TVM, environment, package_version, require_tvm

__all__ = [
    "INSTALL_TVM",
    "build_fingerprint",
    "environment",
    "package_version",
    "require_tvm",
    "tvm_files",
    "versions",
]

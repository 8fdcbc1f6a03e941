"""Everything that differs between TVM's versions.

`support.py` accepts or refuses the installed TVM, `build_info.py` describes it, `features.py` names
each difference, and `errors.py` classifies its errors. These can be imported without TVM. The other
modules are shims, which do one thing on every version.
"""

from relaywatch.ir.compat.build_info import build_fingerprint, environment, tvm_files, versions
from relaywatch.ir.compat.support import INSTALL_TVM, package_version, require_tvm

__all__ = [
    "INSTALL_TVM",
    "build_fingerprint",
    "environment",
    "package_version",
    "require_tvm",
    "tvm_files",
    "versions",
]

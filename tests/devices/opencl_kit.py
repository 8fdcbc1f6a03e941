"""An OpenCL device for TVM builds that have none, made from `opencl/`."""

import ctypes
import fcntl
import hashlib
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import tvm

from relaywatch.ir.compat.devices import has_runtime
from relaywatch.ir.compat.features import has_tvm_ffi

SOURCE = Path(__file__).parent / "opencl"
HOME = Path(tvm.__file__).parent


def _arguments():
    if not has_tvm_ffi():
        includes = [HOME / "include", HOME / "dlpack/include", HOME / "dmlc-core/include"]
        linking = ["-D_GLIBCXX_USE_CXX11_ABI=0", f"-L{HOME}", "-ltvm"]
        return [SOURCE / "relay_tvm.cc", *(f"-I{path}" for path in includes), *linking]
    ffi = HOME.parent / "tvm_ffi"
    includes = [SOURCE / "include", HOME / "include", HOME / "src/runtime", ffi / "include"]
    libraries = [f"-L{HOME}/lib", f"-L{ffi}/lib", "-ltvm_runtime", "-ltvm_ffi"]
    return [SOURCE / "current_tvm.cc", *(f"-I{path}" for path in includes), *libraries]


@cache
def opencl_library():
    """Built once for each TVM and each version of the source."""
    source = b"".join(path.read_bytes() for path in sorted(SOURCE.glob("*.*")))
    folder = Path(tempfile.gettempdir()) / f"relaywatch-tests-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    library = folder / f"opencl-{hashlib.sha256(source + bytes(HOME)).hexdigest()[:16]}.so"
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            options = ["-std=c++17", "-shared", "-fPIC", "-fvisibility=hidden", "-o", library]
            subprocess.run(["g++", *options, *_arguments(), "-lOpenCL"], check=True)
    return library


def load_opencl():
    if not has_runtime("opencl"):
        ctypes.CDLL(str(opencl_library()))

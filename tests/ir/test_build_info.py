"""The views of the TVM build keep their saved keys, and describing it is all that needs TVM."""

import subprocess
import sys
from pathlib import Path

import tvm

from relaywatch.ir.compat import environment, tvm_files, versions
from relaywatch.ir.compat.build_info import bug_report_facts


def test_the_saved_keys_stay():
    assert set(environment()) - {"tvm-ffi"} == {"relaywatch", "tvm", "python", "platform"}
    assert set(versions()) - {"tvm-ffi"} == {"RelayWatch", "TVM"}
    assert set(bug_report_facts(None)) == {"commit", "llvm", "target", "cpu"}
    assert environment()["tvm"] == versions()["TVM"].split()[0] == tvm.__version__


def test_tvms_files_are_its_python_and_its_libraries():
    files = tvm_files()
    assert Path(tvm.__file__) in files
    assert any(file.name.startswith("libtvm") for file in files)


def test_the_version_layer_is_imported_without_tvm():
    code = "import sys, relaywatch.ir.compat, relaywatch.ir.dialects; print('tvm' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "False\n"

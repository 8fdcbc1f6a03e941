"""Starting a fresh Python that finds the same packages as this one.

A fork would inherit TVM's dead thread pool, and `multiprocessing` would import the user's script.
"""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path
from typing import Any


def start_python(code: str, arguments: list[str], **options: Any) -> subprocess.Popen[bytes]:
    """It gets a session of its own, so that Ctrl-C reaches only the user's process."""
    package_home = Path(__file__).resolve().parents[2]
    search_path = [str(Path(entry).resolve()) for entry in sys.path] + [str(package_home)]
    environment = {**os.environ, **options.pop("env", {})}
    return subprocess.Popen(
        [sys.executable, "-c", f"import sys; sys.path[:] = {search_path!a}\n{code}", *arguments],
        env=environment,
        start_new_session=True,
        **options,
    )

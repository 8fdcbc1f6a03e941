"""The suite runs on a current TVM and on a Relay-era one. A folder may need one or the other."""

import inspect
import os
from importlib.util import find_spec

import pytest

os.environ["TOPHUB_LOCATION"] = "NONE"  # Relay would otherwise download tuning logs


def pytest_ignore_collect(collection_path):
    """Files and folders named for Relay are for its builds, and those named for Relax are not."""
    words = collection_path.stem.split("_")
    has_relay = find_spec("tvm.relay") is not None
    return ("relax" if has_relay else "relay") in words or None


@pytest.fixture(autouse=True, scope="session")
def _with_a_scratch_cache(tmp_path_factory):
    os.environ["RELAYWATCH_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True, scope="session")
def _with_workers_kept_between_tests():
    from relaywatch.execute.pool import idle

    idle.IDLE_SECONDS = 600


@pytest.fixture(autouse=True, scope="session")
def _without_searches_for_frozen_modules():
    """TVMScript inspects the stack for each function, and `inspect` then searches every module
    for each of importlib's frames. That makes the import of TVM's intrinsics take a minute.
    """
    search = inspect.getmodule

    def getmodule(item, _filename=None):
        return None if str(_filename).startswith("<frozen ") else search(item, _filename)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inspect, "getmodule", getmodule)
        yield


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

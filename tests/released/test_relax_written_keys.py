"""Dataclass fields are the saved format, so renaming one must fail a test."""

import json
from pathlib import Path

import pytest
from released_runs import keys_of_each_folder

RELEASED = json.loads(Path(__file__).with_name("interface.json").read_text())["keys"]


@pytest.mark.slow
def test_every_key_of_format_1_is_still_written():
    now = keys_of_each_folder()
    missing = {
        (folder, file): sorted(set(keys) - set(now[folder].get(file, ())))
        for folder, files in RELEASED.items()
        for file, keys in files.items()
    }
    assert {place: keys for place, keys in missing.items() if keys} == {}

"""Collects the strings in the calling code that may be paths of tuning logs.

TVM keeps a log's records but not its path, and the log is often loaded before the watch starts. The
right path is picked later, by the content of its file.
"""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Iterator
from itertools import islice
from pathlib import PurePath
from types import FrameType, SimpleNamespace

_MOST_TEXTS = 500
_LONGEST_PATH = 1024
_MOST_MEMBERS = 50
_LIBRARIES = ("tvm", "tvm_ffi", "relaywatch", "_pytest", "pluggy", "click", "typer", "threading")


def calling_frames() -> Iterator[FrameType]:
    """Yield the frames on the stack, from the innermost."""
    frame = sys._getframe().f_back
    while frame is not None:
        yield frame
        frame = frame.f_back


def mentioned_paths() -> list[str]:
    """Return the strings and paths in the user's frames, the innermost caller's first."""
    values: list[object] = []
    for frame in calling_frames():
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _LIBRARIES:
            named = [frame.f_globals.get(name) for name in frame.f_code.co_names]
            values += [*frame.f_locals.values(), *frame.f_code.co_consts, *named]
    texts = (text for value in (*values, sys.argv) for text in _texts(value, depth=1))
    return list(dict.fromkeys(texts))[:_MOST_TEXTS]


def _texts(value: object, depth: int) -> Iterator[str]:
    kind = type(value)  # not isinstance, which a proxy can answer by running code
    if kind is str or issubclass(kind, PurePath):
        if 0 < len(text := str(value)) <= _LONGEST_PATH and text.isprintable():
            yield text
    elif depth and kind in (Namespace, SimpleNamespace):
        yield from _texts(vars(value), depth)
    elif depth and kind in (dict, list, tuple):
        assert isinstance(value, dict | list | tuple)
        members = value.values() if isinstance(value, dict) else value
        for member in list(islice(members, _MOST_MEMBERS)):
            yield from _texts(member, depth - 1)

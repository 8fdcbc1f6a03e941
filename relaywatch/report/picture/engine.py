"""Runs Graphviz in a child process, since it can hang or crash, and prints to standard error."""

from __future__ import annotations

import base64
import json
from collections.abc import Sequence

from relaywatch.process.launch import python_command, run_command

# This program imports nothing from RelayWatch, and so starts in a tenth of a second. It flushes one
# line for each picture, so that those finished before the deadline are kept.
_DRAW = """
import base64, json, pygraphviz
for source in json.load(sys.stdin):
    try:
        picture = pygraphviz.AGraph(string=source).draw(format=sys.argv[1], prog="dot")
    except ValueError:
        picture = b""
    print(base64.b64encode(picture).decode(), flush=True)
"""


def render(sources: Sequence[str], form: str, seconds: float | None) -> list[bytes | None]:
    """Return a picture for each DOT source, or None for one that failed or ran out of time."""
    if not sources:
        return []
    request = json.dumps(sources).encode()
    command = [*python_command(_DRAW, "-S"), form]
    try:
        output = run_command(command, seconds, stdin=request).stdout
    except OSError:
        output = b""
    pictures = [base64.b64decode(line) or None for line in output.split(b"\n")[:-1]]
    return pictures + [None] * (len(sources) - len(pictures))

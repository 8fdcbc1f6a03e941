"""Running commands in this process, and spoiling logs as people do."""

import json
from types import SimpleNamespace

from typer.testing import CliRunner

from relaywatch.cli import make_app


def run(*arguments):
    """A `UsageError` is raised. With --json, `data` is what was printed."""
    result = CliRunner().invoke(make_app(), list(map(str, arguments)), catch_exceptions=False)
    data = json.loads(result.stdout) if "--json" in arguments else None
    return SimpleNamespace(code=result.exit_code, text=result.output, data=data)


def rulings(result):
    return {record["line"]: record["status"] for record in result.data["records"]}


def untidy(lines):
    """A byte-order mark, CRLF, a comment and a blank line. Each record moves down by two."""
    return ("\ufeff# tuned on Friday\r\n\r\n" + "".join(f"{line}\r\n" for line in lines)).encode()

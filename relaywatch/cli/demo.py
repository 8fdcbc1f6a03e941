"""`relaywatch demo`."""

from __future__ import annotations

import sys
from contextlib import redirect_stderr
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from relaywatch.errors import UnsupportedTVMError
from relaywatch.ir.compat import INSTALL_TVM, require_tvm
from relaywatch.report.text import terminal
from relaywatch.results import Verdict


def command(
    out: Annotated[Path | None, typer.Option(help="The run folder.", metavar="DIR")] = None,
) -> None:
    """Compile a small network that hits a real bug in TVM, and name the pass."""
    tvm = require_tvm()
    from relaywatch.ir.dialects import load_dialects
    from relaywatch.watch.instrument import RelayWatch

    if not load_dialects():
        raise UnsupportedTVMError(f"TVM {tvm.__version__} is not supported. Run: {INSTALL_TVM}")
    example = import_module(f"relaywatch.ir.{load_dialects()[0].name}.demo")
    module, watch = example.network(), RelayWatch(out=out)
    terminal.write(Text(f"TVM {tvm.__version__}. {example.STORY}\n"), sys.stdout)
    # Here the summary is the command's own output.
    with redirect_stderr(sys.stdout), tvm.transform.PassContext(opt_level=3, instruments=[watch]):
        example.compile_network(module)
    verdict = watch.report.verdict
    if verdict is Verdict.INCONCLUSIVE:
        terminal.write(Text("\nThe demo could not be checked. Run `relaywatch doctor`."))
        raise typer.Exit(verdict.exit_code)
    moral = "Nothing was planted: that is a bug in this TVM."
    if verdict is Verdict.CLEAN:
        moral = "This TVM has fixed the bug that the demo is built around."
    terminal.write(Text(f"\n{moral}"), sys.stdout)

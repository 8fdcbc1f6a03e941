"""`relaywatch demo`: watches the compile of a small network that TVM gets wrong."""

from __future__ import annotations

import sys
from contextlib import redirect_stderr
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from relaywatch.ir.compat import require_tvm
from relaywatch.report.text import terminal
from relaywatch.results import Verdict


def command(
    out: Annotated[Path | None, typer.Option(help="The run folder.", metavar="DIR")] = None,
) -> None:
    """Compile a small network that hits a real bug in TVM, and name the pass."""
    tvm = require_tvm()
    from relaywatch.ir.dialects import default_dialect
    from relaywatch.watch.instrument import RelayWatch

    demo = default_dialect().demo
    module, watch = demo.network(), RelayWatch(out=out)
    terminal.write(Text(f"TVM {tvm.__version__}. {demo.description}\n"), sys.stdout)
    # Here the summary is the command's own output.
    with redirect_stderr(sys.stdout), tvm.transform.PassContext(opt_level=3, instruments=[watch]):
        demo.compile(module)
    verdict = watch.report.verdict
    if verdict is Verdict.INCONCLUSIVE:
        terminal.write(Text("\nThe demo could not be checked. Run `relaywatch doctor`."))
        raise typer.Exit(verdict.exit_code)
    conclusion = "Nothing was planted: that is a bug in this TVM."
    if verdict is Verdict.CLEAN:
        conclusion = "This TVM has fixed the bug that the demo is built around."
    terminal.write(Text(f"\n{conclusion}"), sys.stdout)

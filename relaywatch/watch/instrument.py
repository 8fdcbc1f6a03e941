"""`RelayWatch`, the pass instrument that users put in a `PassContext`."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from operator import attrgetter
from typing import Any

from relaywatch import options
from relaywatch.errors import DriftError, UsageError
from relaywatch.execute.pool.early import start_if_a_script_imports
from relaywatch.ir.compat import require_tvm
from relaywatch.report.text import terminal, wording
from relaywatch.results import Report
from relaywatch.runfolder.series import FolderSeries

tvm = require_tvm()
start_if_a_script_imports()

from relaywatch.intercept.calls import capture_calls  # noqa: E402
from relaywatch.intercept.exits import deferring_exceptions, raise_after_exit  # noqa: E402
from relaywatch.intercept.factories import capture_factories  # noqa: E402
from relaywatch.intercept.imports import capture_imports  # noqa: E402
from relaywatch.intercept.interrupts import INTERRUPTS  # noqa: E402
from relaywatch.ir.compat.devices import require_device  # noqa: E402
from relaywatch.watch.session import Session  # noqa: E402


@tvm.ir.instrument.pass_instrument
class RelayWatch:
    """Names the pass that changes a module's results.

        watch = RelayWatch()
        with tvm.transform.PassContext(opt_level=3, instruments=[watch]):
            tvm.compile(mod, "llvm")
        watch.report.verdict

    Args:
        inputs: Arrays by position or by name. The missing ones are generated from `seed`.
        shape: Sizes for symbolic dimensions, as in {"n": 64}, or by input, as in {"x": (2, 64)}.
        effort: "quick" makes two ordinary calls. "standard" also searches the values and sizes of
            generated inputs. "thorough" searches longer, with NaN, and beside given inputs too.
        driver: Takes something like a `relax.VirtualMachine`, and makes the calls to check. Calls
            that are made inside the block need none.
        reference: The expected outputs, a PyTorch model, or a callable that takes the inputs as
            NumPy arrays. By default, a model that is imported while this watch exists.
        no_reference: Do not compare imported models with their frameworks.
        entry: The function to run. By default `main`, or else every public function.
        device: Where snapshots run: a TVM device or its name, an RPC session or one of its
            devices, `rpc://HOST:PORT` or `tracker://HOST:PORT/KEY`. By default, the target's,
            or "sim", the GPU simulator, if that is absent.
        rtol, atol: An error budget for the outputs, in place of the automatic rule.
        intended: The names of passes that change results on purpose, such as a quantiser. They are
            not blamed, and later steps are compared with their results.
        mode: "every" runs each changed snapshot; "bisect" runs the last, and searches if needed.
        on_drift: "warn", or "raise" for a `DriftError` on a drift or a crash.
        out: The run folder. By default a new one under `relaywatch-runs/`.
        seed: For the generated inputs.
        timeout: Seconds that a snapshot may run. By default, 20 plus 50 times the original's.
        jobs: The number of worker processes. By default one per core, up to eight.
        cache: False for no disk cache, or its folder. By default as `RELAYWATCH_CACHE` says.
        memory: A budget such as "4GB", for this process and the workers together.
    """

    def __init__(
        self,
        *,
        inputs: Mapping[str, Any] | Sequence[Any] | None = None,
        reference: Callable[..., Any] | Any | None = None,
        no_reference: bool = False,
        entry: str | None = None,
        device: Any | None = None,
        rtol: float | None = None,
        atol: float | None = None,
        mode: options.Mode = "every",
        on_drift: options.OnDrift = "warn",
        out: str | os.PathLike[str] | None = None,
        seed: int = 0,
        timeout: float | None = None,
        jobs: int | None = None,
        cache: bool | str | os.PathLike[str] | None = None,
        memory: int | str | None = None,
        shape: Mapping[str, int | Sequence[int | None]] | Sequence[str] | str | None = None,
        effort: options.Effort = "standard",
        driver: Callable[[Any], Any] | None = None,
        intended: Sequence[Any] | str | None = None,
    ) -> None:
        parsed = options.parse(
            inputs=inputs,
            reference=reference,
            no_reference=no_reference,
            entry=entry,
            device=device,
            rtol=rtol,
            atol=atol,
            mode=mode,
            on_drift=on_drift,
            out=out,
            seed=seed,
            timeout=timeout,
            jobs=jobs,
            cache=cache,
            memory=memory,
            shape=shape,
            effort=effort,
            driver=driver,
            intended=intended,
        )
        require_device(parsed.device)
        self._hooks = _Hooks(parsed)

    @property
    def report(self) -> Report:
        """The report of the last block."""
        if not self._hooks.reports:
            raise UsageError(
                "There is no report yet. Read `watch.report` after the "
                "`with PassContext(instruments=[watch])` block has ended."
            )
        return self._hooks.reports[-1]

    @property
    def reports(self) -> tuple[Report, ...]:
        """One for each block that this watch was used in."""
        return tuple(self._hooks.reports)

    # TVM never releases the hooks. They belong to `_Hooks`, so that the watch itself can be freed.
    enter_pass_ctx = property(attrgetter("_hooks.enter_pass_ctx"))
    exit_pass_ctx = property(attrgetter("_hooks.exit_pass_ctx"))
    run_before_pass = property(attrgetter("_hooks.run_before_pass"))
    run_after_pass = property(attrgetter("_hooks.run_after_pass"))


class _Hooks:
    def __init__(self, parsed: options.Options) -> None:
        self._options = parsed
        self._blocks: dict[int, _Block] = {}  # by thread, as TVM's contexts are
        self._folders = FolderSeries(parsed.out)
        self.reports: list[Report] = []
        weakref.finalize(self, capture_factories())  # passes are often made before the block
        weakref.finalize(self, capture_calls())
        if parsed.uses_imports:
            weakref.finalize(self, capture_imports())

    def enter_pass_ctx(self) -> None:
        block = self._blocks.get(threading.get_ident())
        if block is None:
            with INTERRUPTS.held():
                session = Session(self._options, folders=self._folders)
                self._blocks[threading.get_ident()] = _Block(session)
        else:
            block.depth += 1  # an inner context that was handed the same instruments

    def run_before_pass(self, module: Any, info: Any) -> None:
        if block := self._blocks.get(threading.get_ident()):
            block.session.before_pass(module, info)

    def run_after_pass(self, module: Any, info: Any) -> None:
        if block := self._blocks.get(threading.get_ident()):
            block.session.after_pass(module, info)

    def exit_pass_ctx(self) -> None:
        block = self._blocks.get(threading.get_ident())
        if block is None:
            return
        block.depth -= 1
        if block.depth == 0:
            del self._blocks[threading.get_ident()]
            try:
                with block.patches:
                    self._conclude(block.session)
            except BaseException as error:
                raise_after_exit(error)

    def _conclude(self, session: Session) -> None:
        may_raise = session.propagating is None
        try:
            report = session.finish()
        except UsageError:
            if may_raise or session.report is None:
                raise
            report = session.report
        finally:
            if session.report is not None:
                self.reports.append(session.report)
        if session.was_interrupted:
            return  # the exception that stopped it is leaving the block
        with suppress(OSError, ValueError):  # a closed or full stream
            terminal.print_summary(report)
        if may_raise and report.culprit is not None and self._options.on_drift == "raise":
            raise DriftError(wording.headline(report), report)


class _Block:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.depth = 1
        self.patches = ExitStack()
        self.patches.enter_context(deferring_exceptions())

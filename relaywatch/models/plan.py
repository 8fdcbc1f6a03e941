"""The compile that `relaywatch check` watches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from relaywatch.errors import UsageError
from relaywatch.ir import building
from relaywatch.models.named_passes import names_to_disable, pass_maker
from relaywatch.models.pass_list import split_list
from relaywatch.results.tuning import Tuner
from relaywatch.tuning.logs import Log
from relaywatch.tuning.usage import applied

_LAYOUTS = ("NCHW", "NHWC")


@dataclass(frozen=True)
class CompilePlan:
    """The passes, pipeline, target and tuning log with which to compile a module.

    `passes` holds functions that make them, so that they are made inside the watch, which records
    their arguments.
    """

    target: Any
    opt_level: int
    passes: tuple[Callable[[], Any], ...]
    pipeline: str | None
    disabled: tuple[str, ...]
    log: Log | None = None
    by_position: bool = False
    compiles: bool = True  # or it ends after `passes`

    def run(self, module: Any, instrument: Any) -> None:
        """Apply the passes and compile, in a pass context that has `instrument`."""
        with (
            applied(self.log, by_position=self.by_position) as config,
            building.pass_context(self.opt_level, list(self.disabled), instrument, config),
        ):
            for make in self.passes:
                if str((transform := make()).info.name) not in self.disabled:
                    with self.target:
                        module = building.apply_pass(transform, module)
            if self.compiles:
                building.compile_module(
                    module, self.target, self.pipeline, is_tuned=self.log is not None
                )


def make_plan(
    *,
    target: str | None,
    opt_level: int,
    layout: str | None,
    passes: Sequence[str],
    pipeline: str | None,
    disabled: Sequence[str],
    log: Log | None = None,
    by_position: bool = False,
) -> CompilePlan:
    """Make a plan from the command's options. Raises `UsageError` for one that is wrong."""
    tuner = None if log is None else log.require_usable()
    if by_position and tuner is not Tuner.AUTOTVM:
        raise UsageError("--graph-tuner needs an AutoTVM log. Name one with --tuning-log.")
    building.require_pipeline(pipeline)
    makers = [pass_maker(item) for text in passes for item in split_list(text)]
    if layout is not None:
        if layout.upper() not in _LAYOUTS:
            raise UsageError(f"Bad --layout {layout!r}. Give {' or '.join(_LAYOUTS)}.")
        makers.insert(0, partial(building.layout_pass, layout.upper()))
    own = [str(make().info.name) for make in makers]
    names = [
        n for text in disabled for item in split_list(text) for n in names_to_disable(item, own)
    ]
    return CompilePlan(
        building.parse_target(target),
        opt_level,
        tuple(makers),
        pipeline,
        tuple(names),
        log,
        by_position,
    )

"""Compiles a prepared model under a watch, and adds to the report what only the model can tell."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

from relaywatch.models.model import Shapes
from relaywatch.models.prepare import PreparedModel
from relaywatch.options import Options
from relaywatch.results import Report, WarningCode, with_warning

if TYPE_CHECKING:  # these import TVM
    from relaywatch.models.plan import CompilePlan
    from relaywatch.watch.session import Session

_BATCH_OF_ONE = (
    "The batch size is 1, which hides mistakes on the batch axis. Check a larger one too, if "
    "the model is ever run with it."
)


def check_model(
    model: PreparedModel, plan: CompilePlan, start: Callable[[Options], Session]
) -> Report:
    """Compile the model as `plan` says, in the session that `start` makes, and check it."""
    session = start(model.options)
    try:
        with redirect_stdout(sys.stderr):  # a pass that prints must not spoil --json
            plan.run(model.imported.module, session.instrument())
    except BaseException as error:
        report = _finish(model, session, plan)
        if not isinstance(error, Exception):
            raise
        return report
    return _finish(model, session, plan)


def _finish(model: PreparedModel, session: Session, plan: CompilePlan) -> Report:
    def amend(report: Report) -> Report:
        if model.reference is not None:
            report = model.reference.explain(report)
        return _with_warnings(model, report, plan)

    return session.finish(amend, plan.log)


def _with_warnings(model: PreparedModel, report: Report, plan: CompilePlan) -> Report:
    ran = {step.pass_name for step in report.steps}
    for name in plan.disabled:
        if name in ran:
            message = f"{name} ran in spite of --disable-pass: TVM calls it directly."
            report = with_warning(report, WarningCode.PASS_NOT_DISABLED, message)
    if model.imported.framework and _has_batch_of_one(model.shapes):
        report = with_warning(report, WarningCode.BATCH_OF_ONE, _BATCH_OF_ONE)
    return report


def _has_batch_of_one(shapes: Shapes) -> bool:
    batches = {dims[0] for dims in shapes.values() if len(dims) > 1}
    return batches == {1}

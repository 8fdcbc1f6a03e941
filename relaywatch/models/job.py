"""From a model file and the command's options to a watched compile."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path

from relaywatch.data.tensors import Array, describe_type
from relaywatch.errors import UsageError, brief
from relaywatch.models.arrays import Named, attention_masks, fit_arrays
from relaywatch.models.formats import open_model
from relaywatch.models.frameworks import quiet
from relaywatch.models.loaders.tvm_module import TvmModule
from relaywatch.models.model import CHANNELS_FIRST, Imported, Input, Permissions, Shapes
from relaywatch.models.plan import Plan
from relaywatch.models.reference import FrameworkReference
from relaywatch.models.shapes import Typed, choose
from relaywatch.options import Options
from relaywatch.results import Report, SkipCode, Verdict, WarningCode, with_warning
from relaywatch.watch.session import Session

_BATCH_OF_ONE = (
    "The batch size is 1, which hides mistakes on the batch axis. Check a larger one too, if "
    "the model is ever run with it."
)


@dataclass(frozen=True)
class Request:
    path: Path
    permissions: Permissions
    shapes: Sequence[tuple[str | None, Typed]]
    batch: int | None
    arrays: Sequence[Named]
    with_reference: bool
    is_verbose: bool


class Job:
    """Making one loads and imports the model."""

    def __init__(self, request: Request, options: Options) -> None:
        wants_framework = request.with_reference and options.reference is None
        with quiet(not request.is_verbose), redirect_stdout(sys.stderr):
            model = open_model(request.path, request.permissions, options.entry)
            self._inputs = model.inputs
            self._given = fit_arrays(request.arrays, model.inputs)
            supplied = {name: array.shape for name, array in self._given.items()}
            sizes = choose(model.inputs, request.shapes, supplied, request.batch)
            self._shapes: Shapes = {}
            if isinstance(model, TvmModule):
                options = replace(options, sizes=sizes.symbols())
                model.require_within_bounds(options.sizes)
            else:
                self._shapes = sizes.shapes()
            self._imported = imported = model.to_tvm(self._shapes, with_reference=wants_framework)
        self._reference = None
        if wants_framework and imported.reference is not None:
            self._reference = FrameworkReference(imported, model.inputs, self._shapes)
        masks = attention_masks(model.inputs, self._shapes) if imported.framework else {}
        self._options = replace(
            options,
            inputs=_for_module({**masks, **self._given}, imported),
            reference=self._reference or options.reference,
            reference_tolerance=None if options.tolerance else imported.reference_tolerance,
        )

    @property
    def module(self) -> object:
        return self._imported.module

    def describe(self) -> list[tuple[str, str]]:
        rows = [("input", self._describe_input(wanted)) for wanted in self._inputs[:8]]
        if importer := self._imported.importer:
            converter = "TensorFlow's TFLite converter, then " if self._imported.converted else ""
            rows.append(("imported by", converter + importer))
        given = "none" if self._options.reference is None else "the given outputs"
        return [*rows, ("reference", str(self._imported.framework) if self._reference else given)]

    def _describe_input(self, wanted: Input) -> str:
        dims = [self._options.sizes.get(str(dim), dim or "?") for dim in wanted.dims or ()]
        origin = "given" if wanted.name in self._given else "generated"
        layout = ", NCHW in TVM" if wanted.name in self._imported.channels_first else ""
        kind = describe_type(wanted.dtype, self._shapes.get(wanted.name, tuple(dims)))
        return f"{wanted.name}: {kind}, {origin}{layout}"

    def run(self, plan: Plan, start: Callable[[Options], Session]) -> Report:
        session = start(self._options)
        try:
            with redirect_stdout(sys.stderr):  # a pass that prints must not spoil --json
                plan.run(self._imported.module, session.instrument())
        except BaseException as error:
            report = self._finish(session, plan, brief(error))
            if not isinstance(error, Exception):
                raise
            return report
        return self._finish(session, plan, None)

    def _finish(self, session: Session, plan: Plan, failure: str | None) -> Report:
        def amend(report: Report) -> Report:
            if self._reference is not None:
                report = self._reference.name_the_suspect(report)
            if failure is not None and report.verdict is Verdict.CLEAN:
                reason = f"the compile failed outside any pass: {failure}"
                report = replace(
                    report,
                    verdict=Verdict.INCONCLUSIVE,
                    reason=reason,
                    reason_code=SkipCode.COMPILE_FAILED,
                )
            return self._with_warnings(report, plan)

        try:
            return session.finish(amend, plan.log)
        except UsageError as error:
            raise (self._reference and self._reference.problem) or error from None

    def _with_warnings(self, report: Report, plan: Plan) -> Report:
        ran = {step.pass_name for step in report.steps}
        for name in plan.disabled:
            if name in ran:
                message = f"{name} ran in spite of --disable-pass: TVM calls it directly."
                report = with_warning(report, WarningCode.PASS_NOT_DISABLED, message)
        if self._imported.framework and _is_single(self._shapes):
            report = with_warning(report, WarningCode.BATCH_OF_ONE, _BATCH_OF_ONE)
        return report


def _is_single(shapes: Shapes) -> bool:
    batches = {dims[0] for dims in shapes.values() if len(dims) > 1}
    return batches == {1}


def _for_module(arrays: Mapping[str, Array], imported: Imported) -> dict[str, Array]:
    turned = {
        name: arrays[name].transpose(CHANNELS_FIRST).copy()
        for name in imported.channels_first & arrays.keys()
    }
    return {
        parameter: turned.get(name, arrays[name])
        for parameter, name in imported.parameters.items()
        if name in arrays
    }

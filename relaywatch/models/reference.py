"""The framework as a watch's `reference`, and what to suspect when the module differs from it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from relaywatch.data.tensors import Array
from relaywatch.errors import UsageError
from relaywatch.judge.distance import classes, relative_l2
from relaywatch.models.frameworks import failing_as, quiet
from relaywatch.models.model import Imported, Input, Shapes
from relaywatch.report.text.numbers import number
from relaywatch.results import FindingKind, Report, Status, Step, StepKind

_CLEARLY_LESS = 0.1
_UNDEFINED = (FindingKind.OUT_OF_BOUNDS, FindingKind.UNINITIALISED, FindingKind.RACE)


class FrameworkReference:
    """Runs the model in its own framework, on the module's arguments.

    If the framework fails, `problem` keeps the error, which is clearer than the watch's own.
    """

    def __init__(self, imported: Imported, inputs: Sequence[Input], shapes: Shapes) -> None:
        self._imported = imported
        # A Relay importer drops an input that nothing reads, but the framework wants it.
        unused = [wanted for wanted in inputs if wanted.name not in imported.parameters.values()]
        self._unused = {w.name: np.zeros(shapes[w.name], w.dtype) for w in unused}
        self._last: tuple[Mapping[str, Array], Sequence[Array]] | None = None
        self.problem: UsageError | None = None

    def __call__(self, *arrays: Array) -> Sequence[Array]:
        imported = self._imported
        assert imported.reference is not None
        inputs = {**self._unused, **dict(zip(imported.parameters.values(), arrays, strict=True))}
        try:
            with (
                quiet(),
                failing_as(
                    f"{imported.framework} cannot run the model on these inputs",
                    "Give --inputs or --shape that suit it.",
                ),
            ):
                self._last = inputs, imported.reference(inputs)
        except UsageError as error:
            self.problem = error
            raise
        return self._last[1]

    def explain(self, report: Report) -> Report:
        """Name the framework in the coverage, and the suspect if the `input` step drifts."""
        if report.coverage is not None:
            named = (str(self._imported.framework),)
            functions = tuple(
                replace(each, compared_with=named) if each.compared_with else each
                for each in report.coverage.functions
            )
            report = replace(report, coverage=replace(report.coverage, functions=functions))
        first = report.steps[0] if report.steps else None
        if first is None or first.kind is not StepKind.INPUT or first.status is not Status.DRIFT:
            return report
        if report.findings[0].kind in _UNDEFINED:
            return report  # its reason says more
        reason = self._reason(first)
        return replace(
            report,
            steps=(replace(first, reason=reason), *report.steps[1:]),
            findings=tuple(
                replace(f, reason=reason) if f.step == 0 else f for f in report.findings
            ),
        )

    def _reason(self, step: Step) -> str:
        framework, error = self._imported.framework, self._converter_error()
        differs = f"the imported module differs from {framework} before any pass has run"
        importer = f"suspect {self._imported.importer}, or TVM's definition of an operator"
        if error is None:
            return f"{differs}, so {importer}"
        if error <= _CLEARLY_LESS * (step.error or 1e-3):
            agrees = (
                f"The converted TFLite file agrees with {framework} (relative L2 {number(error)})"
            )
            return f"{differs}. {agrees}, so {importer}"
        return (
            f"{differs}, and so does the converted TFLite file in TensorFlow's own interpreter "
            f"(relative L2 {number(error)}). Suspect the TFLite converter, not TVM"
        )

    def _converter_error(self) -> float | None:
        if self._imported.converted is None or self._last is None:
            return None
        inputs, expected = self._last
        with suppress(UsageError), quiet(), failing_as("The converted file does not run"):
            pairs = zip(self._imported.converted(inputs), expected, strict=True)
            return max(_error(got, want) for got, want in pairs)
        return None


def _error(got: Array, want: Array) -> float:
    if got.shape != want.shape or (classes(got) != classes(want)).any():
        return 1.0
    return relative_l2(got, want) or 0.0

"""The framework as the reference of `relaywatch check`, and whether a converter is at fault."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from relaywatch.data.operator_calls import OperatorTrace
from relaywatch.data.tensors import Array
from relaywatch.errors import UsageError
from relaywatch.frameworks.pytorch_graph import TorchGraph
from relaywatch.frameworks.source import SourceModel, Traceable
from relaywatch.judge.distance import classes, relative_l2
from relaywatch.models.frameworks import failing_as, quiet
from relaywatch.models.model import Imported, Input, Shapes
from relaywatch.report.text.numbers import number
from relaywatch.results import FindingKind, Report, Status, Step, StepKind

_CLEARLY_LESS = 0.1
_UNDEFINED = (FindingKind.OUT_OF_BOUNDS, FindingKind.UNINITIALISED, FindingKind.RACE)


class FrameworkReference:
    """A `Traceable` runner that keeps the framework quiet. `model` is the watch's `reference`."""

    def __init__(self, imported: Imported, inputs: Sequence[Input], shapes: Shapes) -> None:
        self._imported = imported
        self._last: tuple[Mapping[str, Array], Sequence[Array]] | None = None
        # A Relay importer drops an input that nothing reads, but the framework wants it.
        unused = [wanted for wanted in inputs if wanted.name not in imported.parameters.values()]
        self.model = SourceModel(
            str(imported.framework),
            self,
            imported.parameters,
            imported.importer,
            examples=_examples(imported),
            unused={w.name: np.zeros(shapes[w.name], w.dtype) for w in unused},
            tolerance=imported.reference_tolerance,
            remedy="Give --inputs or --shape that suit it.",
        )

    def __call__(self, inputs: Mapping[str, Array]) -> Sequence[Array]:
        assert self._imported.reference is not None
        with quiet():
            self._last = inputs, self._imported.reference(inputs)
        return self._last[1]

    def trace(self, inputs: Mapping[str, Array]) -> OperatorTrace:
        """Return each call of an operator, or none if the framework cannot show them."""
        run = self._imported.reference
        with quiet():
            return run.trace(inputs) if isinstance(run, Traceable) else OperatorTrace((), ())

    def explain(self, report: Report) -> Report:
        """If the `input` step drifts and the model was converted on its way, name the suspect."""
        first = report.steps[0] if report.steps else None
        if first is None or first.kind is not StepKind.INPUT or first.status is not Status.DRIFT:
            return report
        if report.findings[0].kind in _UNDEFINED:
            return report  # its reason says more
        if (error := self._converter_error()) is None:
            return report
        reason = self._reason(first, error)
        return replace(
            report,
            steps=(replace(first, reason=reason), *report.steps[1:]),
            findings=tuple(
                replace(f, reason=reason) if f.step == 0 else f for f in report.findings
            ),
        )

    def _reason(self, step: Step, error: float) -> str:
        framework = self._imported.framework
        differs = f"the imported module differs from {framework} before any pass has run"
        importer = f"suspect {self._imported.importer}, or TVM's definition of an operator"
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


def _examples(imported: Imported) -> dict[str, Array]:
    own = imported.reference.examples if isinstance(imported.reference, TorchGraph) else {}
    return {parameter: own[name] for parameter, name in imported.parameters.items() if name in own}


def _error(got: Array, want: Array) -> float:
    if got.shape != want.shape or (classes(got) != classes(want)).any():
        return 1.0
    return relative_l2(got, want) or 0.0

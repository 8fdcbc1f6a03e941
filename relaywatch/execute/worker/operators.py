"""The part of the runtime that runs operators by their definitions, and checks TVM's lowering."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np

from relaywatch.data.device import Device
from relaywatch.data.dtypes import is_float, narrowest, numpy_dtype
from relaywatch.data.execution import WIDE, UndefinedKind, UndefinedOperation, Variation
from relaywatch.data.graph import Site
from relaywatch.data.operator_checks import OperatorChecks, WrongLowering
from relaywatch.data.operators import Operator
from relaywatch.data.snapshot import Kernel
from relaywatch.data.tensors import Array, Shape, Tensor, raw_bytes
from relaywatch.definitions import (
    InvalidIndex,
    NoDefinition,
    evaluate,
    is_defined,
    leaves_only_ties_open,
)
from relaywatch.errors import Unsupported, brief
from relaywatch.execute.failure import Failed, FailureKind
from relaywatch.execute.worker.dispatcher import Dispatcher
from relaywatch.execute.worker.kernels import KernelRunner
from relaywatch.execute.worker.perturb import PERTURBATIONS, perturbed_tensor
from relaywatch.ir.compat.arrays import aligned_copy, aligned_empty
from relaywatch.ir.compat.values import arrays_in, with_arrays
from relaywatch.judge.definition import Exact, rule_on_lowering
from relaywatch.judge.metrics import figures
from relaywatch.judge.rule import Precision

_LOWERINGS_FAULT = (FailureKind.NOT_BUILT, FailureKind.ILL_FORMED, FailureKind.OUT_OF_BOUNDS)


@dataclass
class _Lowering:
    """The kernel calls that one call of an operator has made."""

    calls: list[tuple[str, Sequence[Any], Kernel | None]] = field(default_factory=list)
    failure: Failed | None = None  # one of them could not be built, or wrote out of bounds
    is_missing: bool = False  # TVM has no lowering, so the definition has run in its place


class OperatorDispatcher(Dispatcher):
    """Implements `ir.protocol.Runtime`. `checked` names the operators to check; None is all.

    A result that is wrong is replaced by the definition's. The snapshot then means what its
    operators mean, and the step that lowers the operator is the one that changes the result.
    """

    def __init__(
        self,
        runner: KernelRunner,
        kernels: Mapping[str, Kernel],
        variation: Variation,
        device: Device | None,
        checked: frozenset[str] | None,
    ) -> None:
        super().__init__(runner, kernels, variation, device)
        self._checked = checked
        self._lowering: _Lowering | None = None
        self.operators = OperatorChecks()
        self.call_number = 0

    def call(self, name: str, arguments: Sequence[Any], kernel: Kernel | None = None) -> Any:
        """Run a kernel, and note it if it belongs to an operator that is being checked."""
        if (lowering := self._lowering) is None:
            return super().call(name, arguments, kernel)
        lowering.calls.append((name, arguments, kernel))
        try:
            return None if lowering.failure else super().call(name, arguments, kernel)
        except Failed as error:
            if error.failure.kind not in _LOWERINGS_FAULT:
                raise
            lowering.failure = error
            return None

    def _is_checked(self, name: str) -> bool:
        return self._checked is None or name in self._checked

    def begin_operator(self, name: str) -> None:
        """Note that the lowering of an operator is about to run."""
        if self._is_checked(name) or self._variation.is_strict:
            self.operators = replace(self.operators, seen=self.operators.seen | {name})
            self._lowering = _Lowering() if is_defined(name) else None

    def end_operator(
        self, operator: Operator, site: Site, arguments: Sequence[Any], outputs: Sequence[Array]
    ) -> Sequence[Array]:
        """Return `outputs`, or the definition's results if the operator is checked and wrong."""
        lowering, self._lowering = self._lowering, None
        if lowering is None or lowering.is_missing:
            return outputs
        found, name = self.operators, operator.name
        may_keep = self._variation.keeps_ties and not (self._is_checked(name) or lowering.failure)
        if may_keep and leaves_only_ties_open(name, list(arrays_in(tuple(arguments)))):
            return outputs
        try:
            with self.building():  # the definition's time is not the snapshot's
                defined = self._evaluate(operator, arguments, outputs)
        except NoDefinition as error:
            if lowering.failure is not None:
                raise lowering.failure from None
            if self._variation.is_strict and isinstance(error, InvalidIndex):
                self.statistics.add_undefined(UndefinedOperation(UndefinedKind.WRITE, name, name))
            return outputs
        if (failed := lowering.failure) is not None:
            if failed.failure.kind is FailureKind.OUT_OF_BOUNDS and any(map(_is_open, defined)):
                raise failed  # the arguments may be what is wrong
            self.operators = replace(found, failed=found.failed | {name})
            return self._in_place_of_lowering(defined, [output.dtype.name for output in outputs])
        if self._variation.is_strict:
            return [
                self._with_stray_values(name, *pair) for pair in zip(defined, outputs, strict=True)
            ]
        # These runs check only operators that are known to be wrong, and cannot judge them again.
        is_known = self._variation.wide or self._variation.stray_values is not None
        if not (is_known or self._is_wrong(operator, site, arguments, outputs, defined, lowering)):
            return outputs
        pairs = zip(defined, outputs, strict=True)
        return [self._stored(want, got.dtype.name, self.read(got).array) for want, got in pairs]

    def _with_stray_values(self, name: str, defined: Array, got: Array) -> Array:
        """Returns a result with the variation's stray value wherever it is left open."""
        assert self._variation.stray_values is not None
        is_open, dtype = np.ma.getmaskarray(defined), got.dtype.name
        if is_float(dtype):  # a NaN that both agree on is a result like any other
            is_open = is_open & ~(np.isnan(np.ma.getdata(defined)) & np.isnan(got))
        if is_open.any():
            self.statistics.add_undefined(UndefinedOperation(UndefinedKind.OPEN, name, name))
        values = np.ma.getdata(defined) if self._is_checked(name) else got
        stray = np.array(self._variation.stray_values[not is_float(dtype)])
        return self._stored(np.ma.array(values, mask=is_open), dtype, stray)

    def define(
        self, operator: Operator, arguments: Sequence[Any], dtypes: Sequence[str]
    ) -> Sequence[Array]:
        """Return the results of an operator that TVM cannot lower. Raises `Unsupported`."""
        try:
            with self.building():
                defined = self._evaluate(operator, arguments)
        except NoDefinition as error:
            raise Unsupported(str(error)) from error
        if self._lowering is not None:
            self._lowering.is_missing = True
        if len(dtypes) != len(defined) or not all(dtypes):  # the types are known only now
            given = narrowest(array.dtype.name for array in arrays_in(tuple(arguments)))
            dtypes = [(is_float(a.dtype.name) and given) or a.dtype.name for a in defined]
        return self._in_place_of_lowering(defined, dtypes)

    def _in_place_of_lowering(self, defined: Sequence[Array], dtypes: Sequence[str]) -> list[Array]:
        """Open elements are left as uninitialised memory, so that no step is judged by them."""
        self.statistics.add_definition(dtypes, is_widened=self._variation.wide)
        results = []
        for want, dtype in zip(defined, dtypes, strict=True):
            poison = aligned_empty(want.shape, dtype)
            raw_bytes(poison)[:] = self.poison_byte
            results.append(self._stored(want, dtype, poison))
        return results

    def _stored(self, defined: Array, dtype: str, where_open: Array) -> Array:
        array = aligned_empty(defined.shape, dtype)
        kept = "float64" if self._variation.wide and is_float(dtype) else dtype
        values, is_open = _as(np.ma.getdata(defined), kept), np.ma.getmaskarray(defined)
        if is_open.any():
            values = np.where(is_open, _as(where_open, kept), values)
        self._write(array, Tensor.of(values))
        return array

    def _evaluate(
        self,
        operator: Operator,
        arguments: Sequence[Any],
        outputs: Sequence[Array] | None = None,
        *,
        wide: bool = False,
    ) -> list[Array]:
        """The definition's results, with NaN masked. Raises `NoDefinition`, and nothing else."""
        types = {array.dtype.name for array in arrays_in((*arguments, *(outputs or ())))}
        working = "float64" if wide or self._variation.wide or "float64" in types else "float32"
        try:
            with np.errstate(all="ignore"):
                results = evaluate(operator, self._plain(tuple(arguments)), working)
        except NoDefinition:
            raise
        except Exception as error:  # arguments that TVM lets through, or a fault of ours
            raise NoDefinition(f"its definition raises {brief(error)}") from error
        if outputs is not None and [a.shape for a in results] != [a.shape for a in outputs]:
            raise NoDefinition("TVM's types give it other shapes")
        return [_with_nan_masked(np.asanyarray(result)) for result in results]

    def _plain(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self._plain, value))
        if not isinstance(value, np.ndarray):
            return value.dims if isinstance(value, Shape) else value
        view = self.read(value).array if self._variation.wide else value.view()
        view.flags.writeable = False
        return view

    def _is_wrong(
        self,
        operator: Operator,
        site: Site,
        arguments: Sequence[Any],
        outputs: Sequence[Array],
        defined: Sequence[Array],
        lowering: _Lowering,
    ) -> bool:
        rerun = cache(partial(self._in_float64, operator, arguments, outputs, lowering))
        for index, (got, want) in enumerate(zip(outputs, defined, strict=True)):
            if got.size and np.ma.getmask(want).all():
                continue
            rounded = _as(want, got.dtype.name)
            try:
                ruling = rule_on_lowering(got, rounded, partial(_item, rerun, index))
            except (NoDefinition, Failed, MemoryError):
                return False
            found = replace(self.operators, compared=self.operators.compared | {operator.name})
            self.operators = found
            if ruling.status.is_wrong:
                numbers = figures(site.name, got, np.ma.getdata(rounded), ruling)
                wrong = WrongLowering(operator, site, self.call_number, Tensor.of(got), numbers)
                self.operators = replace(found, wrong=(*found.wrong, wrong))
                return True
        return False

    def _in_float64(
        self,
        operator: Operator,
        arguments: Sequence[Any],
        outputs: Sequence[Array],
        lowering: _Lowering,
    ) -> list[Exact]:
        """Calls the lowering's kernels again, widened, and then puts its results back."""
        with self.building():
            defined = self._evaluate(operator, arguments, outputs, wide=True)
        wide = Dispatcher(self._runner, self._kernels, WIDE, self._device)
        saved = [aligned_copy(output) for output in outputs]
        try:
            for call in lowering.calls:
                wide.call(*call)
            lowered = [wide.read(output).array for output in outputs]
        finally:
            for output, before in zip(outputs, saved, strict=True):
                output[...] = before
        run, inputs = wide.statistics.run_of(()), list(arrays_in(tuple(arguments)))
        rounded = narrowest(each.dtype for each in run.constants if not each.is_exact)
        computed = narrowest([run.narrowest, *(a.dtype.name for a in (*inputs, *outputs))])
        precision = Precision(computed, rounded, rounded is not None)
        moved = self._perturbed(operator, arguments, outputs) if computed == "float64" else []
        is_widened, is_complete = run.widened_kernels > 0, not run.narrow_kernels
        return [
            Exact(want, got if is_widened else None, is_complete, precision, perturbed)
            for want, got, *perturbed in zip(defined, lowered, *moved, strict=True)
        ]

    def _perturbed(
        self, operator: Operator, arguments: Sequence[Any], outputs: Sequence[Array]
    ) -> list[list[Array]]:
        """The definition's results, for each way to move the arguments by a rounding error."""
        tensors, results = list(map(Tensor.of, arrays_in(tuple(arguments)))), []
        for number in PERTURBATIONS:
            arrays = (perturbed_tensor(t, Variation(perturbation=number)).array for t in tensors)
            with self.building(), suppress(NoDefinition):
                defined = self._evaluate(operator, with_arrays(tuple(arguments), arrays), outputs)
                results.append(list(map(np.ma.getdata, defined)))
        return results


def _item(results: Callable[[], Sequence[Exact]], index: int) -> Exact:
    return results()[index]


def _is_open(result: Array) -> bool:
    return bool(np.ma.getmaskarray(result).any())


def _as(array: Array, dtype: str) -> Array:
    with np.errstate(all="ignore"):
        return array.astype(numpy_dtype(dtype), copy=False)


def _with_nan_masked(result: Array) -> Array:
    is_nan = np.isnan(np.ma.getdata(result)) if is_float(result.dtype.name) else np.False_
    return np.ma.array(result, mask=is_nan) if is_nan.any() else result

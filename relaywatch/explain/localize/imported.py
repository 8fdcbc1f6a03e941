"""Finds the first operator of a model whose result the module that was imported from it lacks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache

import numpy as np

from relaywatch.data.dtypes import is_float
from relaywatch.data.graph import Event, plain_op_name
from relaywatch.data.operator_calls import NamedTensor, OperatorCall, OperatorTrace
from relaywatch.data.tensors import Tensor
from relaywatch.judge.distance import Distance, classes, differs, distance

_SAMPLE = 512
_SAMPLE_MARGIN = 8.0
_LONGEST_SHAPE = 8  # a constant vector of integers that is no longer may be a shape or some axes


def first_wrong_call(
    trace: OperatorTrace, events: Sequence[Event], wrong: Collection[int], tolerance: Distance
) -> OperatorCall | None:
    """Return the first call from which tensors that the module lacks lead to a `wrong` output.

    An importer may fold or merge operators, so a missing tensor alone shows nothing. Tensors must
    be equal in the same order of axes, since a wrong transposition is one of the faults to find.
    """
    module = _Tensors([t for event in events for t in (*event.inputs, *event.outputs)], tolerance)

    def lacks(call: OperatorCall, tensor: Tensor) -> bool:
        """Finding the result of a call that changes nothing proves nothing: it is also an input."""
        if not module.has(tensor):
            return True
        if not any(module.agree(each.tensor, tensor) for each in call.inputs):
            return False
        alike = (event for event in events if _is_named_alike(event.site.op, call.op))
        readers = [e for e in alike if any(module.agree(each, tensor) for each in e.inputs)]
        results = (each for event in readers for each in event.outputs)
        return bool(readers) and not any(module.agree(each, tensor) for each in results)

    outputs = {trace.outputs[at] for at in wrong if at < len(trace.outputs)}
    needed, suspects = set(outputs), []
    for call in reversed(trace.calls):
        missing = [
            each
            for each in call.outputs
            if each.name in outputs or (each.name in needed and lacks(call, each.tensor))
        ]
        if missing:
            needed.update(each.name for each in call.inputs)
            suspects.append((call, missing))
    given = [t.tensor for call in trace.calls for t in (*call.inputs, *call.outputs)]
    model = _Tensors(given, tolerance)

    def is_shown_wrong(named: NamedTensor) -> bool:
        """A constant may have been folded away, unless the module has other values in its place."""
        if not named.is_constant or named.name in outputs:
            return True
        tensor = named.tensor
        is_setting = tensor.size <= (1 if is_float(tensor.dtype) else _LONGEST_SHAPE)
        others = (t for t in module.shaped_like(tensor) if t.dtype == tensor.dtype)
        return not is_setting and not all(map(model.has, others))

    return next((c for c, missing in reversed(suspects) if any(map(is_shown_wrong, missing))), None)


def _is_named_alike(operator: str, in_framework: str) -> bool:
    """As `relax.nn.batch_norm` is to `torch.nn.BatchNorm2d` and to `BatchNormalization`."""
    return plain_op_name(operator).replace("_", "") in in_framework.lower().replace("_", "")


class _Tensors:
    """The tensors of one run, to be looked up by value. Axes of size 1 are ignored."""

    def __init__(self, tensors: Sequence[Tensor], tolerance: Distance) -> None:
        self._tolerance = tolerance
        self._by_shape: dict[tuple[int, ...], list[Tensor]] = defaultdict(list)
        for tensor in dict.fromkeys(tensors):
            self._by_shape[_squeezed(tensor)].append(tensor)
        self.has = cache(self._has)

    def shaped_like(self, tensor: Tensor) -> list[Tensor]:
        return self._by_shape.get(_squeezed(tensor), [])

    def _has(self, tensor: Tensor) -> bool:
        return any(self.agree(other, tensor) for other in self.shaped_like(tensor))

    def agree(self, first: Tensor, second: Tensor) -> bool:
        if _squeezed(first) != _squeezed(second):
            return False
        got, want = first.array.reshape(-1), second.array.reshape(-1)
        if not is_float(second.dtype):
            return not differs(got, want).any()
        step = 1 + want.size // _SAMPLE
        if distance(got[::step], want[::step]).typical > self._tolerance.worst * _SAMPLE_MARGIN:
            return False
        return (
            np.array_equal(classes(got), classes(want)) and distance(got, want) <= self._tolerance
        )


def _squeezed(tensor: Tensor) -> tuple[int, ...]:
    return tuple(dim for dim in tensor.shape if dim != 1)

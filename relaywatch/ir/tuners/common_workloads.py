"""Finds the computation behind an auto_scheduler key, which is only a hash and some shapes.

Common operators are tried on those shapes until one has that key, and so would get the record.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import product
from typing import Any

from tvm import auto_scheduler, te, topi

_Shape = tuple[Any, ...]
_Operator = Callable[..., Any]
_STRIDES = (1, 2, 3, 4)


@lru_cache(256)
def find_tensors(digest: str, shapes: tuple[_Shape, ...]) -> list[Any] | None:
    """Return the inputs and the output of a computation with this key, or None."""
    if len(shapes) < 2 or not all(isinstance(size, int) for shape in shapes for size in shape):
        return None
    *given, wanted = shapes
    inputs = [te.placeholder(shape, "float32", f"p{at}") for at, shape in enumerate(given)]
    for count, operator in _operators(given, wanted):
        with suppress(Exception):  # most do not fit the shapes
            for result in _epilogues(operator(*inputs[:count]), inputs[count:]):
                key = json.loads(auto_scheduler.ComputeDAG([*inputs, result]).workload_key())
                if key == [digest, *map(list, shapes)]:
                    return [*inputs, result]
    return None


def _epilogues(result: Any, others: Sequence[Any]) -> Iterator[Any]:
    for combiners in product((topi.add, topi.multiply), repeat=len(others[:3])):
        combined = result
        for combine, other in zip(combiners, others, strict=True):
            combined = combine(combined, other)
        yield combined
        yield from (activate(combined) for activate in (_relu, _relu6, topi.sigmoid, topi.tanh))


def _relu(x: Any) -> Any:
    """Return a ReLU with Relay's names for the tensor and its axes, since names affect the hash."""
    axes = [f"ax{axis}" for axis in range(len(x.shape))]
    return te.compute(x.shape, lambda *i: te.max(x(*i), 0.0), "T_relu", varargs_names=axes)


def _relu6(x: Any) -> Any:
    return topi.clip(x, 0.0, 6.0)


def _operators(given: Sequence[_Shape], wanted: _Shape) -> Iterator[tuple[int, _Operator]]:
    """Yield the operators that may fit the shapes, each after its number of inputs."""
    ranks = [len(shape) for shape in given[:2]]
    if ranks == [2, 2]:
        yield 2, topi.nn.dense
    if ranks == [3, 3]:
        yield 2, topi.nn.batch_matmul
    if ranks == [4, 4] and len(wanted) == 4:
        yield from ((2, item) for item in _convolutions(given[0], given[1], wanted))
    if len(given) == 1:
        yield from ((1, partial(topi.nn.softmax, axis=axis)) for axis in range(ranks[0]))
    if ranks == [4] and len(wanted) == 4:
        yield from ((1, item) for item in _poolings(given[0], wanted))


def _poolings(data: _Shape, wanted: _Shape) -> Iterator[_Operator]:
    for layout, image in (("NHWC", slice(1, 3)), ("NCHW", slice(2, 4))):
        yield partial(topi.nn.global_pool, pool_type="avg", layout=layout)
        for window, stride in product((2, 3), (1, 2)):
            for before, after in _paddings(data[image][0], window, wanted[image][0], stride):
                shape = {"kernel": (window,) * 2, "stride": (stride,) * 2, "dilation": (1, 1)}
                padding = (before, before, after, after)
                yield partial(
                    topi.nn.pool2d, **shape, padding=padding, pool_type="max", layout=layout
                )


def _convolutions(data: _Shape, kernel: _Shape, wanted: _Shape) -> Iterator[_Operator]:
    layouts = [
        ((topi.nn.conv2d_nhwc, topi.nn.depthwise_conv2d_nhwc), slice(1, 3), slice(0, 2)),
        ((topi.nn.conv2d_nchw, topi.nn.depthwise_conv2d_nchw), slice(2, 4), slice(2, 4)),
    ]
    for (operators, image, window), stride in product(layouts, _STRIDES):
        sizes = zip(data[image], kernel[window], wanted[image], strict=True)
        for (top, bottom), (left, right) in product(*(_paddings(*s, stride) for s in sizes)):
            settings = ((stride, stride), (top, left, bottom, right), (1, 1), "float32")
            yield from (partial(_convolve, operator, settings) for operator in operators)


def _convolve(operator: _Operator, settings: tuple[Any, ...], data: Any, kernel: Any) -> Any:
    return operator(data, kernel, *settings[:3], out_dtype=settings[3])


def _paddings(size: int, window: int, result: int, stride: int) -> list[tuple[int, int]]:
    totals = (pad for pad in range(window) if (size + pad - window) // stride + 1 == result)
    return [(total // 2, total - total // 2) for total in totals]

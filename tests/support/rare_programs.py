"""Puts a layer of `rare_faults.py` between other layers, and makes inputs for the whole program."""

import numpy as np
import tvm
from tvm import relax
from tvm.relax import op

from relaywatch.ir.tir.nodes import tir
from support.rare_faults import KINDS, SHAPE, pick
from support.relax_networks import Weights

BEFORE = ("nothing", "nothing", "scale and shift", "matmul", "dense")
AFTER = ("nothing", "dense", "sum", "residual")


class Program:
    """`before` and `after` name the neighbouring layers. By default they are drawn."""

    def __init__(self, kind, random, before=None, after=None):
        self.group, draw = KINDS[kind]
        self.layer, self._seed = draw(random), random.integers(2**32)
        shape, dtype = next(iter(self.layer.parameters.values()))
        has_neighbours = dtype == "float32" and shape[-1] == SHAPE[1]
        self.before = before or (pick(random, *BEFORE) if has_neighbours else "nothing")
        self.after = after or (pick(random, *AFTER) if has_neighbours else "nothing")
        self.label = f"{kind}, between {self.before} and {self.after}"
        rotation = np.linalg.qr(random.standard_normal((SHAPE[1], SHAPE[1])))[0]
        self._matrix = rotation.astype("float32")
        self._scale, self._shift = pick(random, 0.5, 0.125), pick(random, 0.25, -1.0)

    def module(self, *, is_wrong=False):
        builder, layer = relax.BlockBuilder(), self.layer
        sizes = {name: tir.Var(name, "int64") for name in "nm"}
        parameters = [
            relax.Var(name, relax.TensorType([sizes.get(dim, dim) for dim in shape], dtype))
            for name, (shape, dtype) in layer.parameters.items()
        ]
        attrs = {"tir_var_upper_bound": layer.upper_bounds} if layer.upper_bounds else None
        with builder.function("main", parameters, attrs=attrs):
            with builder.dataflow():
                x = builder.normalize(self._first(parameters[0]))
                y = (layer.wrong if is_wrong else layer.right)(builder, x, *parameters[1:])
                result = builder.emit_output(self._last(builder, x, builder.normalize(y)))
            builder.emit_func_output(result)
        return builder.get()

    def _first(self, x):
        if self.before == "scale and shift":
            x = x * relax.const(self._scale, "float32")
        elif self.before != "nothing":
            x = op.matmul(x, relax.const(self._matrix))
        is_shifted = self.before in ("scale and shift", "dense")
        return x + relax.const(self._shift, "float32") if is_shifted else x

    def _last(self, builder, x, y):
        if self.after == "dense":
            return Weights(self._seed).dense(builder.emit, y, 8)
        return {"nothing": y, "sum": op.sum(y, -1), "residual": x + y}[self.after]

    def witness(self):
        """Inputs that give the layer the arguments which show its fault, as nearly as they can."""
        x, *rest = self.layer.shown_by
        x = x - np.float32(self._shift) if self.before in ("scale and shift", "dense") else x
        if self.before == "scale and shift":
            x = x / np.float32(self._scale)
        elif self.before != "nothing":
            x = x @ self._matrix.T
        return [x, *rest]

    def ordinary_inputs(self, random, call):
        """Standard normal floats, small integers, flags that are all alike, and small sizes."""
        sizes, arrays = [{"n": 3, "m": 5}, {"n": 17, "m": 19}][call % 2], []
        for name, (dims, dtype) in self.layer.parameters.items():
            shape = [sizes.get(dim, dim) for dim in dims]
            if dtype == "bool":
                arrays.append(np.full(shape, call % 2 == 0))
            elif dtype == "float32":
                arrays.append(random.standard_normal(shape).astype(dtype))
            else:
                is_signed = name != "indices" and dtype.startswith("int")
                arrays.append(random.integers(-20 * is_signed, 21, shape).astype(dtype))
        return arrays


def run_plainly(built, inputs):
    result = relax.VirtualMachine(built.mod, tvm.cpu())["main"](*map(tvm.runtime.tensor, inputs))
    return result.numpy()


def differ(want, got, least):
    """Whether an element is off by more than `least` of itself and of the mean."""
    if want.dtype.kind != "f":
        return bool((want != got).any())
    allowed = least * (np.abs(want) + np.abs(np.nan_to_num(want)).mean())
    return bool((~(np.abs(got - want) <= allowed) & np.isfinite(want)).any())

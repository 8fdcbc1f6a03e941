"""Says which inputs and sizes of a function a search may change, and applies recipes to them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import ml_dtypes
import numpy as np

from relaywatch.data.dtypes import is_float
from relaywatch.data.graph import Graph, ValueConstraint
from relaywatch.data.signature import Parameter, Signature, Sizes, symbols_of
from relaywatch.data.tensors import Array, Value
from relaywatch.inputs.argument_sets import (
    ArgumentSets,
    fixed_values,
    free_symbols,
    make_argument_sets,
)
from relaywatch.inputs.columns import Columns, Coordinate
from relaywatch.inputs.constraints import parameter_constraints
from relaywatch.inputs.fit import UserInputs
from relaywatch.inputs.generate import Style
from relaywatch.inputs.search.recipe import Candidate, Operand, Recipe, Trait, array_of, value_like
from relaywatch.inputs.signature_changes import Bindings

_LARGEST_SCALAR = 1024  # an integer scalar may be the length of a loop


@dataclass(frozen=True)
class InputSpace:
    """The inputs of one function. `usual` are those of its ordinary calls.

    The values in `kept`, and its sizes, are never changed. Nor is what a pass binds.
    """

    usual: ArgumentSets
    kept: UserInputs
    bindings: Bindings
    graph: Graph | None
    seed: int
    style: Style

    @property
    def signature(self) -> Signature:
        """The function's signature."""
        return self.usual.signature

    @property
    def sizes(self) -> Sizes:
        """The sizes of the last ordinary call, which every recipe starts from."""
        return self.usual.sizes[-1]

    @cached_property
    def free_symbols(self) -> list[str]:
        """The symbolic sizes that may be changed."""
        return free_symbols(self.signature, self.kept, self.bindings)

    @cached_property
    def free_parameters(self) -> list[int]:
        """The positions of the tensors and scalars whose values may be changed."""
        constraints = self.constraints(self.sizes)
        return [
            at
            for at, parameter in enumerate(self.signature.parameters)
            if at not in self._fixed
            and parameter.access != "out"
            and (parameter.type.kind == "tensor" or self._is_plain_scalar(parameter))
            and not isinstance(constraints[at], Columns | Coordinate)
        ]

    @cached_property
    def data_parameters(self) -> list[int]:
        """Those of `free_parameters` that are not weights, or all of them if all are."""
        constraints, parameters = self.constraints(self.sizes), self.signature.parameters
        free = self.free_parameters
        data = [at for at in free if not (parameters[at].is_weight or constraints[at].fan_in)]
        return data or [at for at in free if not parameters[at].is_weight] or free

    @property
    def has_integers(self) -> bool:
        """Whether any of `free_parameters` holds integers."""
        return any(
            self.array(self.usual.inputs[-1], at).dtype.kind in "iu" for at in self.free_parameters
        )

    def constraints(self, sizes: Sizes) -> Sequence[ValueConstraint]:
        """Return the constraint on each parameter at these sizes."""
        if self.graph is None:
            return [ValueConstraint()] * len(self.signature.parameters)
        if sizes == self.sizes:
            return self._usual_constraints
        found = parameter_constraints(self.graph, sizes)
        # A kernel's own constraints take a symbolic size to be at least 2.
        has_one = 1 in sizes.values()
        return [replace(each, below=1) if has_one and each.below == 2 else each for each in found]

    def array(self, values: Sequence[Value], at: int) -> Array:
        """Return the value of one of `free_parameters` as an array."""
        array = array_of(values[at], self.signature.parameters[at].type.dtype)
        assert array is not None
        return array

    def make(self, recipe: Recipe) -> Candidate:
        """Apply a recipe."""
        sizes = {**self.sizes, **recipe.sizes}
        constraints, ordinary = self.constraints(sizes), self.usual.inputs[-1]
        if sizes != self.sizes:
            sets = make_argument_sets(
                self.signature,
                self.kept,
                self.bindings,
                constraints,
                self.seed,
                self.style,
                (sizes, sizes),
            )
            ordinary = sets.inputs[-1]
        inputs, flags = list(ordinary), 0
        usual = self.free_parameters if Trait.WEIGHTS_TOO in recipe.traits else self.data_parameters
        for at in self.free_parameters:
            random = np.random.default_rng([self.seed, recipe.number, at])
            operand = Operand(self.array(ordinary, at), constraints[at], random, flags)
            flags += operand.is_flag
            is_chosen = at in usual if recipe.only is None else at == recipe.only
            array = recipe.change(operand) if is_chosen and operand.ordinary.size else None
            if array is None and operand.is_flag:  # so that each branch meets unusual inputs
                array = np.full(operand.ordinary.shape, random.random() < 0.5)
            if array is not None:
                inputs[at] = self._converted(ordinary, at, array)
        return Candidate(recipe, tuple(inputs), ordinary, sizes)

    def changed(self, candidate: Candidate, at: int, array: Array) -> Candidate:
        """Return a candidate with another value for one parameter."""
        inputs = list(candidate.inputs)
        inputs[at] = self._converted(candidate.ordinary, at, array)
        return replace(candidate, inputs=tuple(inputs))

    def _converted(self, ordinary: Sequence[Value], at: int, array: Array) -> Value:
        """Return an array as a value for a parameter. Floats too large for its type are clamped."""
        kind, array = self.array(ordinary, at).dtype, np.asarray(array)
        if self.signature.parameters[at].type.kind == "scalar" and kind.kind in "iu":
            array = np.clip(array, -_LARGEST_SCALAR, _LARGEST_SCALAR)
        with np.errstate(all="ignore"):
            converted = np.asarray(array).astype(kind)
            if is_float(kind.name) and array.dtype != kind:  # in place, as the tensor may be large
                largest, is_finite = float(ml_dtypes.finfo(kind).max), np.isfinite(array)
                converted[is_finite & (array > largest)] = largest
                converted[is_finite & (array < -largest)] = -largest
        return value_like(ordinary[at], converted)

    @cached_property
    def _fixed(self) -> list[int]:
        return list(fixed_values(self.signature, self.kept, self.bindings))

    @cached_property
    def _usual_constraints(self) -> Sequence[ValueConstraint]:
        assert self.graph is not None
        return parameter_constraints(self.graph, self.sizes)

    def _is_plain_scalar(self, parameter: Parameter) -> bool:
        """Whether it is a scalar that gives no shape a size."""
        types = (
            [leaf for node in self.graph.nodes for leaf in node.type.leaves()] if self.graph else []
        )
        shaped = (leaf for leaf in (*types, *self.signature.leaves) if leaf.kind != "scalar")
        sizes = (name for leaf in shaped for dim in leaf.dims or () for name in symbols_of(dim))
        return parameter.type.kind == "scalar" and parameter.name not in sizes

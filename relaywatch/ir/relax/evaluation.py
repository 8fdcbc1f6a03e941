"""Computes a small Relax function by its operators' definitions, with nothing compiled."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from relaywatch.data.dtypes import numpy_dtype
from relaywatch.data.signature import Sizes, size_of
from relaywatch.data.tensors import Array
from relaywatch.definitions import NoDefinition, evaluate
from relaywatch.ir.attributes import operator_of
from relaywatch.ir.compat.arrays import to_numpy
from relaywatch.ir.compat.nodes import identity
from relaywatch.ir.compat.values import arrays_in
from relaywatch.ir.relax.nodes import bindings_of, constant_data, op_name, to_type
from relaywatch.ir.tir.nodes import kind_of, to_dim


def defined_results(module: Any, inputs: Mapping[str, Array], sizes: Sizes) -> list[Array]:
    """Return the tensors that `main` gives, for inputs by name. Raises `NoDefinition`."""

    def call(function: Any, arguments: Sequence[Any]) -> Any:
        known = dict(zip(map(identity, function.params), arguments, strict=True))

        def value_of(node: Any) -> Any:
            kind = kind_of(node)
            if identity(node) in known:
                return known[identity(node)]
            if (data := constant_data(node)) is not None:
                return to_numpy(data)
            if kind in ("Tuple", "ShapeExpr"):
                return tuple(map(value_of, node.fields if kind == "Tuple" else node.values))
            if kind == "TupleGetItem":
                return value_of(node.tuple_value)[int(node.index)]
            if kind == "Call":
                given = tuple(map(value_of, node.args))
                return _applied(node, given) if op_name(node) else call(module[node.op], given)
            if kind == "PrimValue":
                return value_of(node.value)
            return node.value if kind == "FloatImm" else size_of(to_dim(node), sizes)

        for binding in bindings_of(function.body):
            known[identity(binding.var)] = value_of(binding.value)
        return value_of(function.body.body)

    main = module["main"]
    try:
        return list(arrays_in(call(main, [inputs[str(each.name)] for each in main.params])))
    except (LookupError, TypeError, ValueError, AttributeError) as error:  # such as a kernel's call
        raise NoDefinition("it is not made only of operators") from error


def _applied(call: Any, arguments: Sequence[Any]) -> Any:
    declared = to_type(call.ty)
    pairs = zip(evaluate(operator_of(call), arguments, "float64"), declared.leaves(), strict=True)
    with np.errstate(all="ignore"):
        results = [np.ma.getdata(value).astype(numpy_dtype(leaf.dtype)) for value, leaf in pairs]
    return tuple(results) if declared.kind == "tuple" else results[0]

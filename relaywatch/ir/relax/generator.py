"""The `Generator` of Relax: its operators' parameters, and its passes with their preconditions."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Mapping
from functools import cache
from typing import Any

import tvm
from tvm import relax

from relaywatch.data.generated import OperatorParameter, StockPass
from relaywatch.data.signature import Sizes
from relaywatch.data.tensors import Array
from relaywatch.definitions.registry import DEFINITIONS
from relaywatch.ir.attributes import operator_of
from relaywatch.ir.compat.nodes import identity, post_order, structural_hash
from relaywatch.ir.modules import ModuleView
from relaywatch.ir.relax.evaluation import defined_results
from relaywatch.ir.relax.nodes import bindings_of, op_name
from relaywatch.ir.relax.writer import RelaxWriter, builder_of
from relaywatch.ir.tir.nodes import kind_of

_INFERENCE = {"training": True}
_LAYOUTS = tuple(
    repr({"relax.nn.conv2d": layouts})
    for layouts in (["NHWC", "OHWI"], ["NHWC", "HWIO"], ["NCHW", "OIHW"])
)
_CONVERTED = (
    *("add", "multiply", "concat", "split", "sum", "permute_dims", "expand_dims", "squeeze"),
    *("strided_slice", "repeat", "tile", "flip", "stack", "nn.max_pool2d", "nn.softmax"),
    *("nn.batch_norm", "nn.layer_norm", "nn.group_norm", "image.resize2d", "gather_elements"),
)
_ON_ANY_GRAPH = (
    StockPass("CanonicalizeBindings", chance=0.3),
    StockPass("DeadCodeElimination", chance=0.3),
    StockPass("EliminateCommonSubexpr", ("", "True"), chance=0.3),
    StockPass("FoldConstant", chance=0.3),
    StockPass(
        "TopologicalSort",
        ("", "'breadth-first'", "'depth-first', 'from-outputs'"),
        chance=0.15,
    ),
)
_ON_OPERATORS = (
    StockPass("AdjustMatmulOrder", patterns=("matmul", "matmul,permute_dims")),
    StockPass("BundleModelParams", chance=0.1),
    StockPass("CombineParallelMatmul", patterns=("matmul", "matmul,add", "matmul,add,nn.relu")),
    StockPass("ConvertLayout", _LAYOUTS, tuple(f"nn.conv2d,{op}" for op in _CONVERTED), 0.7),
    StockPass("ConvertToDataflow", ("", "1")),
    # Other passes take its calls to be pure, as the documentation of `call_tir_inplace` warns.
    StockPass("DataflowUseInplaceCalls", patterns=("reshape,add",), chance=0.08, is_last=True),
    StockPass(
        "DecomposeOpsForInference", patterns=("nn.batch_norm",), chance=0.4, not_with=_INFERENCE
    ),
    StockPass("ExpandMatmulOfSum", patterns=("add,matmul",)),
    StockPass("ExpandTupleArguments"),
    StockPass("FoldBatchnormToConv2D", patterns=("nn.conv2d,nn.batch_norm",), not_with=_INFERENCE),
    StockPass("FuseTransposeMatmul", patterns=("permute_dims,matmul",)),
    StockPass("InlinePrivateFunctions", chance=0.3),
    StockPass("LambdaLift", chance=0.1),
    StockPass("LiftTransformParams", chance=0.3),
    StockPass("OptimizeLayoutTransform", patterns=("layout_transform",)),
    StockPass("RemoveRedundantReshape", patterns=("reshape",)),
    StockPass("RemoveUnusedOutputs"),
    StockPass("RemoveUnusedParameters"),
    StockPass("ReorderPermuteDimsAfterConcat", patterns=("permute_dims,concat",)),
    StockPass("ReorderTakeAfterMatmul", patterns=("take,matmul",)),
    StockPass("ToMixedPrecision", chance=0.1, only_dtype="float32"),
)


class RelaxGenerator:
    """Implements `Generator` for Relax."""

    stages = (
        (*_ON_ANY_GRAPH, *_ON_OPERATORS),
        (StockPass("LegalizeOps", chance=0.7),),
        (*_ON_ANY_GRAPH, StockPass("AnnotateTIROpPattern", chance=0.9)),
        (StockPass("FuseOps", chance=0.7),),
        (StockPass("FuseTIR", chance=1.0),),
    )

    def operators(self) -> dict[str, tuple[OperatorParameter, ...]]:
        """Return those that `relax.op` has a function for."""
        names = sorted(n.removeprefix("relax.") for n in DEFINITIONS if n.startswith("relax."))
        return {name: _parameters(name) for name in names if builder_of(name) is not None}

    def writer(self) -> RelaxWriter:
        """Return a writer for a new program."""
        return RelaxWriter()

    def rewritten(self, before: Any, after: Any) -> tuple[set[str], set[str]]:
        """Compare the live calls of `main`. One that only reads a new result is not rewritten."""
        old, new = _live_calls(before), _live_calls(after)
        gone = {key: call for key, call in old.items() if key not in new}
        first = {name for name, reads in gone.values() if not reads & gone.keys()}
        counts = [Counter(name for name, _ in calls.values()) for calls in (old, new)]
        return first | set(counts[0] - counts[1]), set(counts[1] - counts[0])

    def results(self, module: Any, inputs: Mapping[str, Array], sizes: Sizes) -> list[Array]:
        """Compute `main` in NumPy."""
        return defined_results(module, inputs, sizes)

    def legalized(self, module: Any) -> Any:
        """Apply `LegalizeOps` and `AnnotateTIROpPattern`."""
        return relax.transform.AnnotateTIROpPattern()(relax.transform.LegalizeOps()(module))

    def as_kernel(self, module: Any) -> Any:
        """Apply `FuseOps` and `FuseTIR`, and keep the kernel that has the most nodes."""
        fused = relax.transform.FuseTIR()(relax.transform.FuseOps()(self.legalized(module)))
        kernels = sorted(ModuleView.of(fused).kernels.items())
        _, kernel = max(kernels, key=lambda item: len(post_order(item[1].body)))
        return tvm.IRModule({"main": kernel.with_attr("global_symbol", "main")})


def _live_calls(module: Any) -> dict[int, tuple[str, set[int]]]:
    """Each call's operator and the calls that it reads, by a hash of how it is computed."""
    function = relax.analysis.remove_all_unused(module["main"])
    known: dict[int, tuple[int, set[int]]] = {
        identity(parameter): (position, set()) for position, parameter in enumerate(function.params)
    }
    calls = {}

    def visit(node: Any) -> tuple[int, set[int]]:
        if identity(node) in known:
            return known[identity(node)]
        kind = kind_of(node)
        if kind == "TupleGetItem":
            key, reads = visit(node.tuple_value)
            return hash((key, int(node.index))), reads
        if kind not in ("Call", "Tuple"):
            return structural_hash(node, map_free_vars=True), set()
        parts = [visit(part) for part in (node.args if kind == "Call" else node.fields)]
        keys, reads = tuple(key for key, _ in parts), {r for _, reads in parts for r in reads}
        if op_name(node) is None:
            return hash(keys), reads
        operator = operator_of(node)
        calls[key := hash((str(operator), keys))] = operator.short_name, reads
        return key, {key}

    for binding in bindings_of(function.body):
        known[identity(binding.var)] = visit(binding.value)
    return calls


@cache
def _parameters(name: str) -> tuple[OperatorParameter, ...]:
    builder = builder_of(name)
    assert builder is not None
    return tuple(
        OperatorParameter(each.name, True)
        if each.default is each.empty
        else OperatorParameter(each.name, False, each.default)
        for each in inspect.signature(builder).parameters.values()
    )

"""Maps the original's inputs to a snapshot whose parameters a pass has changed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from operator import eq

from relaywatch.data.graph import Graph
from relaywatch.data.signature import Signature, Type
from relaywatch.data.tensors import Value
from relaywatch.inputs.lazy_parameters import TRANSFORM, made_lazy
from relaywatch.inputs.parameter_matching import CannotFollow, kept_parameters
from relaywatch.inputs.sources import ArgumentMap, Lifted
from relaywatch.results import WarningCode

__all__ = ["ArgumentMap", "Bindings", "CannotFollow", "broken_callers", "follow"]


@dataclass
class Bindings:
    """The parameters and sizes that passes have bound. The original must get the same values."""

    values: dict[int, Value] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)


def follow(
    argument_map: ArgumentMap,
    old: Mapping[str, Signature],
    new: Mapping[str, Signature],
    graphs_of: Callable[[str], tuple[Graph, Graph]],
    bindings: Bindings,
) -> ArgumentMap:
    """Return the map after a step, given all the functions before and after it.

    What the step binds is added to `bindings`. Raises `CannotFollow`.
    """
    name = argument_map.signature.name
    if name not in new:
        raise CannotFollow(f"it removes the function {name}")
    before, after = argument_map.signature, new[name]
    graphs = partial(graphs_of, name)
    for transform in (f"{name}_{TRANSFORM}", TRANSFORM):
        if transform not in new:
            continue
        if transform != name:
            argument_map = _with_transform(argument_map, transform, old, new, graphs_of)
        if transform not in old:
            if transform == TRANSFORM and _keeps_its_weights(before, after, graphs):
                break
            return _lift(argument_map, after, transform)
        if _weight_names(after) - _weight_names(before):
            raise CannotFollow("it transforms weights that had been transformed before")
    if lazy := made_lazy(argument_map, after, graphs):
        return lazy
    kept = kept_parameters(before, after, graphs)
    if kept is None:
        return _bundle(argument_map, after)
    for index, parameter in zip(kept, after.parameters, strict=True):
        _unify(before.parameters[index].type, parameter.type, bindings, after)
    if dropped := [index for index in range(len(before.parameters)) if index not in kept]:
        for index, value in _bound_values(dropped, *graphs()).items():
            source = argument_map.sources[index]
            if not isinstance(source, int):
                raise CannotFollow("it binds parameters that an earlier pass had transformed")
            bindings.values[source] = value
    sources = tuple(argument_map.sources[index] for index in kept)
    return replace(argument_map, signature=after, sources=sources)


def _with_transform(
    argument_map: ArgumentMap,
    name: str,
    old: Mapping[str, Signature],
    new: Mapping[str, Signature],
    graphs_of: Callable[[str], tuple[Graph, Graph]],
) -> ArgumentMap:
    """Follows the parameters of the function that transforms the weights."""
    lazy = argument_map.lazy_transform
    if lazy is not None:
        lazy = follow(lazy, old, new, graphs_of, Bindings())
    elif name in old:
        lazy = made_lazy(ArgumentMap.of_original(old[name]), new[name], partial(graphs_of, name))
    if lazy is not None:
        return replace(argument_map, lazy_transform=lazy)
    return replace(argument_map, nesting=_nesting(new[name]))


def broken_callers(
    pass_name: str, before: ArgumentMap, after: ArgumentMap
) -> tuple[WarningCode, str] | None:
    """Return a warning if a step makes existing callers of a public function pass wrong arguments.

    Parameters that it drops, bundles or lifts do not count, since those passes exist to do that.
    """
    old, new = (
        {source: p.name for source, p in zip(side.sources, side.signature.parameters, strict=True)}
        for side in (before, after)
    )
    kept, function = [source for source in old if source in new], before.signature
    change = f"the parameters of {function.name} from ({', '.join(old.values())}) "
    change += f"to ({', '.join(new.values())})"
    if function.is_called_by_name:
        if {old[source] for source in kept} - set(new.values()):
            message = f"{pass_name} renames {change}, which breaks callers that pass them by name."
            return WarningCode.PARAMETERS_RENAMED, message
    elif function.is_public and kept != [source for source in new if source in old]:
        message = f"{pass_name} reorders {change}, which breaks callers that pass them by position."
        return WarningCode.PARAMETERS_REORDERED, message
    return None


def _weight_names(signature: Signature) -> set[str]:
    return {p.name for p in signature.parameters if p.is_weight and p.type.kind != "tuple"}


def _keeps_its_weights(
    before: Signature, after: Signature, graphs: Callable[[], tuple[Graph, Graph]]
) -> bool:
    """A shared transform may serve only some functions, and nothing in the module says which."""
    return before.parameters == after.parameters and (not _weight_names(after) or eq(*graphs()))


def _changed(after: Signature) -> CannotFollow:
    return CannotFollow(f"its inputs cannot be derived from the original's: it is now {after}")


def _unify(old: Type, new: Type, bindings: Bindings, after: Signature) -> None:
    if old.kind != new.kind or len(old.fields) != len(new.fields):
        raise _changed(after)
    for old_field, new_field in zip(old.fields, new.fields, strict=True):
        _unify(old_field, new_field, bindings, after)
    if old.dims is None or new.dims is None or old.kind == "scalar":
        return
    if len(old.dims) != len(new.dims):
        raise _changed(after)
    for was, now in zip(old.dims, new.dims, strict=True):
        if isinstance(was, str) and isinstance(now, int):
            bindings.sizes[was] = now
        elif isinstance(was, int) and isinstance(now, int) and was != now:
            raise _changed(after)


def _bundle(argument_map: ArgumentMap, after: Signature) -> ArgumentMap:
    last = len(after.parameters) - 1
    bundle = after.parameters[last].type if after.parameters else None
    if (
        bundle is None
        or bundle.kind != "tuple"
        or last + len(bundle.fields) != len(argument_map.sources)
    ):
        raise _changed(after)
    sources = (*argument_map.sources[:last], argument_map.sources[last:])
    return replace(argument_map, signature=after, sources=sources)


def _nesting(transform: Signature) -> int:
    depth, kinds = 0, tuple(parameter.type for parameter in transform.parameters)
    while len(kinds) == 1 and kinds[0].kind == "tuple":
        depth, kinds = depth + 1, kinds[0].fields
    return depth


def _lift(argument_map: ArgumentMap, after: Signature, transform: str) -> ArgumentMap:
    """Takes the weights from the function that transforms them, even if their types are kept."""
    count = sum(not parameter.is_weight for parameter in argument_map.signature.parameters)
    weights = argument_map.sources[count:]
    if any(isinstance(source, tuple) for source in weights):
        raise CannotFollow("it transforms weights that had been bundled")
    lifted = [Lifted(transform, weights, i) for i in range(len(after.parameters) - count)]
    return replace(argument_map, signature=after, sources=(*argument_map.sources[:count], *lifted))


def _bound_values(dropped: list[int], before: Graph, after: Graph) -> dict[int, Value]:
    """The constant that stands where each dropped parameter stood. An unused one has none."""
    old, new = (
        [node for node in graph.nodes if node.kind not in ("parameter", "constant")]
        for graph in (before, after)
    )
    values: dict[int, Value] = {}
    if [(node.op, len(node.inputs)) for node in old] == [(n.op, len(n.inputs)) for n in new]:
        uses = [(before.outputs, after.outputs)]
        uses += [(was.inputs, now.inputs) for was, now in zip(old, new, strict=True)]
        for old_inputs, new_inputs in uses:
            for source, constant in zip(old_inputs, new_inputs, strict=True):
                if source in dropped and after.nodes[constant].value is not None:
                    values[source] = after.nodes[constant].value
    used = {*before.outputs, *(source for node in before.nodes for source in node.inputs)}
    known = {node.value for node in before.nodes}
    for index in (index for index in dropped if index in used and index not in values):
        parameter = before.nodes[index]
        fitting = {node.value for node in after.nodes if node.type == parameter.type} - known
        rivals = [other for other in dropped if before.nodes[other].type == parameter.type]
        if len(fitting) != 1 or len(rivals) != 1:
            raise CannotFollow(f"it drops the parameter {parameter.name}, to an unknown value")
        values[index] = fitting.pop()
    return values

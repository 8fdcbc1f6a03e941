"""Translates statements to closures."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from . import access, array_arithmetic, buffers, control, jumps, nodes
from .errors import Fault, NoOpinion
from .gpu import async_copies, reductions, threads
from .machine import Machine, Thunk, Translator, always, refusal

_REDUCTION_AXIS = 2
_WAIT_COUNT = "async_wait_inflight_count"


def _in_order(steps: Sequence[Thunk]) -> Thunk:
    if len(steps) == 1:
        return steps[0]

    def run() -> None:
        for step in steps:
            step()

    return run


def _flatten(root: Any) -> Iterator[Any]:
    """Yield statements in running order, without recursion: TVM 0.16 nests them too deeply."""
    pending = [root]
    while pending:
        node = pending.pop()
        kind = nodes.kind(node)
        if kind == "SeqStmt":
            pending.extend(reversed(list(node.seq)))
        elif kind == "AttrStmt" and str(node.attr_key) not in _ATTRIBUTES:
            pending.append(node.body)
        else:
            yield node
            if kind in _LEAVES and nodes.has(node, "body"):
                pending.append(node.body)


def _shown(statement: Any) -> Any:
    """What a message quotes for the accesses that a statement itself makes."""
    if nodes.kind(statement) == "BufferStore":
        return statement
    fields = ("value", "condition", "predicate", "extent")
    return next((getattr(statement, f) for f in fields if nodes.has(statement, f)), statement)


def _sequence(machine: Machine, root: Any) -> Thunk:
    steps = []
    for node in _flatten(root):
        try:
            machine.statement = _shown(node)
            steps.append(_STEPS.get(nodes.kind(node), Machine.translate)(machine, node))
        except NoOpinion as error:  # It matters only if it is reached.
            steps.append(refusal(str(error)))
    return _in_order(steps)


def _bind(machine: Machine, node: Any) -> Thunk:
    return machine.binding(node.var, node.value)


def _assertion(machine: Machine, node: Any) -> Thunk:
    def error() -> Exception:
        parts = node.message_parts if nodes.has(node, "message_parts") else [node.message]
        message = "".join(str(nodes.optional(part, "value") or "") for part in parts)
        if re.search(r"(int|float)\d+x\d+", message):
            return NoOpinion("an argument of vector type, which NumPy cannot describe")
        return Fault(f"failed assert: {' '.join(message.split())}")

    return control.requirement(machine.translate(node.condition), error)


def _evaluate(machine: Machine, node: Any) -> Thunk:
    return machine.translate(node.value)


def _store(machine: Machine, node: Any) -> Thunk:
    predicate = nodes.optional(node, "predicate")
    write = access.store(machine, node.buffer, list(node.indices), node.value, predicate)
    return access.logged(machine, node, write)


def _loop(machine: Machine, node: Any) -> Thunk:
    if node.thread_binding is None:
        return control.for_loop(machine, node)
    tag = str(node.thread_binding.thread_tag)
    start = None if nodes.constant(node.min) == 0 else node.min
    return threads.bound(machine, tag, node.loop_var, start, node.extent, node.body)


def _thread_extent(machine: Machine, node: Any) -> Thunk:
    tag = str(node.node.thread_tag)
    if str(node.attr_key) == "virtual_thread" and not tag.startswith("vthread"):
        tag = "vthread"
    machine.gpu.attribute_variables.append(nodes.identity(node.node.var))
    return threads.bound(machine, tag, node.node.var, None, node.value, node.body)


def _body_with(machine: Machine, node: Any, **fields: Any) -> Thunk:
    with machine.translating(**fields):
        return machine.translate(node.body)


def _commit(machine: Machine, node: Any) -> Thunk:
    commit = partial(async_copies.commit, machine, int(node.value.value))
    return _in_order([machine.translate(node.body), commit])


def _wait(machine: Machine, node: Any) -> Thunk:
    inner = node.body
    if nodes.kind(inner) != "AttrStmt" or str(inner.attr_key) != _WAIT_COUNT:
        raise NoOpinion("a wait for asynchronous copies has no count")
    wait = partial(
        async_copies.wait, machine, int(node.value.value), machine.translate(inner.value)
    )
    return _in_order([wait, machine.translate(inner.body)])


def _unsupported(machine: Machine, node: Any) -> Thunk:
    raise NoOpinion(f"unsupported attribute {node.attr_key}")


def _bind_buffer(machine: Machine, node: Any) -> Thunk:
    (inner, outer), bounds = node.node, list(node.value.args)
    with buffers.matched(machine, inner, outer, bounds[0::2], bounds[1::2]) as steps:
        return _in_order([*steps, machine.translate(node.body)])


def _block(machine: Machine, block: Any) -> Thunk:
    steps = [buffers.allocate_buffer(machine, buffer) for buffer in block.alloc_buffers]
    with ExitStack() as matches:
        for match in block.match_buffers:
            outer, region = nodes.accessed_buffer(match.source), list(match.source.region)
            starts, extents = [axis.min for axis in region], [axis.extent for axis in region]
            steps += matches.enter_context(
                buffers.matched(machine, match.buffer, outer, starts, extents)
            )
        if block.init is not None:
            steps.append(_initializer(machine, block))
        return _in_order([*steps, machine.translate(block.body)])


def _initializer(machine: Machine, block: Any) -> Thunk:
    run, equal = machine.translate(block.init), array_arithmetic.comparison(machine, "EQ")

    def if_first(axis: Any, then: Thunk) -> Thunk:
        value, first = machine.translate_all([axis.var, axis.dom.min])
        return lambda: control.when(machine, equal(value(), first()), then)

    for axis in block.iter_vars:
        run = if_first(axis, run) if int(axis.iter_type) == _REDUCTION_AXIS else run
    return run


def _block_realize(machine: Machine, node: Any) -> Thunk:
    block = node.block
    axes = list(zip(block.iter_vars, node.iter_values, strict=True))
    predicate = None if nodes.constant(node.predicate) == 1 else machine.translate(node.predicate)
    bindings = [machine.binding(axis.var, value) for axis, value in axes]
    run = _block(machine, block)
    reduced = [value for axis, value in axes if int(axis.iter_type) == _REDUCTION_AXIS]
    if block.init is not None and (tags := reductions.reduced_axes(machine, reduced)):
        run = reductions.in_turn(machine, tags, block, run)
    run = _in_order([*bindings, run])
    return run if predicate is None else lambda: control.when(machine, predicate(), run)


# The attributes that change what their body does.
_ATTRIBUTES: dict[str, Translator] = {
    "async_commit_queue_scope": _commit,
    "async_scope": partial(_body_with, write=async_copies.write_later),
    "async_wait_queue_scope": _wait,
    "buffer_bind_scope": _bind_buffer,
    "coproc_scope": _unsupported,
    "pipeline_exec_scope": _unsupported,
    "reduce_scope": lambda machine, node: _body_with(machine, node, reducer=node.node),
    "thread_extent": _thread_extent,
    "virtual_thread": _thread_extent,
}
# These do not run their own body. Where a version gives them one, it is the next statement.
_LEAVES: dict[str, Translator] = {
    "Allocate": buffers.allocate,
    "AllocateConst": buffers.allocate_constant,
    "AllocBuffer": lambda machine, node: buffers.allocate_buffer(machine, node.buffer),
    "AssertStmt": _assertion,
    "Bind": _bind,
    "DeclBuffer": buffers.declare,
    "LetStmt": _bind,
}
_STEPS: dict[str, Translator] = {
    **_LEAVES,
    "AttrStmt": lambda machine, node: _ATTRIBUTES[str(node.attr_key)](machine, node),
    "Block": _block,
    "BlockRealize": _block_realize,
    "Break": lambda machine, node: control.jump(jumps.Break),
    "BufferRealize": buffers.realize,
    "BufferStore": _store,
    "Continue": lambda machine, node: control.jump(jumps.Continue),
    "Evaluate": _evaluate,
    "For": _loop,
    "IfThenElse": control.branch,
    "Prefetch": lambda machine, node: always(None),
    "Return": lambda machine, node: control.jump(jumps.Return, machine.translate(node.value)),
    "SBlock": _block,
    "SBlockRealize": _block_realize,
    "While": control.while_loop,
}
TRANSLATORS: dict[str, Translator] = dict.fromkeys([*_STEPS, "SeqStmt"], _sequence)

"""Translates statements to closures."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from . import access, buffers, control, nodes
from .errors import Fault, NoOpinion
from .machine import Machine, Thunk, Translator, always, refusal

_REDUCTION_AXIS = 2
_THREAD_ATTRIBUTES = ("thread_extent", "pipeline_exec_scope", "coproc_scope")
_STRUCTURAL_ATTRIBUTES = ("virtual_thread", "buffer_bind_scope", *_THREAD_ATTRIBUTES)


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
        elif kind == "AttrStmt" and str(node.attr_key) not in _STRUCTURAL_ATTRIBUTES:
            pending.append(node.body)
        else:
            yield node
            if kind in _LEAVES and nodes.has(node, "body"):
                pending.append(node.body)


def _sequence(machine: Machine, root: Any) -> Thunk:
    steps = []
    for node in _flatten(root):
        try:
            steps.append(_STEPS.get(nodes.kind(node), Machine.translate)(machine, node))
        except NoOpinion as error:  # It matters only if it is reached.
            steps.append(refusal(str(error)))
    return _in_order(steps)


def _bind(machine: Machine, node: Any) -> Thunk:
    return machine.variables.binder(node.var, machine.translate(node.value))


def _assertion(machine: Machine, node: Any) -> Thunk:
    condition = machine.translate(node.condition)

    def check() -> None:
        if condition():
            return
        parts = node.message_parts if nodes.has(node, "message_parts") else [node.message]
        message = "".join(str(nodes.optional(part, "value") or "") for part in parts)
        if re.search(r"(int|float)\d+x\d+", message):
            raise NoOpinion("an argument of vector type, which NumPy cannot describe")
        raise Fault(f"failed assert: {' '.join(message.split())}")

    return check


def _evaluate(machine: Machine, node: Any) -> Thunk:
    return machine.translate(node.value)


def _store(machine: Machine, node: Any) -> Thunk:
    predicate = nodes.optional(node, "predicate")
    write = access.store(machine, node.buffer, list(node.indices), node.value, predicate)
    return access.logged(machine, node, write)


def _attribute(machine: Machine, node: Any) -> Thunk:
    if str(node.attr_key) in _THREAD_ATTRIBUTES:
        raise NoOpinion("the kernel uses GPU threads")
    if str(node.attr_key) == "virtual_thread":
        extent, body = machine.translate(node.value), machine.translate(node.body)
        return control.counted_loop(machine, node.node.var, always(0), extent, always(1), body)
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
    init = machine.translate(block.init)
    reductions = [
        (machine.translate(axis.var), machine.translate(axis.dom.min))
        for axis in block.iter_vars
        if int(axis.iter_type) == _REDUCTION_AXIS
    ]

    def run() -> None:
        for value, first in reductions:
            if value() != first():
                return
        init()

    return run


def _block_realize(machine: Machine, node: Any) -> Thunk:
    bindings = [
        machine.variables.binder(axis.var, machine.translate(value))
        for axis, value in zip(node.block.iter_vars, node.iter_values, strict=True)
    ]
    run = _in_order([*bindings, _block(machine, node.block)])
    if nodes.constant(node.predicate) == 1:
        return run
    predicate = machine.translate(node.predicate)
    return lambda: predicate() and run()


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
    "AttrStmt": _attribute,
    "Block": _block,
    "BlockRealize": _block_realize,
    "Break": lambda machine, node: control.jump(control.Break),
    "BufferRealize": buffers.realize,
    "BufferStore": _store,
    "Continue": lambda machine, node: control.jump(control.Continue),
    "Evaluate": _evaluate,
    "For": control.for_loop,
    "IfThenElse": lambda machine, n: control.branch(machine, n.condition, n.then_case, n.else_case),
    "Prefetch": lambda machine, node: always(None),
    "Return": lambda machine, node: control.jump(control.Return, machine.translate(node.value)),
    "SBlock": _block,
    "SBlockRealize": _block_realize,
    "While": control.while_loop,
}
TRANSLATORS: dict[str, Translator] = dict.fromkeys([*_STEPS, "SeqStmt"], _sequence)

"""Writes the one-sentence summary of what a step did."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from relaywatch.data.text import counted
from relaywatch.explain.diff.flow import Flow
from relaywatch.results import Changes, DiffNode, GraphDiff, State, TextDiff
from relaywatch.results.diffs import Aspect, Note, differs_in, notes_of

_MOST_CLAUSES = 4
_MOST_NAMED = 2
_HAVE_OWN_CLAUSES = (Aspect.LAYOUT, Aspect.FUSED, Aspect.MERGED)
_VERBS = {
    Aspect.LOWERED: "lowered to kernels",
    Aspect.UNFUSED: "unfused",
    Aspect.INPUTS: "rewired",
    Aspect.CODE: "given other code",
}
_SINGULAR = {_VERBS[Aspect.LOWERED]: "lowered to a kernel"}


def graph_sentence(changes: Changes, diff: GraphDiff, old: Flow, new: Flow) -> str:
    """Return the summary of a graph diff, or "" if nothing differs."""
    clauses = [
        *_layout_clauses(changes, new),
        *_transform_clauses(changes),
        *_fusion_clauses(changes, diff),
        *_operator_clauses(diff, old, new),
    ]
    clauses += _operand_clauses(diff, with_constants=not clauses)
    if len(clauses) > _MOST_CLAUSES:
        clauses[_MOST_CLAUSES:] = ["and more"]
    return ", ".join(clauses)


def text_sentence(kernels: Sequence[str], verb: str, texts: Sequence[TextDiff] = ()) -> str:
    """Return a phrase such as "3 kernels rewritten", with line counts if `texts` covers all."""
    subject = f"kernel {kernels[0]}" if len(kernels) == 1 else counted(len(kernels), "kernel")
    lines = f": {line_counts(texts)}" if texts and len(texts) == len(kernels) else ""
    return f"{subject} {verb}{lines}"


def kernels_sentence(kernels: Sequence[str], verb: str) -> str:
    """Return a phrase such as "5 kernels removed (add, exp and 3 more)"."""
    rest = len(kernels) - _MOST_NAMED
    names = ", ".join(kernels[:_MOST_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")
    return text_sentence(kernels, verb) + (f" ({names})" if len(kernels) > 1 else "")


def renamed_parameters(diff: GraphDiff) -> str:
    """Return a phrase such as "parameters renamed: x → y, y → x", or "" if none was."""
    kept = (node for node in diff.after if node.kind == "parameter")
    pairs = ((diff.before[n.partner].name, n.name) for n in kept if n.partner is not None)
    moves = [f"{was} → {now}" for was, now in pairs if was != now]
    moves[_MOST_CLAUSES:] = ["and more"] if moves[_MOST_CLAUSES:] else []
    return f"parameters renamed: {', '.join(moves)}" if moves else ""


def line_counts(texts: Sequence[TextDiff]) -> str:
    """Return a phrase such as "4 lines added, 2 removed"."""
    added, removed = sum(text.added for text in texts), sum(text.removed for text in texts)
    if added and removed:
        return f"{counted(added, 'line')} added, {removed:,} removed"
    return f"{counted(added or removed, 'line')} {'added' if added else 'removed'}"


def _named(families: Counter[str]) -> str:
    if len(families) > _MOST_NAMED:
        return counted(families.total(), "operator")
    return " and ".join(f"{count:,} {family}" for family, count in families.most_common())


def _layout_clauses(changes: Changes, new: Flow) -> Iterator[str]:
    """Describe layout changes, naming the operators that declare a layout if any changed."""
    declaring = {v.family for v in new.vertices.values() if any("layout" in a for a in v.attrs)}
    leading = [change for change in changes.layouts if change.op in declaring]
    moves: dict[str, Counter[str]] = {}
    for change in leading or changes.layouts:
        move = f"{change.before} → {change.after}"
        moves.setdefault(move, Counter())[change.op] += len(change.tensors)
    ranked = sorted(moves.items(), key=lambda item: -item[1].total())
    for move, families in ranked[:_MOST_NAMED]:
        yield f"{_named(families)} {move}"
    if rest := sum(families.total() for _, families in ranked[_MOST_NAMED:]):
        yield f"{rest:,} more to other layouts"


def _transform_clauses(changes: Changes) -> Iterator[str]:
    for action, verb in (("inserted", "added"), ("removed", "removed"), ("folded", "folded into")):
        ops = [transform.op for transform in changes.transforms if transform.action == action]
        if ops:
            noun = "transpose" if set(ops) == {"transpose"} else "layout transform"
            place = "" if action != "folded" else " a weight" if len(ops) == 1 else " weights"
            yield f"{counted(len(ops), noun)} {verb}{place}"


def _fusion_clauses(changes: Changes, diff: GraphDiff) -> Iterator[str]:
    if kernels := sum(fusion.calls for fusion in changes.fusions):
        operators = sum(fusion.calls * len(fusion.operators) for fusion in changes.fusions)
        is_merged = any(differs_in(node, Aspect.MERGED) for node in diff.after)
        verb = "merged" if is_merged else "fused"
        clause = f"{counted(operators, 'operator')} {verb} into {counted(kernels, 'kernel')}"
        if not is_merged and changes.kernels_after != kernels:
            clause += f" ({changes.kernels_before:,} → {changes.kernels_after:,} kernels in all)"
        yield clause


def _operator_clauses(diff: GraphDiff, old: Flow, new: Flow) -> Iterator[str]:
    by_verb: dict[str, Counter[str]] = {}
    for nodes, flow, state in ((diff.before, old, State.REMOVED), (diff.after, new, State.ADDED)):
        for index, node in enumerate(nodes):
            if node.state is state and node.computes and not flow[index].is_transform:
                by_verb.setdefault(str(state), Counter())[flow[index].family] += 1
    reusing = 0
    for index, node in enumerate(diff.after):
        if not node.notes:
            continue
        first = notes_of(node)[0]
        if first.aspect is Aspect.MEMORY and new[index].reuses is not None:
            reusing += 1
        elif node.computes and first.aspect not in _HAVE_OWN_CLAUSES:
            by_verb.setdefault(_verb(first, new[index].op), Counter())[new[index].family] += 1
    for verb, families in by_verb.items():
        is_one = families.total() == 1
        yield f"{_named(families)} {_SINGULAR.get(verb, verb) if is_one else verb}"
    if reusing:
        yield f"{counted(reusing, 'tensor')} placed in reused memory"


def _verb(note: Note, op: str) -> str:
    if note.aspect is Aspect.DTYPE:
        return note.detail
    if note.aspect is Aspect.REPLACED:
        return f"replaced by {op}"
    return _VERBS.get(note.aspect, f"changed in {note.subject}")


def _is_bound_parameter(node: DiffNode, diff: GraphDiff) -> bool:
    """Return whether a node after the step was a parameter before it, and no longer is."""
    was_parameter = node.partner is not None and diff.before[node.partner].kind == "parameter"
    return was_parameter and node.kind != "parameter"


def _operand_clauses(diff: GraphDiff, *, with_constants: bool) -> Iterator[str]:
    """Describe the changes to parameters, constants and outputs.

    Constants are added and removed along with their operators, so they are worth a clause only if
    the sentence has no other.
    """
    unbound = [node for node in diff.after if not _is_bound_parameter(node, diff)]
    if bound := len(diff.after) - len(unbound):
        yield f"{counted(bound, 'parameter')} bound"
    nodes = [*(node for node in diff.before if node.state is State.REMOVED), *unbound]
    counts = Counter(
        (node.kind, node.state)
        for node in nodes
        if not node.computes and node.state is not State.KEPT
        if with_constants or node.kind != "constant"
    )
    for (kind, state), count in counts.items():
        yield f"{counted(count, kind)} {state}"

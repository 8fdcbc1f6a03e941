"""Nests a report's steps under the passes that ran them, for the page's list of steps."""

from __future__ import annotations

from dataclasses import dataclass, field

from relaywatch.results import Report, Step


@dataclass
class Branch:
    """A module, or a pass that ran other passes, with what it contains."""

    name: str
    children: list[Branch | Step] = field(default_factory=list)


def pass_tree(report: Report) -> list[Branch | Step]:
    """Return the top-level branches and steps, in order."""
    has_modules = any(step.module for step in report.steps)
    root, names = Branch(""), dict(enumerate(report.module_names))
    for step in report.steps:
        branch = root
        module = names.get(step.module, f"module {step.module}")
        for name in (module, *step.parents) if has_modules else step.parents:
            last = branch.children[-1] if branch.children else None
            if not isinstance(last, Branch) or last.name != name:
                last = Branch(name)
                branch.children.append(last)
            branch = last
        branch.children.append(step)
    return [_joined(child) for child in root.children]


def _joined(item: Branch | Step) -> Branch | Step:
    """Merge each branch whose only child is another branch into one row."""
    if not isinstance(item, Branch):
        return item
    children = [_joined(child) for child in item.children]
    if len(children) == 1 and isinstance(only := children[0], Branch):
        return Branch(f"{item.name} > {only.name}", only.children)
    return Branch(item.name, children)


def duration(seconds: float) -> str:
    """Format a pass's time in seconds or milliseconds. Zero gives ""."""
    if seconds >= 1:
        return f"{seconds:.1f} s"
    return f"{max(seconds * 1000, 0.1):.{0 if seconds >= 0.01 else 1}f} ms" if seconds else ""

"""Reads the Markdown pages: their code blocks, headings and links."""

import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = sorted(
    page for name in ("README.md", "CONTRIBUTING.md", "docs/**/*.md") for page in ROOT.glob(name)
)
_FENCE = re.compile(r"^ *(`{3,}|~{3,}) *(\w*)[^\n]*\n(.*?)^ *\1 *$", re.MULTILINE | re.DOTALL)
_HEADING = re.compile(r"^#+ +(.*)$", re.MULTILINE)


def name_of(page):
    return str(page.relative_to(ROOT))


def code_blocks(page):
    """Yield the language, first line number and code of each fenced block."""
    text = page.read_text("utf-8")
    for block in _FENCE.finditer(text):
        yield block[2], text.count("\n", 0, block.start(3)) + 1, textwrap.dedent(block[3])


def prose(page):
    """Return the page without its fenced blocks."""
    return _FENCE.sub("", page.read_text("utf-8"))


def sections(page):
    """Return the text under each heading, by the heading without its backticks."""
    _, *parts = _HEADING.split(prose(page))
    return {h.replace("`", ""): text for h, text in zip(parts[::2], parts[1::2], strict=True)}


def code_spans(text):
    return re.findall(r"`([^`]+)`", text)


def anchors(page):
    """Return the anchors that GitHub gives the page's headings."""
    found = set()
    for heading in _HEADING.findall(prose(page)):
        plain = re.sub(r"\]\([^)]*\)", "", heading).strip().lower()
        anchor = base = re.sub(r"[^\w -]", "", plain).replace(" ", "-")
        repeats = 0
        while anchor in found:
            repeats += 1
            anchor = f"{base}-{repeats}"
        found.add(anchor)
    return found


def broken_links(page):
    """Return the relative links whose file or anchor does not exist."""
    text = re.sub(r"`[^`]+`", "code", prose(page))
    links = re.findall(r"\]\(([^)\s]+)", text) + re.findall(r"^\[[^]]+\]: +(\S+)", text, re.M)
    broken = []
    for link in (link for link in links if not re.match(r"[a-z]+:", link)):
        path, _, anchor = link.partition("#")
        file = page.parent / path if path else page
        if not file.exists() or (anchor and file.suffix == ".md" and anchor not in anchors(file)):
            broken.append(link)
    return broken

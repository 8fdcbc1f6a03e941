"""How results show themselves without depending on the code that draws them."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Protocol


class Writer(Protocol):
    def report_html(self, report: Any) -> str: ...

    def diff_html(self, diff: Any) -> str: ...

    def save_diff(self, diff: Any, path: Path, *, full: bool) -> None: ...


class Display:
    writer: ClassVar[Callable[[], Writer]]  # set by the package's root

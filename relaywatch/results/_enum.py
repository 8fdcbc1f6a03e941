"""The base classes of the enums in a report."""

from __future__ import annotations

from enum import Enum


class TextEnum(str, Enum):
    """Equal to its text and printed as it, so that `report.verdict == "drift"` reads well."""

    def __str__(self) -> str:
        return str(self.value)

    def __repr__(self) -> str:
        return repr(self.value)


class OpenEnum(TextEnum):
    """An enum to which later releases may add values. Those are read as its member `UNKNOWN`."""

    @classmethod
    def _missing_(cls, value: object) -> OpenEnum | None:
        return cls["UNKNOWN"] if isinstance(value, str) else None

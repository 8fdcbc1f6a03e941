"""The base of the enumerations in a report."""

from enum import Enum


class Word(str, Enum):
    """Equal to its text and printed as it, so that `report.verdict == "drift"` reads well."""

    def __str__(self) -> str:
        return str(self.value)

    def __repr__(self) -> str:
        return repr(self.value)

"""What every way of laying out a sample has in common, and the limits on it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from enum import Enum

LONGEST_LINE = 65_536
MOST_COLUMNS = 1_000
DEEPEST_NESTING = 16
QUOTED_CHARACTERS = 60  # of a line, in a message


class NoSample(Enum):
    """Why a line gives no sample. The values are the words under which such lines are counted."""

    BLANK = "blank lines"
    PART = "parts of a sample"
    OTHER = "other lines"
    DAMAGED = "damaged lines"
    HEADER = "repeated headers"
    NEW_HEADER = "changed headers"

    @property
    def skipped(self) -> bool:
        return self not in (NoSample.BLANK, NoSample.PART)

    @property
    def gap(self) -> bool:
        """A damaged line was a sample, and a header comes again after a reset."""
        return self in (NoSample.DAMAGED, NoSample.HEADER, NoSample.NEW_HEADER)


class Layout(ABC):
    """A way of laying out samples in lines, with the names and units of their values."""

    names: tuple[str, ...]
    units: tuple[str, ...]
    notes: tuple[str, ...] = ()
    """What a user should know about how the lines were understood."""

    @abstractmethod
    def read(self, body: str) -> list[float] | NoSample:
        """One value for each name, from a line without its decoration."""

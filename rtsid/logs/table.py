"""The numbers of a log, by column."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

from rtsid.arrays import Flags, Floats
from rtsid.files import StrPath
from rtsid.logs.names import find, listed, require

MOST_VALUES = 100_000_000
MOST_SIGNALS = 20_000
"""Of all topics together. A flight log of PX4 has a few thousand."""


class OmissionNote(str):
    """A note on columns that were left out. It is repeated to whoever then asks for one of them."""

    names: Sequence[str] | None
    """None if the note may explain any name, as when a header was not used."""

    def __new__(cls, text: str, names: Sequence[str] | None = None) -> Self:
        note = super().__new__(cls, text)
        note.names = names
        return note

    def explains(self, name: str) -> bool:
        return self.names is None or name.casefold() in map(str.casefold, self.names)


@dataclass(frozen=True)
class ReaderOptions:
    """What every reader is told. The fields are the arguments of `read_table`."""

    wanted: Sequence[str] = ()
    columns: Sequence[str] = ()
    decimal: str | None = None
    encoding: str | None = None
    dbc: StrPath | None = None
    progress: Callable[[float], None] = lambda share: None


@dataclass(frozen=True, repr=False)
class Table:
    """Columns of one length, with what the reader noticed about them."""

    source: str
    columns: dict[str, Floats]
    """By name, as the file spells it. A missing value is NaN."""
    units: dict[str, str]
    gaps: Flags
    """True for a row that follows a damaged line or a repeated header."""
    stamps_s: Floats | None = None
    """When each row was logged, from a terminal's time stamps or a column of dates."""
    stamps_name: str = ""
    skipped: dict[str, int] = field(default_factory=dict)
    """How many lines were no sample, by kind."""
    notes: list[str] = field(default_factory=list)
    """Sentences on what was skipped or assumed."""
    labels: dict[str, list[str]] = field(default_factory=dict)
    """For a column of text that may say which signal a row is of: the texts that its values count."""
    clock: str | None = None
    """The column that tells the time, if the format says so."""
    on_change: bool = False
    """The format may leave out a value that has not changed."""

    @property
    def rows(self) -> int:
        return len(self.gaps)

    def __getitem__(self, name: str) -> Floats:
        """A column, whatever the case of `name`, and with or without its unit."""
        names = list(self.columns)
        return self.columns[names[require(name, names, self.source, "Check the name.")]]

    def __repr__(self) -> str:
        return f"<Table of {self.source}: {self.rows:,} rows of {listed(list(self.columns))}>"


def spelled(names: Sequence[str], tables: Sequence[Table]) -> list[str]:
    """Those of `names` that the tables have, as they spell them."""
    every = list(dict.fromkeys(name for table in tables for name in table.columns))
    return [every[index] for name in names if (index := find(name, every)) is not None]


def has_columns(tables: Sequence[Table], names: Sequence[str]) -> bool:
    return len(spelled(names, tables)) == len(names)

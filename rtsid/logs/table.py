"""The numbers of a log, by column."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rtsid.logs.names import listed, require

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


@dataclass(frozen=True, repr=False)
class Table:
    source: str
    columns: dict[str, Floats]
    """By name, as the file spells it. A missing value is NaN."""
    units: dict[str, str]
    gaps: Flags
    """True for a row that follows a damaged line or a repeated header."""
    stamps_s: Floats | None
    """When each row was logged, from a terminal's time stamps or a column of dates."""
    stamps_name: str
    skipped: dict[str, int]
    """How many lines were no sample, by kind."""
    notes: list[str]
    """Sentences on what was skipped or assumed."""

    @property
    def rows(self) -> int:
        return len(self.gaps)

    def __getitem__(self, name: str) -> Floats:
        """A column, whatever the case of `name`, and with or without its unit."""
        names = list(self.columns)
        return self.columns[names[require(name, names, self.source, "Check the name.")]]

    def __repr__(self) -> str:
        return f"<Table of {self.source}: {self.rows:,} rows of {listed(list(self.columns))}>"

"""The samples that a model keeps, so that a later run can go on learning from them."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec
import numpy as np

from rtsid.arrays import Flags, Floats
from rtsid.model.member import require

MOST_ROWS = 65_536
_LAST_NUMBER = 1 << 53  # of a sample, which is stored as a double


def run_starts(table: Floats) -> Flags:
    """For each row of a store's table (see `Experience.of`), whether it follows a gap or rows that were dropped."""
    return (np.diff(table[:, -2], prepend=-2) != 1) | (table[:, -1] > 0)


class Experience(msgspec.Struct, frozen=True):
    """The samples in an identifier's store. This struct is part of the formats of models and of recordings."""

    values: bytes
    """Rows of little-endian doubles: the outputs, then the inputs."""
    width: int
    lengths: tuple[int, ...]
    """Of each stretch of rows without a gap."""
    numbers: tuple[int, ...]
    """Of each stretch's first sample, among all that were ever learned."""
    changes: int
    changed_at: int
    """The number of the first sample after the last change."""
    dt: float
    lags: int | None

    def __post_init__(self) -> None:
        rows = sum(self.lengths)
        whole = self.width > 0 and len(self.values) == 8 * self.width * rows and len(self.lengths) == len(self.numbers)
        require(whole and 0 < rows <= MOST_ROWS and min(self.lengths) > 0, "the samples are cut short")
        counts = (*self.numbers, self.changes, self.changed_at)
        require(0 <= min(counts) <= max(counts) < _LAST_NUMBER, "the samples are misnumbered")

    @classmethod
    def of(cls, table: Floats, changes: int, changed_at: int, dt: float, lags: int | None) -> Experience:
        """From a store's table, whose rows have the signals, the sample's number, and 1 if a run starts there."""
        starts = np.flatnonzero(run_starts(table))
        lengths, numbers = np.diff(starts, append=len(table)).tolist(), table[starts, -2].astype(int).tolist()
        values = table[:, :-2].astype("<f8").tobytes()
        return cls(values, table.shape[1] - 2, tuple(lengths), tuple(numbers), changes, changed_at, dt, lags)

    def stretches(self) -> Iterator[tuple[int, Floats]]:
        """For each stretch without a gap: the number of its first sample, and its (rows, signals)."""
        rows = np.frombuffer(self.values, "<f8").reshape(-1, self.width)
        return zip(self.numbers, np.split(rows, np.cumsum(self.lengths[:-1], dtype=int)), strict=True)

    def table(self) -> Floats:
        """The store's table again."""
        counts = np.concatenate([np.arange(length) for length in self.lengths])
        rows = np.frombuffer(self.values, "<f8").reshape(-1, self.width)
        return np.column_stack([rows, np.repeat(self.numbers, self.lengths) + counts, counts == 0])

    def __repr__(self) -> str:
        return f"<Experience of {sum(self.lengths)} samples>"

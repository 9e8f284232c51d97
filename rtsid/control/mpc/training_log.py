"""The samples that a predictive controller learns from, at its own pace and without the dull ones."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from rtsid.control.law import Matrix

CAPACITY = 4096
_DULL, _KEPT = 240, 60  # of this many rows in which nothing moves, only the first half and the last few stay
_STIRRED = 0.02  # of the range that a signal has covered


class Blocks:
    """Averages samples into steps of a model. A loop that is slower than the model gets steps without a reading."""

    def __init__(self, outputs: int) -> None:
        self.stride = 1.0
        """Samples in a step."""
        self._outputs = outputs
        self._sums: list[float] = []
        self._count, self._phase = 0, 0.0

    def add(self, row: list[float], samples: int = 1) -> list[list[float]]:
        """Takes the readings and inputs that end this many samples. Returns the steps that are complete."""
        self._sums = [a + b for a, b in zip(self._sums, row, strict=True)] if self._count else row
        self._count, self._phase = self._count + 1, self._phase + samples
        if self._phase < self.stride - 1e-6:
            return []
        steps = int(self._phase / self.stride + 1e-6)
        mean = [total / self._count for total in self._sums] if self._count > 1 else row
        self._count, self._phase = 0, self._phase - steps * self.stride
        return [[math.nan] * self._outputs + mean[self._outputs :]] * (steps - 1) + [mean]


class Logbook:
    """A row has the readings, the commands that came before them, and the other inputs as they were read."""

    def __init__(self, width: int, watched: Sequence[int]) -> None:
        """A row is dull if none of the `watched` columns has moved."""
        self._table = np.zeros((CAPACITY, width))
        self._watched = watched
        self.length = 0
        self.starts = [0]
        """The first row of each unbroken run."""
        self.written = 0
        """How many rows have been kept in all."""
        self.tolerances = [0.0] * width
        """For each column: a smaller move is noise."""
        self._anchor, self._dull = [math.inf] * width, 0

    @property
    def rows(self) -> Matrix:
        return self._table[: self.length]

    @property
    def latest(self) -> Matrix:
        """The rows since the last break."""
        return self._table[self.starts[-1] : self.length]

    def add(self, row: list[float]) -> None:
        if self.length == CAPACITY:
            self.forget(CAPACITY // 4)
        self._table[self.length] = row
        self.length, self.written, self._dull = self.length + 1, self.written + 1, self._dull + 1
        for i in self._watched:
            if abs(row[i] - self._anchor[i]) > self.tolerances[i]:
                self._anchor, self._dull = row, 0
        if self._dull >= _DULL and self.length >= _DULL and any(self.tolerances):
            self._skip_rest()

    def note_noise(self, deviations: Sequence[float]) -> None:
        spans = np.nanmax(self.rows, axis=0) - np.nanmin(self.rows, axis=0)
        spans[: len(deviations)] = np.maximum(spans[: len(deviations)], 8 * np.array(deviations) / _STIRRED)
        self.tolerances = (_STIRRED * spans).tolist()

    def coarsen(self, factor: int) -> None:
        """Each row becomes the mean of this many."""
        count = self.length // factor
        blocks = self._table[self.length - count * factor : self.length].reshape(count, factor, -1)
        self._table[:count] = blocks.mean(axis=1)
        self.starts = sorted({start // factor for start in self.starts if start // factor < count} | {0})
        self.length = self.written = count

    def clear(self) -> None:
        self.length, self.written, self.starts = 0, 0, [0]

    def forget(self, count: int) -> None:
        """The oldest rows."""
        self._table[: self.length - count] = self._table[count : self.length]
        self.length -= count
        self.starts = [0, *(start - count for start in self.starts if start > count)]

    def _skip_rest(self) -> None:
        start = self.length - _DULL // 2
        self._table[start : start + _KEPT] = self._table[self.length - _KEPT : self.length]
        self.written -= self.length - start - _KEPT
        self.length, self._dull = start + _KEPT, _DULL // 2 + _KEPT
        self.starts = [*(each for each in self.starts if each < start), start]

"""The samples that a predictive controller learns from: decimated to its model's steps, and without long rests."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from rtsid.arrays import Floats

CAPACITY = 4096  # rows. A full log drops its oldest quarter
_LONG_REST = 240  # rows in which nothing moves. Of those, only the first half stays,
_REST_TAIL = 60  # and this many of the last
_LEAST_MOVE = 0.02  # of the range that a signal has covered
_LEAST_MOVE_SIGMAS = 8  # of a sensor's noise, if that is more
_ROUNDING = 1e-6  # of a stride that is not a whole number


class Decimator:
    """Averages samples into steps of a model. A loop that is slower than the model gets steps without a reading."""

    def __init__(self, outputs: int) -> None:
        self.stride = 1.0
        """Samples in a step."""
        self._outputs = outputs
        self._sums: list[float] = []
        self._count, self._phase = 0, 0.0  # the samples in those sums, and with the missed ones

    def add(self, row: list[float], samples: int = 1) -> list[list[float]]:
        """Takes the readings and inputs that end this many samples. Returns the steps that are complete."""
        self._sums = [a + b for a, b in zip(self._sums, row, strict=True)] if self._count else row
        self._count, self._phase = self._count + 1, self._phase + samples
        if self._phase < self.stride - _ROUNDING:
            return []
        steps = int(self._phase / self.stride + _ROUNDING)
        mean = [total / self._count for total in self._sums] if self._count > 1 else row
        self._count, self._phase = 0, self._phase - steps * self.stride
        return [[math.nan] * self._outputs + mean[self._outputs :]] * (steps - 1) + [mean]


class TrainingLog:
    """A row has the readings, and then the inputs: commands as they acted before, and others as they were read."""

    def __init__(self, width: int, watched: Sequence[int]) -> None:
        """The rig rests while none of the `watched` columns moves."""
        self._table = np.zeros((CAPACITY, width))
        self._watched = watched
        self.length = 0
        self.starts = [0]
        """The first row of each unbroken run."""
        self.written = 0
        """How many rows have been kept in all, with those that have since been forgotten."""
        self._tolerances = [0.0] * width  # for each column: a smaller move is no move
        self._last_moved_to, self._resting_rows = [math.inf] * width, 0

    @property
    def rows(self) -> Floats:
        return self._table[: self.length]

    @property
    def latest(self) -> Floats:
        """The rows since the last break."""
        return self._table[self.starts[-1] : self.length]

    def add(self, row: list[float]) -> None:
        if self.length == CAPACITY:
            self.forget(CAPACITY // 4)
        self._table[self.length] = row
        self.length, self.written, self._resting_rows = self.length + 1, self.written + 1, self._resting_rows + 1
        for i in self._watched:
            if abs(row[i] - self._last_moved_to[i]) > self._tolerances[i]:
                self._last_moved_to, self._resting_rows = row, 0
        if self._resting_rows >= _LONG_REST and self.length >= _LONG_REST and any(self._tolerances):
            self._shorten_rest()

    def set_noise(self, noise_std: Sequence[float]) -> None:
        """Sets what counts as a move, from each sensor's noise and the rows so far. Until then no rest is shortened."""
        spans, outputs = np.nanmax(self.rows, axis=0) - np.nanmin(self.rows, axis=0), len(noise_std)
        spans[:outputs] = np.maximum(spans[:outputs], _LEAST_MOVE_SIGMAS * np.array(noise_std) / _LEAST_MOVE)
        self._tolerances = (_LEAST_MOVE * spans).tolist()

    def decimate(self, factor: int) -> None:
        """Replaces each run of this many rows by its mean."""
        count = self.length // factor
        blocks = self._table[self.length - count * factor : self.length].reshape(count, factor, -1)
        self._table[:count] = blocks.mean(axis=1)
        self.starts = sorted({start // factor for start in self.starts if start // factor < count} | {0})
        self.length = self.written = count

    def clear(self) -> None:
        self.length, self.written, self.starts = 0, 0, [0]

    def forget(self, count: int) -> None:
        """Drops this many of the oldest rows."""
        self._table[: self.length - count] = self._table[count : self.length]
        self.length -= count
        self.starts = [0, *(start - count for start in self.starts if start > count)]

    def _shorten_rest(self) -> None:
        start = self.length - _LONG_REST // 2
        self._table[start : start + _REST_TAIL] = self._table[self.length - _REST_TAIL : self.length]
        self.written -= self.length - start - _REST_TAIL
        self.length, self._resting_rows = start + _REST_TAIL, _LONG_REST // 2 + _REST_TAIL
        self.starts = [*(each for each in self.starts if each < start), start]

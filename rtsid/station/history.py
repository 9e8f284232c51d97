"""A day of rows in fixed memory: the newest as they came, and the rest as the least and greatest of every 2 s."""

from __future__ import annotations

from bisect import bisect_left

import numpy as np

from rtsid.arrays import Floats
from rtsid.logs.overview import min_max_decimate

KEPT_S = 25 * 3600
_FINE_ROWS = 32_768
_COARSE_S = 2.0
_SLACK = 8  # a buffer has an eighth to spare, so that its rows are moved only now and then


class History:
    """The first column of a row is its time."""

    def __init__(self, width: int) -> None:
        self._fine, self._coarse = _Newest(_FINE_ROWS, width), _Newest(round(2 * KEPT_S / _COARSE_S), width)
        self._outlined_s = 0.0

    def add(self, rows: Floats) -> None:
        """Appends (rows, width), which must come in order of time."""
        self._fine.add(rows)
        if (complete_s := rows[-1, 0] // _COARSE_S * _COARSE_S) > self._outlined_s:
            self._coarse.add(outline(_within(self._fine.rows, self._outlined_s, complete_s), _COARSE_S))
            self._outlined_s = complete_s

    def between(self, start_s: float, end_s: float, points: int) -> Floats:
        """The rows of this span of time, decimated to about `points` if there are more."""
        fine = self._fine.rows
        rows = _within(fine, start_s, end_s)
        if self._fine.has_dropped and start_s < fine[0, 0]:
            joint_s = min(self._outlined_s, end_s)
            rows = np.vstack([_within(self._coarse.rows, start_s, joint_s), _within(rows, joint_s, end_s)])
        return rows if len(rows) <= points else outline(rows, 2 * (end_s - start_s) / points)


def outline(rows: Floats, interval_s: float) -> Floats:
    """Two rows for each interval, with each column's extremes, so that no spike is lost."""
    if not len(rows):
        return rows
    # The intervals are fixed in time, or a scrolling chart would shimmer.
    starts = np.flatnonzero(np.diff(np.floor(rows[:, 0] / interval_s), prepend=-np.inf))
    return min_max_decimate(rows, starts)


def _within(rows: Floats, start_s: float, end_s: float) -> Floats:
    return rows[bisect_left(rows[:, 0], start_s) : bisect_left(rows[:, 0], end_s)]


class _Newest:
    """Keeps at least the newest `capacity` rows. Unlike a ring buffer's, they are contiguous, and can be bisected."""

    def __init__(self, capacity: int, width: int) -> None:
        self._table, self._capacity = np.full((capacity + capacity // _SLACK, width), np.nan), capacity
        self.rows, self.has_dropped = self._table[:0], False

    def add(self, rows: Floats) -> None:
        rows, count = rows[-self._capacity :], len(self.rows)
        if count + len(rows) > len(self._table):
            kept = self._capacity - len(rows)
            self._table[:kept] = self.rows[count - kept :]
            count, self.has_dropped = kept, True
        self._table[count : count + len(rows)] = rows
        self.rows = self._table[: count + len(rows)]

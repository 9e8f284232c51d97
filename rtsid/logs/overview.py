"""Figures of columns, also of those that pass by in pieces and are too long to keep."""

from __future__ import annotations

import math

import numpy as np

from rtsid.arrays import Floats, Rows

_BUCKET_ROWS = 512
# A histogram reaches from 0.01 to 1e9, and each bin is 0.5% wider than the last.
_LEAST = 0.01
_GROWTH = 1.005
_BINS = 5080


def statistics(values: Floats) -> dict[str, float]:
    """The mean and extremes of the finite values, and how many are missing."""
    values = np.ascontiguousarray(values)  # a column of a table is strided, which halves the speed of each pass
    known = np.isfinite(values)
    missing = len(values) - int(np.count_nonzero(known))
    if missing == len(values):
        return {"mean": math.nan, "min": math.nan, "max": math.nan, "missing": missing}
    values = values[known] if missing else values
    with np.errstate(all="ignore"):
        mean = float(values.mean())
    return {"mean": mean, "min": float(values.min()), "max": float(values.max()), "missing": missing}


def min_max_decimate(rows: Floats, starts: Rows) -> Floats:
    """Thins (rows, columns) for drawing, and loses no spike: two rows of extremes for each bucket.

    `starts` has each bucket's first row. A column's greatest value comes first if the column falls over the bucket.
    """
    low, high = np.fmin.reduceat(rows, starts), np.fmax.reduceat(rows, starts)
    falling = rows[starts] > rows[np.append(starts[1:], len(rows)) - 1]
    return np.stack([np.where(falling, high, low), np.where(falling, low, high)], axis=1).reshape(-1, rows.shape[1])


class Tally:
    """Each column's mean and extremes, and its extremes in each bucket of rows, which is enough to draw it."""

    def __init__(self, columns: int) -> None:
        self.rows = 0
        self.sums, self._known = np.zeros(columns), np.zeros(columns, int)
        self._buckets: list[Floats] = [np.empty((0, 1 + 2 * columns))]

    def add(self, rows: Floats) -> None:
        known, starts = np.isfinite(rows), np.arange(0, len(rows), _BUCKET_ROWS)
        values = np.where(known, rows, np.nan)
        with np.errstate(all="ignore"):
            self.sums += np.nansum(values, axis=0)
        extremes = (bound.reduceat(values, starts) for bound in (np.fmin, np.fmax))
        self._buckets.append(np.column_stack([self.rows + starts, *extremes]))
        self.rows, self._known = self.rows + len(rows), self._known + known.sum(axis=0)

    def statistics(self, column: int) -> dict[str, float]:
        """The mean and extremes of a column's finite values, and how many are missing."""
        known, (_, outline) = int(self._known[column]), self.outline(column)
        if not known:
            return {"mean": math.nan, "min": math.nan, "max": math.nan, "missing": self.rows}
        low, high = float(np.nanmin(outline)), float(np.nanmax(outline))
        return {"mean": float(self.sums[column]) / known, "min": low, "max": high, "missing": self.rows - known}

    def outline(self, column: int) -> tuple[Floats, Floats]:
        """Rows and values of a line that goes from the least to the greatest in each bucket."""
        self._buckets = [table := np.concatenate(self._buckets)]
        return np.repeat(table[:, 0], 2), table[:, [1 + column, 1 + len(self.sums) + column]].ravel()


class Histogram:
    """Counts durations in microseconds, for percentiles that are good to 0.5%."""

    def __init__(self) -> None:
        self._counts, self._most = np.zeros(_BINS, int), -math.inf

    def add(self, values: Floats) -> None:
        values = values[np.isfinite(values)]
        bins = np.log(np.maximum(values, _LEAST) / _LEAST) / math.log(_GROWTH)
        self._counts += np.bincount(np.minimum(bins.round(), _BINS - 1).astype(int), minlength=_BINS)
        self._most = float(values.max(initial=self._most))

    def spread(self) -> dict[str, float] | None:
        below = self._counts.cumsum()
        if not below[-1]:
            return None
        bins = np.searchsorted(below, np.array([0.5, 0.99]) * below[-1])
        p50, p99 = np.minimum(_LEAST * _GROWTH**bins * (bins > 0), self._most).tolist()
        return {"p50": p50, "p99": p99, "max": self._most}

"""Rows that only repeat a reading: a slow sensor's, whose staircase would pass for a resonance, or a frozen one's."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from rtsid.model.member import Flags, Floats

_FEWEST_READINGS = 20
_REGULAR = 0.9  # the share of changes that must keep to the sensor's period; a coarse sensor changes at any time
_FROZEN, _BEFORE = 60, 30  # rows: of one value, and before them in which the sensor's noise is judged
_NOISY = 2.5  # the median second difference, in the sensor's steps: rounding alone gives at most 2
_WHITE = -0.4  # their autocorrelation, which is -2/3 for white noise, and above 0 for motion


def fresh_readings(y: Floats, u: Floats) -> Flags:
    """False where an output is NaN, or only repeats a slow or frozen sensor's last reading."""
    fresh = ~np.isnan(y)
    input_moves = np.count_nonzero(np.diff(u, axis=0).any(axis=1))
    for values, flags in zip(y.T, fresh.T, strict=True):
        changes = np.flatnonzero(np.diff(values) != 0) + 1
        if flags.all() and len(changes) >= _FEWEST_READINGS and (period := _period(np.diff(changes))):
            # A rig that settles within a sample changes as seldom as its inputs do, however quick its sensor is.
            flags[:] = _REGULAR * len(changes) <= input_moves < 1.5 * len(changes) or _due(len(values), changes, period)
        for start, stop in _frozen(values, changes):
            flags[start + 1 : stop] = False
    return fresh


def least_step(values: Floats) -> float:
    return float(np.diff(np.unique(values)).min(initial=np.ptp(values)))


def _frozen(values: Floats, changes: np.ndarray) -> Iterator[tuple[int, int]]:
    """The stretches in which a sensor has lost its noise. That is natural at 0 and at the ends of its range."""
    stops = np.append(changes[1:], len(values))[: len(changes)]
    if not (long := (stops - changes >= _FROZEN) & (changes >= _BEFORE)).any():
        return
    readings = values[~np.isnan(values)]
    step, natural = least_step(readings), (0, readings.min(), readings.max())
    for start, stop in zip(changes[long].tolist(), stops[long].tolist(), strict=True):
        bends = np.diff(values[start - _BEFORE : start], 2)
        noisy = np.median(np.abs(bends)) > _NOISY * step and bends[1:] @ bends[:-1] < _WHITE * (bends @ bends)
        if noisy and values[start] not in natural:
            yield start, stop


def _period(intervals: np.ndarray) -> float:
    """In rows, or 0. It need not be whole, and a reading may equal the one before."""
    shortest = np.sort(intervals)[len(intervals) // 20]
    if shortest < 2:
        return 0
    period = intervals[(intervals >= shortest) & (intervals <= shortest + 1)].mean()
    if np.mean(intervals % shortest == 0) > _REGULAR:
        return float(shortest)
    return float(period) if np.mean(np.abs(intervals - period) < 1) > _REGULAR else 0


def _due(count: int, changes: np.ndarray, period: float) -> Flags:
    """The changes, and the rows a whole number of periods after one."""
    rows = np.arange(count)
    before = np.searchsorted(changes, rows, side="right") - 1
    since, until = rows - changes[np.maximum(before, 0)], np.append(changes, np.inf)[before + 1] - rows
    return (since == 0) | ((np.round(np.round(since / period) * period) == since) & (until > period / 2))

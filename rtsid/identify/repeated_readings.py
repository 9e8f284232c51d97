"""Rows that only repeat a reading: a slow sensor's, whose staircase would pass for a resonance, or a frozen one's."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from rtsid.arrays import Flags, Floats

# A slow sensor:
_FEWEST_READINGS = 20
_REGULAR = 0.9  # the share of changes that must keep to its period. A coarse sensor changes at any time
_SHORTEST_ONE_IN = 20  # the shortest of so many intervals is taken for the period, which forgives a few strays
_MOST_MOVES_A_CHANGE = 1.5  # of the inputs, if the reading changes only because they do

# A frozen sensor stays on one value, though it was noisy just before.
_FROZEN_ROWS = 60
_ROWS_BEFORE = 30
_NOISY = 2.5  # the median second difference, in the sensor's steps: rounding alone gives at most 2
_WHITE_CORRELATION = -0.4  # of successive second differences: it is -2/3 for white noise, and above 0 for motion


def fresh_readings(y: Floats, u: Floats) -> Flags:
    """(rows, outputs): False where an output is NaN, or only repeats a slow or frozen sensor's last reading."""
    fresh = ~np.isnan(y)
    input_moves = np.count_nonzero(np.diff(u, axis=0).any(axis=1))
    for values, flags in zip(y.T, fresh.T, strict=True):
        changes = np.flatnonzero(np.diff(values) != 0) + 1
        if flags.all() and len(changes) >= _FEWEST_READINGS and (period := _period(np.diff(changes))):
            # A rig that settles within a sample changes as seldom as its inputs do, however quick its sensor is.
            follows_inputs = _REGULAR * len(changes) <= input_moves < _MOST_MOVES_A_CHANGE * len(changes)
            flags[:] = follows_inputs or _due(len(values), changes, period)
        for start, stop in _frozen(values, changes):
            flags[start + 1 : stop] = False
    return fresh


def least_step(values: Floats) -> float:
    """The least gap between two values: a quantised signal's resolution."""
    return float(np.diff(np.unique(values)).min(initial=np.ptp(values)))


def _frozen(values: Floats, changes: np.ndarray) -> Iterator[tuple[int, int]]:
    """The (start, stop) of each stretch in which a sensor has lost its noise, but not at 0 or an end of its range."""
    stops = np.append(changes[1:], len(values))[: len(changes)]
    if not (long := (stops - changes >= _FROZEN_ROWS) & (changes >= _ROWS_BEFORE)).any():
        return
    readings = values[~np.isnan(values)]
    step, natural = least_step(readings), (0, readings.min(), readings.max())
    for start, stop in zip(changes[long].tolist(), stops[long].tolist(), strict=True):
        bends = np.diff(values[start - _ROWS_BEFORE : start], 2)
        noisy = np.median(np.abs(bends)) > _NOISY * step and bends[1:] @ bends[:-1] < _WHITE_CORRELATION * (
            bends @ bends
        )
        if noisy and values[start] not in natural:
            yield start, stop


def _period(intervals: np.ndarray) -> float:
    """A sensor's period in rows, from the intervals between its changes; or 0 if they keep to none.

    It need not be whole, and a reading may equal the one before.
    """
    shortest = np.sort(intervals)[len(intervals) // _SHORTEST_ONE_IN]
    if shortest < 2:
        return 0
    period = intervals[(intervals >= shortest) & (intervals <= shortest + 1)].mean()
    if np.mean(intervals % shortest == 0) > _REGULAR:
        return float(shortest)
    return float(period) if np.mean(np.abs(intervals - period) < 1) > _REGULAR else 0


def _due(count: int, changes: np.ndarray, period: float) -> Flags:
    """The rows with a new reading: the changes, and those a whole number of periods after one."""
    rows = np.arange(count)
    before = np.searchsorted(changes, rows, side="right") - 1
    since, until = rows - changes[np.maximum(before, 0)], np.append(changes, np.inf)[before + 1] - rows
    return (since == 0) | ((np.round(np.round(since / period) * period) == since) & (until > period / 2))

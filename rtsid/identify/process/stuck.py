"""Stretches in which a sensor repeats one value that is not the rig's: it is starting up, unplugged or at its limit."""

from __future__ import annotations

import numpy as np

from rtsid.arrays import Flags, Floats
from rtsid.identify.process.readings import Run
from rtsid.identify.repeated_readings import least_step
from rtsid.model.member import MOST_DELAY

_NEARBY = 10  # readings

# A stretch is reached by a leap if that is this many times any step nearby, and this share of the range on that side.
_LEAP = 8.0
_LEAP_SHARE = 0.1

# Any other must be long, and the reading must have run into it at speed.
_LONG = 30  # readings
_AT_SPEED = 4.0  # levels of the sensor, in the nearby readings
_KEEPS_ITS_SPEED = 0.6  # over the way made in as many readings before

# An input may be the cause if it has moved by this share of its range, within these rows or a part of the log.
_CAUSE_SHARE = 0.1
_CAUSE_ROWS = 40
_CAUSE_PARTS = 10


def stuck_readings(run: Run) -> Flags:
    """For each row, whether it is in such a stretch, which no move of the input explains.

    A sensor that only loses its noise, with no leap, is found by `repeated_readings.py`.
    """
    rows, stuck = np.flatnonzero(run.measured), np.zeros(len(run.y), bool)
    if len(y := run.y[rows]) < 3 * _NEARBY or not np.ptp(y):
        return stuck
    edges, level = np.flatnonzero(np.diff(y, prepend=np.nan, append=np.nan)), least_step(y)
    stretches = np.column_stack([edges[:-1], edges[1:]])
    # Hampel's filter finds the short ones, except at the ends.
    for start, stop in stretches[(np.diff(edges) > _NEARBY / 2) | (edges[:-1] == 0) | (edges[1:] == len(y))].tolist():
        before, after = y[:start][::-1], y[stop:]
        row, value = rows[start or stop], y[start]
        if all(_leaps(value, side, level) for side in (before, after) if len(side)):
            # A quick rig leaps too, after a step that came before the log. But then it has little way left to go.
            unseen = not start and run.u[0] and np.ptp(after) < abs(after[0] - value) / 2
            stuck[rows[start:stop]] = not (unseen or _has_a_cause(run.u, row))
        elif stop - start >= _LONG and value and _stops_dead(value, before, level):  # friction stops a motor at 0
            stuck[rows[start:stop]] = not _has_a_cause(run.u, row)
    return stuck


def _leaps(value: float, side: Floats, level: float) -> bool:
    """Whether the reading leaps to `value`. `side` has the readings beside the stretch, the nearest first."""
    steps = np.abs(np.diff(side[:_NEARBY]))
    return len(steps) > 1 and bool(
        abs(value - side[0]) > max(_LEAP * max(steps.max(), level), _LEAP_SHARE * np.ptp(side))
    )


def _stops_dead(value: float, before: Floats, level: float) -> bool:
    """Whether the reading runs into `value` at speed. A rig that settles slows down first."""
    if len(before) < 2 * _NEARBY:
        return False
    last, earlier = value - before[_NEARBY - 1], before[_NEARBY - 1] - before[2 * _NEARBY - 1]
    return bool(abs(last) > _AT_SPEED * level and last * earlier > _KEEPS_ITS_SPEED * earlier**2 > 0)


def _has_a_cause(u: Floats, row: int) -> bool:
    """Whether the input moved shortly before this row."""
    longest_delay = np.clip(len(u) // _CAUSE_PARTS, _CAUSE_ROWS, MOST_DELAY)
    return bool(np.ptp(u[max(row - longest_delay, 0) : row + 1]) > _CAUSE_SHARE * np.ptp(u))

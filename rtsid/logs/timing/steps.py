"""A clock's steps from row to row: the usual one, where samples were lost, and whether they are even at all."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rtsid.arrays import Flags, Floats
from rtsid.logs.timing import clock

LOOKED_AT = 20_000
# Jitter and bursts are made up by later steps, and score under 0.25. Steps of random length score 1.
_LEAST_DRIFT = 0.4
# Steps within this share of a whole number of periods are on the beat. An Arduino's millis() at 100 Hz strays by 0.1.
_OFF_BEAT = 0.25
# A loop that slows from 20 to 25 ms has changed its pace. One that wavers between 9 and 10 ms has not.
_PACE_CHANGE = 0.15
_FEWEST_PACE_ROWS, _PACE_ROWS = 6, 32  # in a stretch that has a pace of its own
_FEWEST_STRETCHES = 8
_MOST_OFF_BEAT = 0.1  # share of an even clock's steps
_MOST_AT_ANOTHER_PACE = 0.05  # share of its time
_MOST_PAUSES = 0.02  # share of its steps
_FEWEST_STEPS_TO_JUDGE = 12
_DRIFT_SPANS = 16  # the steps are so many times as long as a span over which drift is measured
_LONGEST_DRIFT_SPAN = 256
# No clock counts past 64 bits, so a longer step is a damaged number.
_LONGEST_STEP = 2.0**64
_UNIX_TIMES_S = (1e9, 4e9)

_FEW_DOUBLED = 0.1  # share of the steps: so few that stand still need not repeat their row's values
_MOST_DOUBLED = 0.7  # with more, the clock is coarse
_MOST_SHORT = 0.02  # share of the steps under half the median: with more, the stamps come in bursts
_SAME_PERIOD = 0.01  # a median within this share of the mean is the period
# The steps within which a late sample is made up for, by a steady clock and by one that comes in bursts.
_PATIENCE, _BURST_PATIENCE = 8, 64
# A clock that rounds is told by sums of so many steps: they are this much above as many medians, and vary by less.
_ROUNDING_SPAN, _ROUNDING_EXCESS = 32, 1.5
_NEAR_A_DECADE = 1e-3  # in log10: a step this near to a power of ten is a clock's last digit


class Steps(NamedTuple):
    """How a clock steps, in its own unit. `lost` and `restarts` have a flag for each step."""

    usual: float
    lost: Flags
    restarts: Flags
    bursty: bool
    """The rows are even, and only their stamps are coarse or come in bursts."""
    uneven: bool = False
    """The rows are not one step apart, so they need resampling."""
    doubled: bool = False
    """Some rows repeat the time of the row before."""


def steps_of(times: Floats, periods: Sequence[float]) -> Floats:
    """With the wraps of a counter taken out. A step that stays negative is a restart."""
    with np.errstate(all="ignore"):
        steps = np.diff(times)
        if len(steps) and _UNIX_TIMES_S[0] < times[0] < _UNIX_TIMES_S[1]:
            steps = steps.round(6)  # a double holds Unix time only to a quarter of a microsecond
    steps[(steps > _LONGEST_STEP) | (steps < -_LONGEST_STEP)] = math.nan
    some = steps[:: len(steps) // LOOKED_AT | 1]
    tick = lower_median(some[some > 0])
    for row in np.flatnonzero(steps < 0):
        steps[row] = clock.unwrapped_step(steps[row], tick, periods)
    return steps


def measure(times: Floats, periods: Sequence[float] = (), columns: Sequence[Floats] = ()) -> Steps | None:
    """None if the clock hardly moves. The `columns` beside it tell doubled rows from a coarse clock."""
    steps = steps_of(times, periods)
    restarts = steps < 0
    steps[restarts] = math.nan
    some = steps[:: len(steps) // LOOKED_AT | 1]
    some = some[some >= 0]
    if not some.any():
        return None
    tick = lower_median(some[some > 0])
    if _doubled(steps, tick, columns):
        return Steps(tick, np.zeros_like(restarts), restarts, bursty=False, doubled=True)
    found = _as_even(steps, some, restarts)
    with np.errstate(all="ignore"):
        return found._replace(bursty=False, uneven=True) if found and _uneven(steps, found.lost) else found


def _doubled(steps: Floats, tick: float, columns: Sequence[Floats]) -> bool:
    """Rows that were written twice, or a few that show an even log before and after a change.

    A stamp that is merely late shares its time with the next row too, but comes after a long step.
    """
    still = np.flatnonzero(steps == 0)
    if not len(still) or not columns:
        return False
    if len(still) < _FEW_DOUBLED * len(steps):
        return bool(2 * np.count_nonzero(steps > clock.LATE * tick) < len(still))
    same = all(np.array_equal(column[still], column[still + 1], equal_nan=True) for column in columns)
    return same and len(still) < _MOST_DOUBLED * len(steps)


def _uneven(steps: Floats, lost: Flags) -> bool:
    """The time drifts away from an even count of rows, and by more than lost samples explain."""
    pauses = lost.copy()
    pauses[1:] &= ~lost[:-1]
    pauses[:-1] &= ~lost[1:]
    few = np.count_nonzero(pauses) <= max(1, _MOST_PAUSES * len(steps))
    steps = steps[(steps >= 0) & ~(pauses & few)]
    if len(steps) < _FEWEST_STEPS_TO_JUDGE or steps.max() <= (1 + _PACE_CHANGE) * steps.min():
        return False
    every = len(steps) // LOOKED_AT | 1
    median = lower_median(steps[::every])
    span = min(max(len(steps) // _DRIFT_SPANS, 4), _LONGEST_DRIFT_SPAN)
    spans = sliding_window_view(steps, span)[:: min(1 + span // 16 * every, span)].sum(axis=1)
    if median == 0 or not np.var(spans) > _LEAST_DRIFT * span * np.var(steps):
        return False
    beats = steps[::every] / median
    if np.mean(np.abs(beats - np.maximum(np.rint(beats), 1)) > _OFF_BEAT) > _MOST_OFF_BEAT:
        return True
    # The lower quartile of a stretch is its period even if half of its samples are lost.
    rows = min(max(len(steps) // _FEWEST_STRETCHES, _FEWEST_PACE_ROWS), _PACE_ROWS)
    stretches = np.sort(steps[len(steps) % rows :].reshape(-1, rows))
    paces, durations = stretches[:, rows // 4], stretches.sum(axis=1)
    other = np.abs(paces / lower_median(paces) - 1) > _PACE_CHANGE
    return bool(durations[other].sum() > _MOST_AT_ANOTHER_PACE * durations.sum())


def lower_median(values: Floats) -> float:
    """Of an even number of values the lower middle one, so that it is a step which the clock really takes."""
    return float(np.sort(values)[(len(values) - 1) // 2]) if len(values) else 0.0


def _as_even(steps: Floats, some: Floats, restarts: Flags) -> Steps | None:
    median = lower_median(some)
    if median == 0 or np.mean(some < 0.5 * median) > _MOST_SHORT or _rounded(steps, median):
        return _measure_bursts(steps, some, restarts)
    lost = _never_made_up(steps, median, (clock.LATE - 1) * median, _PATIENCE)
    mean = _mean_step(steps, lost)
    # Stalls pull the mean off a round period; a clock that rounds pulls the median off the true one.
    return Steps(median if abs(mean / median - 1) < _SAME_PERIOD else mean, lost, restarts, bursty=False)


def _rounded(steps: Floats, median: float) -> bool:
    """Steps of 1 and 2 in the last digit, at a steady average, are a period in between and no lost samples."""
    first = steps[: len(steps[:LOOKED_AT]) // _ROUNDING_SPAN * _ROUNDING_SPAN]
    if len(first) < 4 * _ROUNDING_SPAN or abs(math.log10(median) - round(math.log10(median))) > _NEAR_A_DECADE:
        return False
    spans = first.reshape(-1, _ROUNDING_SPAN).sum(axis=1) / median
    low, middle, high = np.sort(np.nan_to_num(spans))[len(spans) * np.array([1, 5, 9]) // 10]
    return bool(middle > _ROUNDING_SPAN + _ROUNDING_EXCESS and high - low < _ROUNDING_EXCESS)


def _measure_bursts(steps: Floats, some: Floats, restarts: Flags) -> Steps | None:
    """For stamps that are coarse or come in bursts, only the average pace means anything."""
    moves = np.sort(some[some > 0])
    longest = float(moves[-min(max(3, len(some) // 100), len(moves) // 2 + 1)])
    lost = _never_made_up(steps, _mean_step(steps, steps > 3 * longest), 2 * longest, _BURST_PATIENCE)
    # The pace shows between one tick of the clock and the next.
    ticks = np.flatnonzero(steps[: 10 * LOOKED_AT] != 0)
    sound = (steps[ticks] > 0) & ~lost[ticks]
    between = sound[1:] & sound[:-1]
    if np.count_nonzero(between) < 2:
        return None
    with np.errstate(all="ignore"):
        usual = steps[ticks[1:]][between].sum() / np.diff(ticks)[between].sum()
    return Steps(float(f"{usual:.4g}"), lost, restarts, bursty=True)


def _mean_step(steps: Floats, lost: Flags) -> float:
    kept = (steps >= 0) & ~lost
    with np.errstate(all="ignore"):
        return float(np.sum(steps, where=kept) / max(int(np.count_nonzero(kept)), 1))


def _never_made_up(steps: Floats, usual: float, slack: float, patience: int) -> Flags:
    """The long steps that the following ones do not make up for. A sample that is merely late is not lost."""
    rows = np.flatnonzero(steps > usual + slack)
    with np.errstate(all="ignore"):
        delay = steps[rows] - usual + np.minimum(np.nan_to_num(steps[rows - 1] - usual), 0) * (rows > 0)
        for ahead in range(1, patience + 2):
            rows, delay = rows[delay > slack], delay[delay > slack]
            delay += np.nan_to_num(steps.take(rows + ahead, mode="clip") - usual)
    lost = np.zeros(len(steps), bool)
    lost[rows] = True
    return lost

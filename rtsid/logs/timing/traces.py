"""Signals at their own times, and what each did between its readings."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rtsid.arrays import Flags, Floats
from rtsid.logs.timing.clock import LATE
from rtsid.logs.timing.steps import LOOKED_AT, Steps, lower_median, measure

# A silence this many times the steps around it is a pause. Of steps of random length, 1 in 250 is as long.
_PAUSE = 8
_NEIGHBOURS = 9
# With a larger share of long steps, a log may have a row for each change rather than lost samples.
MOST_LOST = 0.05
_TOO_FEW_FOR_A_PACE = 16
# Changes of two signals may fall close together, which must not make the grid far finer than the log.
_MOST_ROWS_PER_CHANGE = 50
# A log may have a row for each change if fewer of its rows than this repeat the one before.
_MOST_REPEATS = 0.1
_MOST_REPEATS_IF_HELD = 0.01  # in a format that leaves out unchanged values
_SHORT_STEP = 0.1  # the quantile of the steps that is taken for the logger's own period
_MOSTLY_QUIET = 0.8  # share of the long steps in which no output may move by more than one level
_ONE_LEVEL = 1.5  # times a column's least change
_SELDOM = 0.1  # share of the steps


@dataclass(frozen=True)
class TimedColumns:
    """Columns that were read together, at rising times and without a missing value."""

    times_s: Floats
    columns: dict[str, Floats]
    step_s: float
    even: bool
    """Its own times can serve as the grid."""
    on_change: bool
    holes: Flags
    """True for a reading after which nothing is known until the next."""
    holds: Flags
    """True for a reading that stays until the next, rather than moving towards it."""


def trace_of(times_s: Floats, columns: dict[str, Floats], outputs: Collection[str], may_hold: bool) -> TimedColumns:
    """`outputs` are the columns that move between readings. `may_hold`: the format leaves out unchanged values."""
    steps, found = np.diff(times_s), measure(times_s)
    if found is None:
        return TimedColumns(
            times_s,
            columns,
            0.0,
            even=False,
            on_change=True,
            holes=np.zeros(len(times_s), bool),
            holds=np.ones(len(times_s), bool),
        )
    measured = [values for name, values in columns.items() if name in outputs]
    irregular = found.uneven or np.mean(found.lost) > MOST_LOST or len(steps) < _TOO_FEW_FOR_A_PACE
    if (irregular or may_hold) and _share_of_repeats(columns) < (_MOST_REPEATS_IF_HELD if may_hold else _MOST_REPEATS):
        shortest = float(np.quantile(steps[:: len(steps) // LOOKED_AT | 1], _SHORT_STEP))
        long = steps > LATE * shortest
        quiet = np.ones(len(steps), bool) if may_hold else _by_one_level(measured, len(steps))
        if long.any() and np.mean(quiet[long]) > _MOSTLY_QUIET:
            step_s = _rounded(max(lower_median(steps[~long]), steps.mean() / _MOST_ROWS_PER_CHANGE))
            holes, holds = _pauses(steps) & ~quiet, long | (not may_hold)
            return TimedColumns(
                times_s,
                columns,
                step_s,
                even=False,
                on_change=True,
                holes=np.append(holes, False),
                holds=np.append(holds, True),
            )
    return _sampled(times_s, columns, steps, found)


def _sampled(times_s: Floats, columns: dict[str, Floats], steps: Floats, found: Steps) -> TimedColumns:
    holes = _pauses(steps) if found.uneven else found.lost
    step_s = _rounded(steps[~holes].mean()) if found.uneven else float(f"{found.usual:.6g}")
    even = not (found.uneven or found.bursty)
    return TimedColumns(
        times_s,
        columns,
        step_s,
        even=even,
        on_change=False,
        holes=np.append(holes, True),
        holds=np.zeros(len(times_s), bool),
    )


def _share_of_repeats(columns: dict[str, Floats]) -> float:
    same = np.logical_and.reduce([np.diff(values[:LOOKED_AT]) == 0 for values in columns.values()])
    return float(np.mean(same))


def _by_one_level(columns: list[Floats], count: int) -> Flags:
    """The steps in which no column changes by more than its resolution, as when each change writes a row."""
    quiet = np.ones(count, bool)
    for values in columns:
        changes = np.abs(np.diff(values))
        if np.count_nonzero(changes) > _SELDOM * count:  # a set-point or a switch changes seldom, and by any amount
            quiet &= changes <= _ONE_LEVEL * changes[changes > 0].min()
    return quiet


def _pauses(steps: Floats) -> Flags:
    """Steps far longer than those before them and those after them, so that a change of rate is none."""
    rows = np.flatnonzero(steps > _PAUSE * lower_median(steps))
    around = sliding_window_view(np.pad(steps, _NEIGHBOURS, "reflect"), _NEIGHBOURS)
    # The third longest of nine allows for readings that come in twos and threes.
    before, after = (np.sort(around[rows + shift])[:, -3] for shift in (0, _NEIGHBOURS + 1))
    pauses = np.zeros(len(steps), bool)
    pauses[rows] = steps[rows] > _PAUSE * np.maximum(before, after)
    return pauses


def _rounded(step_s: float) -> float:
    return float(f"{step_s:.2g}")

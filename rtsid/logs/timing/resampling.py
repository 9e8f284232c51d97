"""Traces on one even grid. An output is interpolated, and an input is averaged over the step in which it acts."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from rtsid.arrays import Flags, Floats, Rows
from rtsid.errors import InputError
from rtsid.logs.table import MOST_VALUES
from rtsid.logs.timing.traces import TimedColumns

# Values that one pass of a loop logs are stamped a little apart. Within this share of a step they count as one moment.
_SAME_MOMENT = 0.02
# A counter or an angle that wraps crosses nearly its whole range in one step.
_WRAP = 0.75


class TimeGrid(NamedTuple):
    times_s: Floats
    step_s: float
    gaps: Flags


def grid_along(leader: TimedColumns, step_s: float | None, run_starts_s: Floats, width: int) -> TimeGrid:
    """Covers the stretches in which `leader` is known, for a table of `width` columns."""
    ends = _holes(leader, run_starts_s)
    starts = np.append(True, ends[:-1])
    if leader.even and step_s in (None, leader.step_s):
        return TimeGrid(leader.times_s, leader.step_s, starts)
    step_s = step_s or leader.step_s
    first_s, last_s = leader.times_s[starts], leader.times_s[np.append(ends[:-1], True)]
    counts = np.floor((last_s - first_s) / step_s + _SAME_MOMENT) + 1
    if not counts.sum() * width <= MOST_VALUES:
        raise InputError(f"a row every {step_s:g} s makes over {MOST_VALUES:,} values, the limit. Give a longer --dt.")
    rows = counts.astype(int)
    within = np.arange(rows.sum()) - np.repeat(np.cumsum(rows) - rows, rows)
    return TimeGrid(np.repeat(first_s, rows) + within * step_s, step_s, within == 0)


def grid_over(traces: Sequence[TimedColumns], step_s: float, most_rows: int) -> TimeGrid:
    """Covers all of the traces, with a longer step if `step_s` would give too many rows."""
    first_s, last_s = min(t.times_s[0] for t in traces), max(t.times_s[-1] for t in traces)
    step_s *= max(1, math.ceil((last_s - first_s) / step_s / most_rows))
    times_s = first_s + np.arange(int((last_s - first_s) / step_s + _SAME_MOMENT) + 1) * step_s
    return TimeGrid(times_s, step_s, np.zeros(len(times_s), bool))


def resample(
    trace: TimedColumns, grid: TimeGrid, run_starts_s: Floats, inputs: Collection[str], inputs_before: bool
) -> tuple[dict[str, Floats], Flags]:
    """The trace's columns, with NaN where it is not known, and the rows that one of its holes comes before."""
    times_s, slack_s, last = trace.times_s, _SAME_MOMENT * grid.step_s, len(trace.times_s) - 1
    found = np.searchsorted(times_s, grid.times_s + slack_s, "right") - 1
    rows, holes = np.maximum(found, 0), _holes(trace, run_starts_s)
    following, since_s = np.minimum(rows + 1, last), grid.times_s - times_s[rows]
    same_run = _run(run_starts_s, times_s[rows]) == _run(run_starts_s, grid.times_s + slack_s)
    # Before a hole, an input still acts for its own step. A value that is logged on change stays until its run ends.
    life_s = trace.step_s - grid.step_s / 2 if all(name in inputs for name in trace.columns) else 0.0
    stale = (trace.holes if trace.on_change else holes)[rows] & (since_s > max(slack_s, life_s))
    unknown = (found < 0) | stale | ~same_run
    moving = ~(trace.holds | holes)[rows] & (since_s > slack_s)
    share = np.divide(since_s, times_s[following] - times_s[rows], out=np.zeros(len(rows)), where=moving)
    columns = {}
    for name, values in trace.columns.items():
        if name not in inputs:
            column = _interpolated(values, rows, following, share)
        elif inputs_before:  # each reading acted since the one before, and each row is to show the same
            column = np.roll(_averaged(times_s, np.append(values[1:], values[-1]), rows, grid), 1)
        else:
            column = _averaged(times_s, values, rows, grid)
        column[unknown] = math.nan
        columns[name] = column
    holes_before: Rows = (np.cumsum(holes) - holes)[rows]
    return columns, np.append(False, holes_before[1:] > holes_before[:-1])


def _run(run_starts_s: Floats, times_s: Floats) -> Rows:
    return np.searchsorted(run_starts_s, times_s, "right")


def _holes(trace: TimedColumns, run_starts_s: Floats) -> Flags:
    return trace.holes | np.append(np.diff(_run(run_starts_s, trace.times_s)) > 0, False)


def _interpolated(values: Floats, rows: Rows, following: Rows, share: Floats) -> Floats:
    start = values[rows]
    change = values[following] - start
    # Half way through a wrap lies a value that the rig never had, so there the step before goes on.
    jumps = np.flatnonzero(np.abs(change) > _WRAP * np.ptp(values))
    before = start[jumps] - values[np.maximum(rows[jumps] - 1, 0)]
    change[jumps] = np.where(np.abs(before) < (1 - _WRAP) * np.abs(change[jumps]), before, change[jumps])
    return start + share * change


def _averaged(times_s: Floats, values: Floats, rows: Rows, grid: TimeGrid) -> Floats:
    """Of the values as held from each reading to the next. A step in which none changes keeps its exact value."""
    starts_s = grid.times_s
    ends_s = np.where(np.append(grid.gaps[1:], True), starts_s + grid.step_s, np.roll(starts_s, -1))
    ends = np.maximum(np.searchsorted(times_s, ends_s - _SAME_MOMENT * grid.step_s, "right") - 1, rows)
    changes = np.append(0, np.cumsum(np.diff(values) != 0))
    area = np.append(0, np.cumsum(values[:-1] * np.diff(times_s)))
    inside = area[ends] - area[rows] + values[ends] * (ends_s - times_s[ends])
    inside -= values[rows] * (starts_s - times_s[rows])
    return np.divide(inside, ends_s - starts_s, out=values[rows], where=changes[ends] > changes[rows])

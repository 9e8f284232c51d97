"""The rows of one loop as a process model is fitted to them: thinned if there are many, and without wild readings."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from rtsid.arrays import Flags, Floats
from rtsid.identify.repeated_readings import fresh_readings, least_step

FEWEST_READINGS = 15
_FEWEST_IN_A_RUN = 8
_MOST_ROWS = 8000
_MOST_RUNS = 12

# Hampel's filter. A reading is wild if it is further from the median than all of these allow.
_MEDIAN_OF = 15  # readings, so a burst of up to 7 stands out
_ONE_DEVIATION = 0.68  # the quantile of the distances that is taken for it
_WILD = 5.0  # deviations
_WILD_LEVELS = 2.5  # steps of the sensor
_NEVER_WILD = 0.02  # of the output's swing

# An output has come back if its last readings are low. The swing of a step settles at half of its peak or more.
_COMES_BACK = 0.45  # of the peak
_HIGH = 0.9  # of the peak
_LAST_ONE_IN = 20  # readings


class Run(NamedTuple):
    """The input and the output of one loop, for each row of a stretch without a gap."""

    u: Floats
    y: Floats
    """NaN where there is no reading, or it is set aside."""

    @property
    def measured(self) -> Flags:
        return ~np.isnan(self.y)


def usable_runs(runs: Sequence[Run]) -> list[Run]:
    """The first run and the longest others, without the repeats of a slow sensor."""
    runs = [run for run in runs if np.count_nonzero(run.measured) >= _FEWEST_IN_A_RUN]
    kept = sorted(range(len(runs)), key=lambda i: (i > 0, -len(runs[i].u)))[:_MOST_RUNS]
    chosen = (runs[i] for i in sorted(kept))
    return [Run(u, np.where(fresh_readings(y[:, None], u[:, None])[:, 0], y, np.nan)) for u, y in chosen]


def thinned(runs: Sequence[Run]) -> tuple[list[Run], int]:
    """The runs as means over blocks of rows, and the rows in a block.

    An input acts after its row and a reading is taken at it, so the readings' blocks are centred.
    """
    stride = math.ceil(sum(len(run.u) for run in runs) / _MOST_ROWS)
    if stride == 1:
        return list(runs), 1
    stride |= 1

    def means(run: Run) -> Run:
        starts = np.arange(0, len(run.u), stride)
        around = np.maximum(starts - stride // 2, 0)
        u = np.add.reduceat(run.u, starts) / np.diff(starts, append=len(run.u))
        end = starts[-1] + stride // 2 + 1
        return Run(u, np.add.reduceat(np.nan_to_num(run.y[:end]), around) / np.add.reduceat(run.measured[:end], around))

    return [means(run) for run in runs], stride


def wild_readings(runs: Sequence[Run]) -> tuple[list[Flags], float]:
    """Hampel's filter: readings far from their neighbours' median, and how far that is. A step itself passes."""
    medians = [running_median(run.y) for run in runs]
    y, median = np.concatenate([run.y for run in runs]), np.concatenate(medians)
    y, median = y[~np.isnan(y)], median[~np.isnan(y)]
    # A motor at a standstill reads exactly 0, and says nothing of the noise while it turns.
    moved = np.flatnonzero(np.diff(y))
    if not len(moved):
        return [np.zeros(len(run.y), bool) for run in runs], math.inf
    deviation = np.quantile(np.abs(y - median)[moved], _ONE_DEVIATION)
    quantum = least_step(y)
    limit = float(max(_WILD * deviation, _WILD_LEVELS * quantum, _NEVER_WILD * np.ptp(median)))
    return [np.abs(run.y - each) > limit for run, each in zip(runs, medians, strict=True)], limit


def while_driven(y: Floats) -> int:
    """The rows of a step's response before the input was switched off again unseen; all, if it did not come back.

    A lagging output goes on rising after that, so only half of the time that it spends high is kept.
    """
    rows = np.flatnonzero(~np.isnan(y))
    away = np.abs((smooth := running_median(y[rows])) - smooth[0])
    peak, noise = away.max(), np.median(np.abs(np.diff(y[rows])))
    if peak <= _WILD * noise or away[-1 - len(away) // _LAST_ONE_IN :].max() > _COMES_BACK * peak:
        return len(y)
    end = (np.argmax(away > peak / 2) + np.flatnonzero(away > _HIGH * peak)[-1]) // 2
    return int(rows[end]) if end >= FEWEST_READINGS else len(y)


def running_median(values: Floats) -> Floats:
    known, medians = ~np.isnan(values), values.copy()
    medians[known] = ndimage.median_filter(values[known], _MEDIAN_OF, mode="nearest")
    return medians
